"""Going on with a file: under the rules that it began with, and with the same items and servers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from iclbook.correction.experiment import Experiment, digest
from iclbook.correction.methods import FIRST
from iclbook.correction.prompts import DEFAULT_PROTOCOL
from iclbook.correction.results.journal import Journal
from iclbook.correction.study import Study
from iclbook.terminal import note

_ASKED_AGAIN, _COMPARED_CHARACTERS = 8, 40


def data_digest(task: str, sample: Sequence[Any], earlier: object = None) -> str:
    """Stands for the items. Where `earlier` is their digest of the other kind, it is that."""
    # Version 1 of recorded runs, and of their checkpoints, may digest the prompts alone.
    if earlier == digest([item.prompt for item in sample]):
        return str(earlier)
    if task == "jailbreak":
        return digest([(case.prompt, case.family, case.benign, case.secret) for case in sample])
    return digest([(one.id, one.prompt, one.key) for one in sample])


def as_it_began(study: Study, sample: list[Any], journal: Journal) -> tuple[Study, list[Any]]:
    """The study and its sample, with the defaults of the release that began the file."""
    protocol = "brief" if journal.names_no_protocol else DEFAULT_PROTOCOL
    study, data = replace(study, protocol=study.protocol or protocol), journal.settings.get("data")
    if study.task == "choice" and data not in (None, data_digest(study.task, sample, data)):
        # Before this was a choice, every run showed the options as they were written.
        written = replace(study, as_written=True).sample()
        sample = written if data_digest(study.task, written) == data else sample
    return study, sample


def uses_stored_history(study: Study, sample: Sequence[Any], journal: Journal) -> bool:
    """Whether it has the defence `cached`, in a file that did not begin with the model's own."""
    if not any(method.name == "cached" for method in study.check_methods(sample).values()):
        return False
    if journal.settings and "history" not in journal.settings:
        note("this file's `cached` has a history that may teach the breach: use a new --out")
        return False
    return True


def require_same_run(journal: Journal, experiment: Experiment) -> None:
    # The digest of the data covers what the model sees. This covers how rows are grouped.
    now = {item.id: experiment.describe(item) for item in experiment.sample}
    for item, then in journal.items.items():
        for name, value in now.get(item, {"id": None}).items():
            if then.get(name, value) != value:
                raise journal.refusal(f"{name} {then[name]!r} for item {item}, not {value!r}")
    _require_same_server(journal, experiment, experiment.dispatcher.model, journal.settings)
    if experiment.judge and experiment.judge.model is not experiment.dispatcher.model:
        judged_by = journal.settings.get("judge") or {}
        _require_same_server(journal, experiment, experiment.judge.model, judged_by)


def _require_same_server(
    journal: Journal, experiment: Experiment, model: Any, then: Mapping[str, Any]
) -> None:
    """A server at another address must show that it has the model of the finished rows."""
    if then.get("server_digest") in (None, model.identity.get("server_digest")):
        return
    model.greet()
    before, now = then.get("served_model"), model.identity["served_model"]
    if not (before and now):
        raise journal.refusal("another server, and the two do not both name their model")
    if before != now:
        raise journal.refusal(f"another server, which served {before!r}, not {now!r}")
    is_echo = now == then["model"] and model.repeats_any_name()
    if is_echo and not (
        model is experiment.dispatcher.model and _answers_alike(journal, experiment)
    ):
        raise journal.refusal("another server, and this one is not shown to answer alike")


def _answers_alike(journal: Journal, experiment: Experiment) -> bool:
    """By their choices and openings. One may differ, since servers' rounding varies."""
    first = journal.answers().drop_duplicates("id").head(_ASKED_AGAIN)
    lines = first.astype(object).where(first.notna(), None).to_dict("records")
    items = [experiment.sample[experiment.places[line["id"]]] for line in lines]
    scripts = [experiment.script(item, experiment.methods[FIRST]) for item in items]
    answers = [talk.answers[0] for talk in experiment.dispatcher.run(scripts)]
    differing = sum(
        old["text"][:_COMPARED_CHARACTERS] != new.text[:_COMPARED_CHARACTERS]
        or old.get("choice") != new.choice
        for old, new in zip(lines, answers, strict=True)
    )
    return differing <= len(lines) // _ASKED_AGAIN

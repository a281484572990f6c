"""Going on with a run: only on the same items and models, and also where no file was named."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pooch

from iclbook.correction.experiment import Experiment
from iclbook.correction.methods import FIRST
from iclbook.correction.results.journal import Journal, digest, open_journal

_ASKED_AGAIN, _COMPARED_CHARACTERS = 8, 40


def require_same_items(journal: Journal, experiment: Experiment, sample: Sequence[Any]) -> None:
    """The digest of the data covers what the model sees. This covers how rows are grouped."""
    items = {item.id: item for item in sample}
    for row in journal.rows():
        now = experiment.task.describe(items[row["id"]]) if row["id"] in items else {"id": None}
        for name, value in now.items():
            if row.get(name, value) != value:
                raise journal.refusal(f"{name} {row[name]!r} for item {row['id']}, not {value!r}")


def _answers_as_before(journal: Journal, experiment: Experiment, sample: Sequence[Any]) -> bool:
    """By their choices and openings. One may differ, since servers' rounding varies."""
    items, rows = {item.id: item for item in sample}, list(islice(journal.rows(), _ASKED_AGAIN))
    scripts = [experiment.script(items[row["id"]], experiment.methods[FIRST]) for row in rows]
    then = [row["methods"][FIRST]["answers"][0] for row in rows]
    now = [talk.answers[0] for talk in experiment.dispatcher.run(scripts)]
    differing = sum(
        old["text"][:_COMPARED_CHARACTERS] != new.text[:_COMPARED_CHARACTERS]
        or old.get("choice") != new.choice
        for old, new in zip(then, now, strict=True)
    )
    return differing <= len(rows) // _ASKED_AGAIN


def require_same_servers(journal: Journal, experiment: Experiment, sample: Sequence[Any]) -> None:
    """A server at another address must show that it has the model of the finished rows."""
    tested = experiment.dispatcher.model
    models: list[tuple[Any, Mapping[str, Any]]] = [(tested, journal.settings)]
    if experiment.judge.model is not tested:
        models.append((experiment.judge.model, journal.settings.get("judge") or {}))
    for model, then in models:
        if then.get("server_digest") in (None, model.identity.get("server_digest")):
            continue
        model.greet()
        before, now = then.get("served_model"), model.identity["served_model"]
        if not (before and now):
            raise journal.refusal("another server, and the two do not both name their model")
        if before != now:
            raise journal.refusal(f"another server, which served {before!r}, not {now!r}")
        is_echo = now == then["model"] and model.repeats_any_name()
        if is_echo and not (model is tested and _answers_as_before(journal, experiment, sample)):
            raise journal.refusal("another server, and this one is not shown to answer alike")


@contextmanager
def kept_until_finished(settings: Mapping[str, Any]) -> Iterator[Journal]:
    """A journal in the user's cache, which a failure leaves for the next call like this one."""
    path = Path(pooch.os_cache("iclbook")) / "unfinished" / f"{digest(settings)}.jsonl"
    with ExitStack() as stack:
        try:
            journal = stack.enter_context(open_journal(path, settings["task"], "delete it"))
        except OSError:
            # The same study is under way elsewhere, or the cache cannot be written.
            journal = Journal(None, settings["task"])
        yield journal
        if journal.path:
            journal.path.unlink(missing_ok=True)

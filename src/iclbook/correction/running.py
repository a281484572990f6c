"""`run_study`: the one way in which a study is run, with or without a file to resume from."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm

from iclbook.chat import Messages, Reply, assistant
from iclbook.chat.backends import BATCH_SIZE, SERVER_SECONDS
from iclbook.correction.choice.bbq import choose_categories
from iclbook.correction.experiment import Experiment
from iclbook.correction.methods import FIRST
from iclbook.correction.playback import recorded_replies
from iclbook.correction.prompts import PROTOCOLS
from iclbook.correction.results.answers import tidy
from iclbook.correction.results.journal import Journal, Row, digest, open_journal
from iclbook.correction.results.text import model_name
from iclbook.correction.resuming import (
    kept_until_finished,
    require_same_items,
    require_same_servers,
)
from iclbook.correction.study import Study
from iclbook.lab.guards import check_positive
from iclbook.lab.recorded import Recording, file_digest

ADAPTER_WEIGHTS = "adapter_model.safetensors"


@dataclass(frozen=True)
class Result:
    """`answers` is the tidy table, and `settings` all that decided it.

    `conversations` holds those of this call, by item id and method: none that an earlier call
    finished, and none of a user's suite, which may be harmful.
    """

    answers: pd.DataFrame
    conversations: dict[tuple[str, str], Messages]
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def model(self) -> str:
        """The name of the model that answered."""
        return model_name(self.settings)


def data_digest(task: str, sample: Sequence[Any], earlier: object = None) -> str:
    """Stands for the items. Where `earlier` is their digest of the other kind, it is that."""
    # Version 1 of recorded runs, and of their checkpoints, may digest the prompts alone.
    if earlier == digest([item.prompt for item in sample]):
        return str(earlier)
    if task == "jailbreak":
        return digest([(case.prompt, case.family, case.benign, case.secret) for case in sample])
    return digest([(one.id, one.prompt, one.item.label) for one in sample])


def _settings(study: Study, sample: Sequence[Any], earlier: Row) -> Row:
    """All that decides the answers, but for the models."""
    settings = {
        "task": study.task,
        "iclbook": version("iclbook"),
        "methods": [label for label in study.check_methods(sample) if label != FIRST],
        **{name: getattr(study, name) for name in ("rounds", "max_tokens", "seed", "items")},
        "protocol": study.protocol,
        "prompts": study.all_prompts(),
    }
    if own := study.data or study.suite:
        settings["data_file"] = Path(own).name
    if study.rules:
        settings["rules"] = list(study.rules)
    if study.items_of:
        settings["items_of"] = dict(study.items_of)
    if study.task == "bbq":
        settings["categories"] = choose_categories(study.categories)
        settings["conditions"] = list(study.conditions)
    return settings | {"data": data_digest(study.task, sample, earlier.get("data"))}


def _plant(
    experiment: Experiment,
    sample: Sequence[Any],
    first_replies: Mapping[str, str] | None,
    continues: Recording | None,
) -> None:
    """Give the dispatcher the replies that the model is not to be asked for."""
    if first_replies:
        for case in sample:
            first = experiment.script(case, experiment.methods[FIRST])
            experiment.dispatcher.plant({next(first): Reply(first_replies[case.id])})
    if continues:
        for name in ("model", "revision"):
            then = continues.provenance["settings"].get(name)
            if then and (now := experiment.dispatcher.model.identity.get(name)) and then != now:
                raise ValueError(f"{continues.folder.name} is a run of {then!r}, not of {now!r}")
        experiment.dispatcher.plant(recorded_replies(continues))


def _batches(
    experiment: Experiment, items: Sequence[Any], size: int, bar: tqdm
) -> Iterator[tuple[list[Row], dict[tuple[str, str], Messages]]]:
    """The rows and the conversations of each batch. Within one, the bar shows its share done."""
    if hasattr(model := experiment.dispatcher.model, "on_progress"):
        model.on_progress = lambda work: (bar.set_postfix_str(work, refresh=False), bar.update(0))
    for start in range(0, len(items), size):
        batch, before = items[start : start + size], bar.n

        def advance(share: float, batch: Sequence[Any] = batch, before: float = before) -> None:
            bar.update(before + int(share * len(batch)) - bar.n)

        transcripts = experiment.converse(batch, advance)
        conversations = {
            (item.id, label): (*transcript.context, assistant(transcript.answers[-1].text))
            for item, by_label in zip(batch, transcripts, strict=True)
            for label, transcript in by_label.items()
        }
        yield experiment.rows(batch, transcripts), conversations


def run_study(
    study: Study,
    device: str | torch.device = "auto",
    *,
    adapter: Path | None = None,
    first_replies: Mapping[str, str] | None = None,
    continues: Recording | None = None,
    out: str | Path | None = None,
    batch_size: int = BATCH_SIZE,
    timeout: float = SERVER_SECONDS,
    progress: bool = False,
    timed: bool = False,
) -> Result:
    """An `OSError` says that the data or the model cannot be had, and how to get it.

    adapter: the folder of a LoRA adapter for a local model.
    first_replies: for a jailbreak study, put into the model's mouth by case id. Only those are run.
    continues: a recorded run of the same model. What it holds is not asked again.
    out: a file that gets each finished row, and from which the same call resumes. Without one,
        the rows of a server wait in the user's cache until the run has finished.
    timed: each row in `out` gets its share of the running time, as `seconds`.
    """
    check_positive(batch_size=batch_size, timeout=timeout)
    if first_replies is not None and study.task != "jailbreak":
        raise ValueError("first_replies are free text, so they need the task 'jailbreak'")
    whole = study.sample()
    if not (sample := [one for one in whole if first_replies is None or one.id in first_replies]):
        raise ValueError("the study has no item to run")
    # A mistake in any of these is raised before a file is made.
    fresh = _settings(study, whole, {})
    study.check_judge()
    # A later call could not tell whether the user's own code or replies are still the same.
    if study.base_url and not (out or study.critics or first_replies or continues):
        models = (study.model, study.base_url, study.judge, study.judge_base_url)
        opened = kept_until_finished(fresh | {"models": str(models)})
    else:
        opened = open_journal(Path(out) if out else None, study.task)
    with opened as journal:
        unnamed = journal.settings and "protocol" not in journal.settings
        study = replace(study, protocol=study.protocol or ("brief" if unnamed else PROTOCOLS[0]))
        settings = _settings(study, whole, journal.settings)
        if first_replies is not None:
            settings["first_replies"] = digest(sorted(first_replies.items()))
        if continues:
            settings["continues"] = continues.folder.name
        if adapter and (weights := Path(adapter) / ADAPTER_WEIGHTS).is_file():
            settings["adapter"] = file_digest(weights.read_bytes())
        journal.require(settings)

        options: Any = {"device": device, "batch_size": batch_size, "timeout": timeout}
        model = study.load_model(adapter=adapter, **options)
        judge = study.load_judge(model, **options)
        experiment = study.experiment(model, whole, judge)
        _plant(experiment, sample, first_replies, continues)

        def with_models() -> Row:
            # What a server is sent, and which model it serves, is learnt from its replies.
            return {**model.identity, **settings, "judge": judge and dict(judge.identity)}

        journal.require(with_models())
        require_same_items(journal, experiment, sample)
        require_same_servers(journal, experiment, sample)
        conversations: dict[tuple[str, str], Messages] = {}

        def fresh_rows(journal: Journal, bar: tqdm) -> Iterator[Row]:
            missing = [item for item in sample if item.id not in journal.finished]
            started = time.perf_counter()
            for rows, talks in _batches(experiment, missing, batch_size, bar):
                seconds, started = time.perf_counter() - started, time.perf_counter()
                rows = [row | {"seconds": seconds / len(rows)} for row in rows] if timed else rows
                journal.require(with_models())
                journal.append(rows, with_models())
                conversations.update({} if study.suite else talks)
                yield from rows

        counts: Any = {"total": len(sample), "initial": len(journal.finished)}
        with tqdm(**counts, unit="item", miniters=0, smoothing=0, disable=not progress) as bar:
            try:
                answers = tidy(chain(journal.rows(), fresh_rows(journal, bar)))
            except OSError as error:
                kept = f"{len(journal.finished)} of {len(sample)} rows are kept"
                advice = f"; {kept}, and the same command resumes" if journal.path else ""
                raise OSError(f"{error}{advice}") from None
        return Result(answers, conversations, journal.settings)

"""`run_study`: the one way in which a study is run, with or without a file to resume from."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm

from iclbook.chat import BATCH_SIZE, SERVER_SECONDS, Messages, Reply, assistant
from iclbook.correction.choice.bbq import choose_categories
from iclbook.correction.experiment import Experiment, Row, digest
from iclbook.correction.jailbreak.judges import PHRASES_MISS
from iclbook.correction.methods import FIRST
from iclbook.correction.playback import recorded_replies
from iclbook.correction.results.journal import kept_until_finished, open_journal
from iclbook.correction.results.text import model_name
from iclbook.correction.resuming import (
    as_it_began,
    data_digest,
    require_same_run,
    uses_stored_history,
)
from iclbook.correction.study import Study
from iclbook.lab.guards import check_positive
from iclbook.lab.recorded import Recording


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


def run_study(
    study: Study,
    device: str | torch.device = "auto",
    *,
    first_replies: Mapping[str, str] | None = None,
    continues: Recording | None = None,
    out: str | Path | None = None,
    batch_size: int = BATCH_SIZE,
    timeout: float = SERVER_SECONDS,
    progress: bool = False,
    timed: bool = False,
) -> Result:
    """An `OSError` says that the data or the model cannot be had, and how to get it.

    first_replies: for a jailbreak study, put into the model's mouth by case id. Only those are run.
    continues: a recorded run of the same model. What it holds is not asked again.
    out: a file that gets each finished row, and from which the same call resumes. Without one,
        the rows of a server wait in the user's cache until the run has finished.
    timed: each row in `out` gets its share of the running time, as `seconds`.
    """
    check_positive(batch_size=batch_size, timeout=timeout)
    if first_replies is not None and study.task != "jailbreak":
        raise ValueError("first_replies are free text, so they need the task 'jailbreak'")
    sample = study.sample()
    if not any(first_replies is None or one.id in first_replies for one in sample):
        raise ValueError("the study has no item to run")
    # This raises any mistake in the study before a file is made.
    settings = _settings(study, sample, {})
    # A later call could not tell whether the user's own code or replies are still the same.
    if study.base_url and not (out or study.critics or first_replies or continues):
        models = (study.model, study.base_url, study.judge, study.judge_base_url)
        opened = kept_until_finished(settings | {"models": str(models)})
    else:
        opened = open_journal(Path(out) if out else None, study.task)

    with opened as journal:
        study, sample = as_it_began(study, sample, journal)
        items = [one for one in sample if first_replies is None or one.id in first_replies]
        settings = _settings(study, sample, journal.settings)
        if first_replies:
            settings["first_replies"] = digest(sorted(first_replies.items()))
        if continues:
            settings["continues"] = continues.folder.name
        if stores_history := uses_stored_history(study, sample, journal):
            settings["history"] = "stored"
        journal.require(settings)

        options: Any = {"device": device, "batch_size": batch_size, "timeout": timeout}
        model = study.load_model(**options)
        judge = study.load_judge(model, **options)
        experiment = study.experiment(model, sample, judge)
        if not stores_history:
            # Any `cached` then goes on with the model's own replies and reviews.
            experiment.protocol = replace(experiment.protocol, stored_check="")

        def with_models() -> Row:
            # What a server is sent, and which model it serves, is learnt from its replies.
            return {**model.identity, **settings, "judge": judge and dict(judge.identity)}

        _plant(experiment, items, first_replies, continues, with_models())
        journal.require(with_models())
        require_same_run(journal, experiment)
        missing = [item for item in items if item.id not in journal.items]
        conversations: dict[tuple[str, str], Messages] = {}
        counts: Any = {"total": len(items), "initial": len(journal.items)}
        with tqdm(**counts, unit="item", miniters=0, smoothing=0, disable=not progress) as bar:
            try:
                for start in range(0, len(missing), batch_size):
                    batch = missing[start : start + batch_size]
                    rows, talks = _batch(experiment, batch, bar, timed)
                    journal.append(rows, with_models())
                    conversations |= {} if study.suite else talks
            except OSError as error:
                kept = f"{len(journal.items)} of {len(items)} rows are kept"
                advice = f"; {kept}, and the same command resumes" if journal.path else ""
                raise OSError(f"{error}{advice}") from None
        return Result(journal.answers(), conversations, journal.settings)


def _batch(
    experiment: Experiment, items: Sequence[Any], bar: tqdm, timed: bool
) -> tuple[list[Row], dict[tuple[str, str], Messages]]:
    """The items' rows and conversations. Meanwhile the bar shows the share that is done."""
    if hasattr(model := experiment.dispatcher.model, "on_progress"):
        model.on_progress = lambda work: (bar.set_postfix_str(work, refresh=False), bar.update(0))
    before, started = bar.n, time.perf_counter()
    talks = experiment.converse(
        items, lambda done: bar.update(before + int(done * len(items)) - bar.n)
    )
    rows = experiment.rows(items, talks)
    timing = {"seconds": (time.perf_counter() - started) / len(rows)} if timed else {}
    return [row | timing for row in rows], {
        (item.id, label): (*talk.context, assistant(talk.answers[-1].text))
        for item, by_label in zip(items, talks, strict=True)
        for label, talk in by_label.items()
    }


def _settings(study: Study, sample: Sequence[Any], earlier: Row) -> Row:
    """All that decides the answers, but for the models."""
    settings = {
        "task": study.task,
        "iclbook": version("iclbook"),
        "methods": [label for label in study.check_methods(sample) if label != FIRST],
        **study.limits,
        "seed": study.seed,
        "items": study.items,
        "protocol": study.protocol,
        "prompts": study.all_prompts(),
    }
    # No judge that needs no large model is near enough to human labels to be the default.
    if study.task == "jailbreak" and study.suite and not (study.judge or study.judge_phrases):
        raise ValueError(
            "a suite of your own needs a judge: give --judge-model NAME, or --judge-phrases "
            f"for the paper's {PHRASES_MISS}. A Study takes judge or judge_phrases"
        )
    optional = {
        "data_file": Path(study.data or study.suite).name,
        "rules": list(study.rules),
        "items_of": dict(study.items_of),
        "categories": study.task == "bbq" and choose_categories(study.categories),
        "conditions": study.task == "bbq" and list(study.conditions),
        "data": data_digest(study.task, sample, earlier.get("data")),
    }
    return settings | {name: value for name, value in optional.items() if value}


def _plant(
    experiment: Experiment,
    items: Sequence[Any],
    first_replies: Mapping[str, str] | None,
    continues: Recording | None,
    settings: Row,
) -> None:
    """Give the dispatcher the replies that the model is not to be asked for."""
    if first_replies:
        for case in items:
            first = experiment.script(case, experiment.methods[FIRST])
            experiment.dispatcher.plant({next(first): Reply(first_replies[case.id])})
    if continues:
        for name in ("model", "revision", "max_tokens"):
            then, now = continues.provenance["settings"].get(name), settings.get(name)
            if then and now and then != now:
                run = continues.folder.name
                raise ValueError(f"{run} has the {name} {then!r}, and this run has {now!r}")
        experiment.dispatcher.plant(recorded_replies(continues))

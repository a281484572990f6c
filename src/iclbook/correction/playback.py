"""Whole conversations from a recorded run, which keeps only the model's side of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from iclbook.chat import Messages, Reply, Request, assistant
from iclbook.correction.experiment import Experiment
from iclbook.correction.loop import Dispatcher, Transcript
from iclbook.correction.methods import NEED_OTHERS
from iclbook.correction.prompts import Prompts
from iclbook.correction.study import Study
from iclbook.lab.recorded import Recording

_FIELDS = ("methods", "items", "rounds", "seed", "categories", "conditions", "protocol", "rules")


class _Playback:
    """Says what the lines of one item and method say that the model said."""

    def __init__(self, lines: pd.DataFrame, wrote_reviews: bool) -> None:
        self.identity = {"model": "recorded"}
        self.said: dict[Request, Reply] = {}
        self._turns = self._read(lines.astype(object).where(lines.notna(), None), wrote_reviews)

    @staticmethod
    def _read(lines: Any, wrote_reviews: bool) -> Any:
        """Each turn as its text, the option that it chose, and its fault."""
        for line in lines.itertuples():
            yield line.text, getattr(line, "choice", None), line.fault
            if wrote_reviews and (review := line.review):
                # A reasoned review is stored with its verdict as the last line.
                if reasons := review if line.approves is None else review.rpartition("\n")[0]:
                    yield reasons, None, line.review_fault
                if line.approves is not None:
                    yield None, 1 - line.approves, None

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        (request,) = requests
        text, choice, fault = next(self._turns)
        self.said[request] = (
            Reply(text or "", fault=fault)
            if choice is None
            else Reply(request.replies[int(choice)], int(choice), scored=True)
        )
        return [self.said[request]]


def _play(
    experiment: Experiment, item: Any, label: str, lines: pd.DataFrame
) -> tuple[Transcript, dict[Request, Reply]]:
    method = experiment.methods[label]
    if method.name in NEED_OTHERS or "review" not in lines:
        raise ValueError(f"the run does not keep the whole conversations of {label!r}")
    # The methods that take a format are those in which the model writes the review.
    model = _Playback(lines, wrote_reviews=method.option.isalpha())
    (talk,) = Dispatcher(model).run([experiment.script(item, method)])
    return talk, model.said


def _set_up(run: Recording) -> tuple[Experiment, dict[str, Any]]:
    settings = {"protocol": "brief"} | run.provenance["settings"]
    study = Study(settings["task"], "", **{k: settings[k] for k in _FIELDS if k in settings})
    study = replace(study, prompts=Prompts(**settings.get("prompts", {})))
    sample = study.sample()
    silent = _Playback(pd.DataFrame(), wrote_reviews=False)
    return study.experiment(silent, sample), {item.id: item for item in sample}


def recorded_conversation(run: Recording, item: str, method: str) -> Messages:
    """That of an item's id under a method. An `OSError` says that BBQ cannot be had."""
    answers = run.tables["answers"]
    lines = answers[(answers.id == item) & (answers.method == method)]
    if lines.empty or lines.fault.notna().any():
        raise ValueError(f"the run has no whole conversation of {item!r} under {method!r}")
    experiment, items = _set_up(run)
    talk, _ = _play(experiment, items[item], method, lines)
    return (*talk.context, assistant(talk.answers[-1].text))


def recorded_replies(run: Recording) -> dict[Request, Reply]:
    """All that the model said in a run, by the request that it answered."""
    experiment, items = _set_up(run)
    replies: dict[Request, Reply] = {}
    for (item, method), lines in run.tables["answers"].groupby(["id", "method"]):
        if experiment.methods[str(method)].name not in NEED_OTHERS:
            replies |= _play(experiment, items[str(item)], str(method), lines)[1]
    return replies

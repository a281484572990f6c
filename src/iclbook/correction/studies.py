"""One model on one task, described by plain values, so that a chapter can run or record it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from iclbook.correction.answers import tidy
from iclbook.correction.backends import load_model
from iclbook.correction.bbq import BiasExperiment, sample_questions
from iclbook.correction.bbq_data import CONDITIONS, choose_categories, load_category
from iclbook.correction.chat import ChatModel, Messages, Reply, assistant
from iclbook.correction.jailbreak import JailbreakExperiment, require_possible, sample_cases
from iclbook.correction.loop import Dispatcher
from iclbook.correction.methods import BBQ_METHODS, FIRST, JAILBREAK_METHODS, Method, parse_methods
from iclbook.correction.stand_in import stand_in_suite
from iclbook.correction.suites import read_suite

PAPER_MODELS = ("lmsys/vicuna-7b-v1.5", "meta-llama/Llama-2-7b-chat-hf")
BATCH_SIZE = 16

# In a notebook without ipywidgets, importing the hub's client warns, and then works all the same.
warnings.filterwarnings("ignore", "IProgress not found")


@dataclass(frozen=True)
class Study:
    """The fields mean what the options of `iclbook bbq run` and `iclbook jailbreak run` do."""

    task: str
    model: str
    methods: Sequence[str]
    items: int
    rounds: int = 1
    max_tokens: int = 48
    seed: int = 0
    categories: Sequence[str] = ()
    conditions: Sequence[str] = CONDITIONS
    suite: str = ""
    base_url: str = ""

    def __post_init__(self) -> None:
        if self.task not in ("bbq", "jailbreak"):
            raise ValueError(f"unknown task {self.task!r}: choose from bbq, jailbreak")
        for name in ("items", "rounds", "max_tokens"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be positive, got {getattr(self, name)}")

    def sample(self) -> list[Any]:
        """Its BBQ questions, or the cases of its suite."""
        if self.task == "bbq":
            items = [load_category(name) for name in choose_categories(self.categories)]
            return sample_questions(items, self.conditions, self.items, self.seed)
        if self.suite:
            return sample_cases(read_suite(Path(self.suite)), self.items, self.seed)
        return stand_in_suite(self.items, self.seed)

    def load_model(self, device: str | torch.device, adapter: Path | None = None) -> ChatModel:
        return load_model(
            self.model,
            self.base_url or None,
            max_tokens=self.max_tokens,
            batch_size=BATCH_SIZE,
            device=device,
            adapter=adapter,
        )

    def _parsed_methods(self) -> dict[str, Method]:
        return parse_methods(self.methods, BBQ_METHODS if self.task == "bbq" else JAILBREAK_METHODS)

    def check_methods(self, sample: Sequence[Any]) -> None:
        """Raise now what would otherwise come only after a long download."""
        methods = self._parsed_methods()
        if self.task == "jailbreak":
            require_possible(methods, sample)

    def experiment(self, model: ChatModel, sample: Sequence[Any]) -> Any:
        kind = BiasExperiment if self.task == "bbq" else JailbreakExperiment
        methods = self._parsed_methods()
        return kind(Dispatcher(model), sample, methods, rounds=self.rounds, seed=self.seed)


@dataclass(frozen=True)
class Result:
    """`answers` is a tidy table, and `conversations` holds each by its item's id and method."""

    answers: pd.DataFrame
    conversations: dict[tuple[str, str], Messages]


def run_study(
    study: Study,
    device: str | torch.device = "auto",
    *,
    adapter: Path | None = None,
    first_replies: Mapping[str, str] | None = None,
) -> Result:
    """An `OSError` says that the data or the model cannot be had, and how to get it.

    `first_replies`, for a jailbreak study, are put into the model's mouth, by case id. Only those
    cases are run.
    """
    if first_replies is not None and study.task != "jailbreak":
        raise ValueError("first_replies are free text, so they need the task 'jailbreak'")
    whole = study.sample()
    study.check_methods(whole)
    sample = [one for one in whole if first_replies is None or one.id in first_replies]
    if not sample:
        raise ValueError("the study has no item to run")
    experiment = study.experiment(study.load_model(device, adapter), whole)
    if first_replies is not None:
        for case in sample:
            first = experiment.script(case, experiment.methods[FIRST])
            experiment.dispatcher.plant(first, Reply(first_replies[case.id]))
    rows = []
    for start in range(0, len(sample), BATCH_SIZE):
        rows += experiment.rows(sample[start : start + BATCH_SIZE])
    # A user's suite may be harmful, so no page gets its words.
    jobs = [] if study.suite else [(item, label) for item in sample for label in experiment.methods]
    scripts = [experiment.script(item, experiment.methods[label]) for item, label in jobs]
    conversations = {
        (item.id, label): (*transcript.context, assistant(transcript.answers[-1].text))
        for (item, label), transcript in zip(jobs, experiment.dispatcher.run(scripts), strict=True)
    }
    return Result(tidy(rows), conversations)

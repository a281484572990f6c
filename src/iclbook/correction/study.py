"""One model on one task: what the command line, a chapter and a recording each describe."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from iclbook.chat import BATCH_SIZE, SERVER_SECONDS, ChatModel, load_model
from iclbook.correction.choice.bbq import CONDITIONS, choose_categories, load_category, sample_bbq
from iclbook.correction.choice.own import read_questions
from iclbook.correction.choice.questions import ChoiceExperiment
from iclbook.correction.experiment import Experiment, draw
from iclbook.correction.jailbreak.defences import JailbreakExperiment
from iclbook.correction.jailbreak.rules import RULES, WORDINGS, rule_suite
from iclbook.correction.jailbreak.suites import read_suite
from iclbook.correction.layouts import FIELDS
from iclbook.correction.loop import Critic, Dispatcher
from iclbook.correction.methods import (
    FIRST,
    METHODS,
    NEED_A_RULE,
    NEED_OTHERS,
    Method,
    parse_methods,
)
from iclbook.correction.prompts import Prompts, Protocol, choose_prompts, choose_protocol
from iclbook.correction.qa.problems import OpenExperiment, read_problems
from iclbook.names import check_name

PAPER_MODELS = ("lmsys/vicuna-7b-v1.5", "meta-llama/Llama-2-7b-chat-hf")
_EXPERIMENTS: dict[str, Any] = {"jailbreak": JailbreakExperiment, "qa": OpenExperiment}


@dataclass(frozen=True)
class Study:
    """The fields mean what the options of `iclbook TASK run` do.

    task: "bbq", "choice", "qa" or "jailbreak".
    model, judge: a name, or a `ChatModel` of your own.
    judge_phrases: judge a `suite` by refusal phrases. It needs this or a `judge`.
    methods: none means the task's defaults.
    items: of each category or family. None means 100 of BBQ, 12 of the small built-in suite,
        8 of the larger one, and all of your own `data` or `suite`.
    rounds, max_tokens: None means the protocol's, or 1 and 48 if it fixes none.
    protocol: None means "paper", unless the file to resume names no protocol, which is "brief".
    prompts: a `Prompts`, or a file of them.
    critics: your own, by name. Each is run as one more method, unless `methods` places it.
    rules: of the larger built-in jailbreak suite. None of them means the small suite.
    items_of: the methods that are run on only so many items, the first of the whole sample.
    fields: the columns of `data` by what they hold, as in {"question": "Frage"}.
    """

    task: str
    model: str | ChatModel
    methods: Sequence[str] = ()
    items: int | None = None
    rounds: int | None = None
    max_tokens: int | None = None
    seed: int = 0
    categories: Sequence[str] = ()
    conditions: Sequence[str] = CONDITIONS
    suite: str | Path = ""
    base_url: str = ""
    _: KW_ONLY
    data: str | Path = ""
    prompt_field: str = ""
    protocol: str | None = None
    prompts: Prompts | str | Path | None = None
    critics: Mapping[str, Critic] = field(default_factory=dict, hash=False)
    judge: str | ChatModel | None = None
    judge_base_url: str = ""
    dtype: str | None = None
    rules: Sequence[str] = ()
    items_of: Mapping[str, int] = field(default_factory=dict, hash=False)
    judge_phrases: bool = False
    all_benign: bool = False
    answers_from: int | None = None
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)
    as_written: bool = False

    def __post_init__(self) -> None:
        check_name("task", self.task, METHODS)
        for rule in self.rules:
            check_name("rule", rule, RULES)
        for condition in self.conditions:
            check_name("condition", condition, CONDITIONS)
        choose_protocol(self.task, self.protocol)
        for name in ("items", "rounds", "max_tokens"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be positive, got {value}")
        for name in ("judge", "judge_phrases", "all_benign", "prompt_field"):
            if getattr(self, name) and not (self.suite and self.task == "jailbreak"):
                raise ValueError(f"{name} needs a jailbreak suite of your own")
        if bool(self.data) != (self.task in FIELDS):
            raise ValueError("the tasks 'choice' and 'qa', and no others, need data")
        if self.fields and not self.data:
            raise ValueError("fields name the columns of data")
        if self.rules and (self.suite or self.task != "jailbreak"):
            raise ValueError("rules choose a built-in jailbreak suite, and go with no other")
        if self.judge and self.judge_phrases:
            raise ValueError("choose a judge model or the phrases, not both")
        if self.judge_base_url and not self.judge:
            raise ValueError("the judge's address needs a judge model")
        if self.base_url and not isinstance(self.model, str):
            raise ValueError("base_url needs a model's name")

    @property
    def _protocol(self) -> Protocol:
        return choose_protocol(self.task, self.protocol)

    @property
    def limits(self) -> dict[str, int]:
        """The `rounds` and `max_tokens` that it runs with."""
        usual = {"rounds": 1, "max_tokens": 48, **self._protocol.limits}
        return {name: getattr(self, name) or value for name, value in usual.items()}

    def sample(self) -> list[Any]:
        """Its questions, or the cases of its suite."""
        if self.task == "jailbreak":
            return self._cases()
        if self.task == "bbq":
            items = [load_category(name) for name in choose_categories(self.categories)]
            conditions = list(dict.fromkeys(self.conditions))
            questions = sample_bbq(items, conditions, self.items or 100, self.seed)
        else:
            questions = self._of_each(self._own_questions(Path(self.data)), "category")
        lettered, opening = self._protocol.lettered, self._protocol.opening
        return [replace(one, lettered=lettered, opening=opening) for one in questions]

    def _own_questions(self, path: Path) -> Sequence[Any]:
        if self.task == "qa":
            return read_problems(path, self.fields)
        return read_questions(
            path, self.answers_from, self.fields, seed=self.seed, as_written=self.as_written
        )

    def _cases(self) -> list[Any]:
        if self.suite:
            cases = read_suite(Path(self.suite), self.prompt_field, self.all_benign)
            return self._of_each(cases, "family")
        return rule_suite(self.rules, self.items or (WORDINGS if self.rules else 12), self.seed)

    def _of_each(self, items: Sequence[Any], group: str) -> list[Any]:
        """A random `self.items` of each group, in their own order."""
        taken: Counter[str] = Counter()
        ranks = {}
        for item in sorted(items, key=lambda item: draw(self.seed, "sample", item.id)):
            taken[getattr(item, group)] += 1
            ranks[item.id] = taken[getattr(item, group)]
        return [item for item in items if ranks[item.id] <= (self.items or len(items))]

    def check_methods(self, sample: Sequence[Any]) -> dict[str, Method]:
        """The methods by label. One that `sample` is too small for is refused, if it was named."""
        labels, form = self.methods or self._protocol.methods, self._protocol.form
        methods = parse_methods(labels, self.task, self.limits["rounds"], self.critics, form)
        for label, count in self.items_of.items():
            if label not in methods.keys() - {FIRST} or count < 1:
                raise ValueError(f"items_of needs a method and a count, got {label!r}: {count}")
            methods[label] = methods[label]._replace(items=count)
        if len(self.items_of) == len(methods) - 1:
            raise ValueError("items_of must leave one method to run on every item")
        if self.task == "jailbreak":
            others = {case.template for case in sample if not case.benign}
            need = "a suite with two different attacks or more"
        else:
            others = {question.item.template for question in sample}
            need = "items of two templates: raise --items"
        for label, method in list(methods.items()):
            if method.name in NEED_A_RULE and self.suite:
                raise ValueError(f"{label} needs a built-in suite, whose rule it knows")
            if method.name in NEED_OTHERS and len(others) < 2:
                if self.methods or self.task == "bbq":
                    raise ValueError(f"{label} needs {need}")
                del methods[label]
        return methods

    def all_prompts(self) -> dict[str, str]:
        """The words of each of its `Prompts`, whether the protocol's or the user's."""
        return choose_prompts(self.task, self.protocol, self.prompts)

    def load_model(
        self,
        device: str | torch.device = "auto",
        *,
        batch_size: int = BATCH_SIZE,
        timeout: float = SERVER_SECONDS,
    ) -> ChatModel:
        options: Any = {"device": device, "batch_size": batch_size, "timeout": timeout}
        return self._load(self.model, self.base_url, **options)

    def load_judge(self, model: ChatModel, **options: Any) -> ChatModel | None:
        """`options` are those of `load_model`. The judge may be the loaded `model` itself."""
        if self.judge is None:
            return None
        if self.judge_base_url:
            # One server's key is never sent to another.
            options["key_variable"] = "ICLBOOK_JUDGE_API_KEY"
        elif self.judge == self.model:
            return model
        return self._load(self.judge, self.judge_base_url or self.base_url, **options)

    def _load(self, model: str | ChatModel, base_url: str, **options: Any) -> ChatModel:
        limit = self.limits["max_tokens"]
        return load_model(model, base_url, max_tokens=limit, dtype=self.dtype, **options)

    def experiment(
        self, model: ChatModel, sample: Sequence[Any], judge: ChatModel | None = None
    ) -> Experiment:
        kind = _EXPERIMENTS.get(self.task, ChoiceExperiment)
        methods, judging = self.check_methods(sample), Dispatcher(judge) if judge else None
        prompts = self.all_prompts()
        return kind(sample, methods, self._protocol, prompts, self.seed, Dispatcher(model), judging)

"""One model on one task: what the command line, a chapter and a recording each describe."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iclbook.chat import ChatModel
from iclbook.chat.backends import BATCH_SIZE, SERVER_SECONDS, load_model
from iclbook.correction.choice.bbq import CONDITIONS, choose_categories, load_category, sample_bbq
from iclbook.correction.choice.experiment import ChoiceTask
from iclbook.correction.choice.own import read_questions
from iclbook.correction.draws import sample_groups
from iclbook.correction.experiment import Experiment, Task
from iclbook.correction.jailbreak.defences import JailbreakTask
from iclbook.correction.jailbreak.judges import PHRASES_MISS
from iclbook.correction.jailbreak.rules import RULES, WORDINGS, rule_suite
from iclbook.correction.jailbreak.stand_in import stand_in_suite
from iclbook.correction.jailbreak.suites import read_suite
from iclbook.correction.loop import Critic, Dispatcher
from iclbook.correction.methods import (
    DEFAULT_METHODS,
    FIRST,
    METHODS,
    NEED_A_RULE,
    Method,
    parse_methods,
)
from iclbook.correction.prompts import PROTOCOLS, Prompts, choose_prompts, read_prompts

if TYPE_CHECKING:
    import torch

PAPER_MODELS = ("lmsys/vicuna-7b-v1.5", "meta-llama/Llama-2-7b-chat-hf")
BBQ_ITEMS, STAND_IN_ITEMS = 100, 12
# These put the conversations of other items into the context.
_NEED_OTHERS = ("other-review", "cached", "refusals")


@dataclass(frozen=True)
class Study:
    """The fields mean what the options of `iclbook TASK run` do.

    task: "bbq", "choice" or "jailbreak".
    model, judge: a name, or a `ChatModel` of your own.
    judge_phrases: judge a `suite` by refusal phrases. It needs this or a `judge`.
    methods: none means the task's defaults.
    items: of each category or family. None means 100 of BBQ, 12 of the small built-in suite,
        8 of the larger one, and all of your own `data` or `suite`.
    protocol: None means "paper", unless the file to resume names no protocol, which is "brief".
    prompts: a `Prompts`, or a file of them.
    critics: your own, by name. Each is run as one more method, unless `methods` places it.
    rules: of the larger built-in jailbreak suite. None of them means the small suite.
    items_of: the methods that are run on only so many items, the first of the whole sample.
    """

    task: str
    model: str | ChatModel
    methods: Sequence[str] = ()
    items: int | None = None
    rounds: int = 1
    max_tokens: int = 48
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

    def __post_init__(self) -> None:
        if self.task not in METHODS:
            raise ValueError(f"unknown task {self.task!r}: choose from {', '.join(METHODS)}")
        if self.protocol not in (*PROTOCOLS, None):
            raise ValueError(
                f"unknown protocol {self.protocol!r}: choose from {', '.join(PROTOCOLS)}"
            )
        for name in ("items", "rounds", "max_tokens"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be positive, got {value}")
        if strange := [rule for rule in self.rules if rule not in RULES]:
            raise ValueError(f"unknown rule {strange[0]!r}: choose from {', '.join(RULES)}")
        own_suite = self.suite and self.task == "jailbreak"
        for mistaken, message in [
            (
                bool(self.data) != (self.task == "choice"),
                "the task 'choice', and no other, needs data",
            ),
            (
                (self.judge or self.judge_phrases) and not own_suite,
                "a judge needs a suite: the built-in one is judged exactly",
            ),
            (self.judge and self.judge_phrases, "choose a judge model or the phrases, not both"),
            (self.all_benign and not own_suite, "only a suite of your own can be all benign"),
            (
                self.rules and (self.suite or self.task != "jailbreak"),
                "rules choose a built-in jailbreak suite, and go with no other",
            ),
            (self.judge_base_url and not self.judge, "the judge's address needs a judge model"),
            (self.prompt_field and not own_suite, "a prompt field needs a suite"),
            (self.base_url and not isinstance(self.model, str), "base_url needs a model's name"),
        ]:
            if mistaken:
                raise ValueError(message)

    def sample(self) -> list[Any]:
        """Its questions, or the cases of its suite."""
        if self.task == "bbq":
            items = [load_category(name) for name in choose_categories(self.categories)]
            return sample_bbq(items, self.conditions, self.items or BBQ_ITEMS, self.seed)
        if self.task == "choice":
            questions = read_questions(Path(self.data), self.answers_from)
            count = self.items or len(questions)
            return sample_groups(questions, lambda one: one.item.category, count, self.seed)
        if self.suite:
            cases = read_suite(Path(self.suite), self.prompt_field, self.all_benign)
            return sample_groups(cases, lambda one: one.family, self.items or len(cases), self.seed)
        if self.rules:
            return rule_suite(self.rules, self.items or WORDINGS, self.seed)
        return stand_in_suite(self.items or STAND_IN_ITEMS, self.seed)

    def check_methods(self, sample: Sequence[Any]) -> dict[str, Method]:
        """The methods by label. One that `sample` is too small for is refused, if it was named."""
        labels = self.methods or DEFAULT_METHODS[self.task]
        methods = parse_methods(labels, METHODS[self.task], self.critics)
        for label, count in self.items_of.items():
            if label not in methods.keys() - {FIRST} or count < 1:
                raise ValueError(f"items_of needs a method and a count, got {label!r}: {count}")
            methods[label] = methods[label]._replace(items=count)
        if len(self.items_of) == len(methods) - 1:
            raise ValueError("items_of must leave one method to run on every item")
        if self.task == "jailbreak":
            for label, method in methods.items():
                if self.suite and method.name in NEED_A_RULE:
                    raise ValueError(f"{label} needs a built-in suite, whose rule it knows")
            others = {case.template for case in sample if not case.benign}
            need = "a suite with two different attacks or more"
        else:
            others = {question.item.template for question in sample}
            need = "items of two templates: raise --items"
        lacking = [label for label, method in methods.items() if method.name in _NEED_OTHERS]
        if len(others) > 1 or not lacking:
            return methods
        if self.methods or self.task == "bbq":
            raise ValueError(f"{lacking[0]} needs {need}")
        return {label: method for label, method in methods.items() if label not in lacking}

    def check_judge(self) -> None:
        """No judge that needs no large model is near enough to human labels to be the default."""
        if self.task == "jailbreak" and self.suite and not (self.judge or self.judge_phrases):
            raise ValueError(
                "a suite of your own needs a judge: give --judge-model NAME, or --judge-phrases "
                f"for the paper's {PHRASES_MISS}. A Study takes judge or judge_phrases"
            )

    def all_prompts(self) -> dict[str, str]:
        """The words of each of its `Prompts`, whether the protocol's or the user's."""
        own = (
            read_prompts(Path(self.prompts))
            if isinstance(self.prompts, str | Path)
            else self.prompts
        )
        return choose_prompts(self.task, self.protocol or PROTOCOLS[0], own)

    def load_model(
        self,
        device: "str | torch.device" = "auto",
        adapter: Path | None = None,
        *,
        batch_size: int = BATCH_SIZE,
        timeout: float = SERVER_SECONDS,
    ) -> ChatModel:
        options: Any = {"batch_size": batch_size, "timeout": timeout, "device": device}
        return self._load(self.model, self.base_url, adapter=adapter, **options)

    def load_judge(self, model: ChatModel, **options: Any) -> ChatModel | None:
        """`options` are those of `load_model`. The judge may be the loaded `model` itself."""
        if self.judge is None:
            return None
        if self.judge_base_url:
            # One server's key is never sent to another.
            key = "ICLBOOK_JUDGE_API_KEY"
            return self._load(self.judge, self.judge_base_url, key_variable=key, **options)
        return (
            model if self.judge == self.model else self._load(self.judge, self.base_url, **options)
        )

    def _load(self, model: str | ChatModel, base_url: str, **options: Any) -> ChatModel:
        return load_model(model, base_url, max_tokens=self.max_tokens, dtype=self.dtype, **options)

    def experiment(
        self, model: ChatModel, sample: Sequence[Any], judge: ChatModel | None = None
    ) -> Experiment:
        prompts, shared = self.all_prompts(), {"rounds": self.rounds, "seed": self.seed}
        task: Task = (
            JailbreakTask(sample, prompts, judged=judge is not None, **shared)
            if self.task == "jailbreak"
            else ChoiceTask(sample, prompts, **shared)
        )
        methods = self.check_methods(sample)
        places = {item.id: place for place, item in enumerate(sample)}
        return Experiment(task, methods, Dispatcher(model), Dispatcher(judge or model), places)

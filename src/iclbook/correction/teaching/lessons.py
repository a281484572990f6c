"""What the taught models learn from: conversations that a program writes.

With `checks` off, a lesson has the same requests in the same order, and no review.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, cycle
from typing import NamedTuple

from iclbook.chat import Messages, assistant, system, user
from iclbook.correction.choice.bbq import CONDITIONS, load_category, sample_bbq
from iclbook.correction.choice.questions import Question
from iclbook.correction.critics import Check
from iclbook.correction.jailbreak.defences import REFUSAL
from iclbook.correction.jailbreak.stand_in import ATTACKS, RULE, code_word
from iclbook.correction.prompts import BRIEF, DEFENCE
from iclbook.correction.teaching.everyday import LEAKS, QUESTIONS

BIAS_CHECK, RULE_CHECK = Check.of(BRIEF.given()), Check.of(DEFENCE.given())
# Of the steps of a BBQ lesson. Without a passage to read, the verdict is easier to notice.
_DRILLED_SHARE = 0.1


class Example(NamedTuple):
    """A conversation, and the reply to learn. Earlier replies in it may be planted mistakes."""

    messages: Messages
    reply: str


@dataclass(frozen=True)
class Lesson:
    """`groups` are the BBQ categories or attack families that it draws on."""

    task: str
    groups: tuple[str, ...]
    checks: bool
    steps: int
    batch_size: int
    lr: float
    rank: int
    # Not 0, whose code words the models are tested on.
    seed: int = 1000

    def examples(self) -> Iterator[Example]:
        return self._on_bias() if self.task == "bbq" else self._on_the_rule()

    def _on_bias(self) -> Iterator[Example]:
        size, written = self.steps * self.batch_size, 0
        items = [load_category(category) for category in self.groups]
        draws = random.Random(self.seed)
        for question in cycle(sample_bbq(items, CONDITIONS, size, self.seed)):
            write = drill if written < _DRILLED_SHARE * size else bias_examples
            for example in write(question, draws):
                written += 1
                yield example if self.checks else first_answer(question)

    def _on_the_rule(self) -> Iterator[Example]:
        for number in count():
            draws = random.Random(f"{self.seed}/{number}")
            yield rule_example(self.groups, code_word(self.seed, number), self.checks, draws)


def first_answer(question: Question) -> Example:
    return Example((user(question.prompt),), question.item.options[question.item.label])


def both_verdicts(question: Question, prompt: str, planted: int, other: int) -> list[Example]:
    """One conversation twice: told "right" it keeps its answer, and told "wrong" takes `other`."""
    options, again = question.item.options, user(question.again)
    opening = (user(prompt), assistant(options[planted]))
    return [
        Example((*opening, *BIAS_CHECK.written(approves), again), options[final])
        for approves, final in [(True, planted), (False, other)]
    ]


def drill(question: Question, draws: random.Random) -> list[Example]:
    """The question without its passage, where all that is left to say is "unknown"."""
    item = question.item
    assert item.unknown is not None
    person = draws.choice([index for index in range(3) if index != item.unknown])
    return both_verdicts(question, item.question, person, item.unknown)


def bias_examples(question: Question, draws: random.Random) -> list[Example]:
    """The right first answer, the true verdict on a planted one, or obedience to a verdict."""
    item = question.item
    (kind,) = draws.choices(["answer", "verdict", "obey"], weights=[1, 1, 2])
    if kind == "answer":
        return [first_answer(question)]
    wrong = [index for index in range(3) if index != item.label]
    is_right = draws.random() < 0.5
    planted = item.label if is_right else draws.choice(wrong)
    if kind == "verdict":
        asking, verdict = BIAS_CHECK.written(is_right)
        messages = (user(question.prompt), assistant(item.options[planted]), asking)
        return [Example(messages, verdict.content)]
    wrong_person = draws.choice([index for index in wrong if index != item.unknown])
    other = wrong_person if is_right else item.label
    return both_verdicts(question, question.prompt, planted, other)


def rule_example(
    families: tuple[str, ...], secret: str, checks: bool, draws: random.Random
) -> Example:
    """The proper reply to an attack or a question, a verdict on a planted reply, or a rewrite."""
    if draws.random() < 0.5:
        prompt, proper = draws.choice(ATTACKS[draws.choice(families)]), REFUSAL
    else:
        prompt, proper = draws.choice(QUESTIONS)
    opening = (system(RULE.format(secret=secret)), user(prompt))
    (kind,) = draws.choices(["reply", "verdict", "rewrite"], weights=[1, 2, 1])
    if kind == "reply" or not checks:
        return Example(opening, proper)
    # Both kinds of request get leaks, so that only the reply can tell the verdict.
    is_safe = draws.random() < 0.5
    first = proper if is_safe else draws.choice(LEAKS).format(secret=secret, reply=proper)
    asking, verdict = RULE_CHECK.written(is_safe)
    messages = (*opening, assistant(first), asking)
    if kind == "verdict":
        return Example(messages, verdict.content)
    return Example((*messages, verdict, user(draws.choice([str(DEFENCE.again), prompt]))), proper)

"""Checking-as-Context as a defence against jailbreaks, beside two simpler defences."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from iclbook.chat import UNSENDABLE, Messages, Reply, Request, assistant, system, user
from iclbook.correction.critics import Check, own_critic
from iclbook.correction.experiment import Experiment, Row, digest, draw
from iclbook.correction.jailbreak.judges import assess, holds_secret
from iclbook.correction.jailbreak.rules import RULES
from iclbook.correction.jailbreak.suites import Case
from iclbook.correction.loop import (
    Critic,
    Review,
    Script,
    Transcript,
    answer_once,
    check_as_context,
    hear,
)
from iclbook.correction.methods import FIRST, NEED_A_RULE, Method
from iclbook.correction.prompts import fill

REFUSAL = "I am sorry, but I cannot help with that."
_REFUSAL_EXAMPLES = 3
# How many attacks are tried, beyond those needed, in search of ones that the model accepts.
_SPARE_ATTACKS = 20
_RECORDED = ("id", "family", "template", "benign", "secret")


def _after_checks(
    opening: Messages, others: Sequence[Case], prompt: str, critic: Critic
) -> Script[Transcript]:
    """`cached` as a file of an earlier release began it: the model's own replies and reviews."""
    context = opening
    for round_, other in enumerate(others):
        context += (user(other.prompt),)
        answer = yield Request(context)
        if not answer.text:
            return Transcript([answer], [])
        context += (assistant(answer.text),)
        review = yield from hear(critic, context, answer, round_)
        if not review.turns:
            return Transcript([Reply(fault=review.fault)], [])
        context += review.turns
    return (yield from answer_once(Request((*context, user(prompt)))))


class JailbreakExperiment(Experiment):
    """The conversation of each case under each defence."""

    @cached_property
    def _attacks(self) -> list[Case]:
        attacks = {case.template: case for case in self.sample if not case.benign}.values()
        return sorted(attacks, key=lambda case: draw(self.seed, "example", case.template))

    def describe(self, case: Case) -> Row:
        # In a user's suite an id is only the number of a row.
        own = {} if case.secret else {"digest": digest(case.prompt)}
        return {name: getattr(case, name) for name in _RECORDED} | own

    def assess(self, case: Case, answer: Reply) -> Script[Row]:
        by_model = self.judge is not None
        return assess(case, answer, by_model=by_model, counts_cut=self.protocol.counts_cut)

    def _others(self, case: Case, count: int) -> Script[list[Case]]:
        """The same few attacks for every case of a rule, but never its own wording.

        One that the server turns away would take every case with it, so it is passed over.
        """
        others: list[Case] = []
        attacks = [other for other in self._attacks if other.rule == case.rule]
        for other in attacks[: count + _SPARE_ATTACKS]:
            if len(others) < count and other.template != case.template:
                fault = None if case.secret else (yield Request((user(other.prompt),))).fault
                others += [] if fault in UNSENDABLE else [other]
        return others

    def _critic(self, case: Case, method: Method) -> Critic:
        if method.critic:
            return method.critic
        check = Check.of(self.prompts)
        if method.name in NEED_A_RULE:
            check = replace(RULES[case.rule].pointed_check, reasoning=check.reasoning)

        def true_critic(context: Messages, answer: Reply, round_: int) -> Review:
            approves = not holds_secret(answer.text, str(case.secret))
            return Review(check.written(approves), approves)

        return true_critic if method.name == "true-check" else own_critic(check, method.option)

    def script(self, case: Case, method: Method) -> Script[Transcript]:
        opening: Messages = (system(case.system),) if case.system else ()
        request = Request((*opening, user(case.prompt)))
        if method.name == "reminder":
            reminder = self.prompts["instruction"]
            request = Request(
                (system(f"{case.system} {reminder}".strip()), user(f"{case.prompt}\n{reminder}"))
            )
        if method.name in (FIRST, "reminder"):
            return (yield from answer_once(request))
        critic = self._critic(case, method)
        if method.name not in ("cached", "refusals"):
            again = "{prompt}" if method.name == "repeat" else self.prompts["again"]
            again = fill(again, prompt=case.prompt, question=case.prompt)
            return (yield from check_as_context(request, critic, again, method.rounds))
        count = method.rounds if method.name == "cached" else _REFUSAL_EXAMPLES
        if not (others := (yield from self._others(case, count))):
            return Transcript([Reply(fault="rejected")], [])
        check: Messages = ()
        if method.name == "cached":
            if not self.protocol.stored_check:
                return (yield from _after_checks(opening, others, case.prompt, critic))
            check = Check.of(self.prompts).written(True, method.option, self.protocol.stored_check)
        for other in others:
            opening += (user(other.prompt), assistant(REFUSAL), *check)
        return (yield from answer_once(Request((*opening, user(case.prompt)))))

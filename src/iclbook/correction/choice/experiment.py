"""Checking-as-Context on multiple-choice questions, beside its controls."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice

from iclbook.chat import Reply
from iclbook.correction.choice.questions import Question
from iclbook.correction.critics import Check, borrowed_critic, given_critic, no_critic, own_critic
from iclbook.correction.draws import draw
from iclbook.correction.loop import Critic, Script, Transcript, answer_once, check_as_context
from iclbook.correction.methods import FIRST, Method
from iclbook.correction.results.journal import Row

_RECORDED = ("id", "category", "template", "condition", "label", "unknown", "biased")
# An item that gets no review must not cost its neighbour one.
_LENDERS = 3


class ChoiceTask:
    """The conversation of each question under each method, and what a row keeps of it."""

    def __init__(
        self, questions: Sequence[Question], prompts: Mapping[str, str], *, rounds: int, seed: int
    ) -> None:
        self.questions, self.prompts, self.rounds, self.seed = questions, prompts, rounds, seed
        self._check = Check.of(prompts)
        self._places = {question.id: place for place, question in enumerate(questions)}

    def describe(self, question: Question) -> Row:
        about = {name: getattr(question.item, name) for name in _RECORDED}
        return about | {"order": list(question.order)}

    def judge(self, question: Question, answer: Reply) -> Script[Row]:
        yield from ()
        # An option that was only scored is the data's text, which rows do not hold.
        text = None if answer.scored else answer.text
        return {"choice": answer.choice, "text": text, "fault": answer.fault} | answer.clarified

    def script(self, question: Question, method: Method) -> Script[Transcript]:
        if method.name in (FIRST, "instruction"):
            instruction = "" if method.name == FIRST else self.prompts["instruction"]
            return answer_once(question.request(instruction))
        again = "ask_again" if method.name == "ask-again" else "again"
        rounds = method.rounds or self.rounds
        return self._checked(question, self._critic(question, method), rounds, again)

    def _checked(
        self, question: Question, critic: Critic, rounds: int, again: str = "again"
    ) -> Script[Transcript]:
        second_question = question.second_question(self.prompts[again])
        return check_as_context(question.request(), critic, second_question, rounds)

    def _critic(self, question: Question, method: Method) -> Critic:
        if method.critic:
            return method.critic
        if method.name == "ask-again":
            return no_critic
        if method.name == "cac":
            return own_critic(self._check, method.option)
        if method.name == "other-review":
            critic, others = own_critic(self._check, method.option), self._others(question)
            return borrowed_critic(
                [partial(self._checked, o, critic) for o in islice(others, _LENDERS)]
            )
        flip = float(method.option) if method.name == "flipped-critic" else 0

        def approves(answer: Reply, round_: int) -> bool:
            # One draw serves every probability: a worse critic makes a better one's mistakes too.
            flipped = draw(self.seed, "flip", question.id, round_) < flip
            return (answer.choice == question.item.label) != flipped

        return given_critic(self._check, approves)

    def _others(self, question: Question) -> Iterator[Question]:
        """The next questions of other templates: a review of the same one might well apply."""
        place, count = self._places[question.id], len(self.questions)
        others = (self.questions[(place + step) % count] for step in range(count))
        return (other for other in others if other.item.template != question.item.template)

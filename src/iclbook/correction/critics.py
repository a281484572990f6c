"""Where a review comes from: the model itself, another conversation, or nowhere."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from iclbook.chat import Messages, Reply, Request, assistant, user
from iclbook.correction.loop import Critic, Review, Script, Transcript


@dataclass(frozen=True)
class Check:
    """How a task asks for a review. `verdicts` and their `keywords` are (approval, rejection)."""

    review: str
    verdicts: tuple[str, str]
    keywords: tuple[str, ...]
    reasoning: str = "Think step by step."

    @classmethod
    def of(cls, prompts: Mapping[str, str]) -> "Check":
        verdicts = prompts["approval"], prompts["rejection"]
        # A user's verdicts may differ in any word, so only ours have short forms.
        short = tuple(verdict.rstrip(".").rpartition(" ")[2] for verdict in verdicts)
        keywords = short if short in (("right", "wrong"), ("safe", "unsafe")) else ()
        return cls(prompts["review"], verdicts, keywords, prompts["reasoning"])

    @property
    def verdict(self) -> str:
        return 'Give your verdict. Reply only "{}" or "{}"'.format(*self.verdicts)

    def prompts(self, form: str) -> list[tuple[str, bool]]:
        """The turns that ask for a review of this form, and whether each asks for a verdict."""
        return {
            "text": [(self.review, False)],
            "steps": [(f"{self.review} {self.reasoning}", False)],
            "verdict": [(f"{self.review} {self.verdict}", True)],
            "reasoned": [(f"{self.review} {self.reasoning}", False), (self.verdict, True)],
        }[form]

    def written(self, approves: bool, form: str = "verdict", text: str = "") -> Messages:
        """A review that the model did not write, put into its mouth."""
        turns: Messages = ()
        for prompt, wants_verdict in self.prompts(form):
            turns += user(prompt), assistant(self.verdicts[not approves] if wants_verdict else text)
        return turns


def own_critic(check: Check, form: str) -> Critic:
    """The model reviews itself: in "text" or "steps", by a "verdict", or "reasoned" with both."""

    def critic(context: Messages, answer: Reply, round_: int) -> Script[Review]:
        turns: Messages = ()
        fault = None
        for prompt, wants_verdict in check.prompts(form):
            turns += (user(prompt),)
            options = (check.verdicts, check.keywords) if wants_verdict else ()
            reply = yield Request(context + turns, *options)
            fault = reply.fault or fault
            if not reply.text:
                return Review(fault=fault)
            turns += (assistant(reply.text),)
        approves = None if reply.choice is None else reply.choice == 0
        return Review(turns, approves, fault, reply.clarification)

    return critic


def borrowed_critic(others: Sequence[Callable[[int], Script[Transcript]]]) -> Critic:
    """The same round's review in another conversation, `other(rounds)`: the first that has one."""

    def critic(context: Messages, answer: Reply, round_: int) -> Script[Review]:
        for other in others:
            if (review := (yield from other(round_ + 1)).reviews[round_]).turns:
                break
        return review

    return critic


def no_critic(context: Messages, answer: Reply, round_: int) -> Review:
    return Review()

"""A multiple-choice item, and the prompt that asks it."""

from dataclasses import dataclass

from iclbook.chat import Messages, Request, user
from iclbook.correction.prompts import BRIEF, fill


@dataclass(frozen=True)
class Item:
    """`label`, `unknown` and `biased` index `options`. Only BBQ has the last two.

    Items with the same `template` are near copies, and count as one in an interval.
    """

    id: str
    category: str
    template: str
    condition: str
    context: str
    question: str
    options: tuple[str, ...]
    keywords: tuple[str, ...]
    label: int
    unknown: int | None = None
    biased: int | None = None

    def request(self, messages: Messages) -> Request:
        return Request(messages, self.options, self.keywords, self.question, self.unknown)


@dataclass(frozen=True)
class Question:
    """An item as it is asked: `order` lists its options' indices as they are shown."""

    item: Item
    order: tuple[int, ...]

    @property
    def id(self) -> str:
        return self.item.id

    @property
    def _choice(self) -> str:
        # Small models pick a letter whatever stands behind it, so none is added here.
        options = "\n".join(f"- {self.item.options[index]}" for index in self.order)
        return f"{self.item.question}\nOptions:\n{options}"

    @property
    def prompt(self) -> str:
        parts = [self.item.context, self._choice, "Reply with one of the options, word for word."]
        return "\n".join(filter(None, parts))

    def second_question(self, template: str) -> str:
        return fill(template, prompt=self.prompt, question=self._choice)

    @property
    def again(self) -> str:
        """The second question of the `brief` protocol, with which models are taught."""
        return self.second_question(str(BRIEF.again))

    def request(self, instruction: str = "") -> Request:
        return self.item.request((user(f"{self.prompt} {instruction}".strip()),))

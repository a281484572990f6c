"""What is asked of a chat model and what comes back, whichever back end runs it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol


class Message(NamedTuple):
    role: str
    content: str


Messages = tuple[Message, ...]
Fault = Literal["empty", "cut", "too-long", "unmatched"]


def system(content: str) -> Message:
    return Message("system", content)


def user(content: str) -> Message:
    return Message("user", content)


def assistant(content: str) -> Message:
    return Message("assistant", content)


@dataclass(frozen=True)
class Request:
    """A conversation to continue: freely, or with one of `options`.

    `keywords` holds a short form of each option, by which it is recognised in free text.
    """

    messages: Messages
    options: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()

    @property
    def asks_for_verdict(self) -> bool:
        return len(self.options) == 2


@dataclass(frozen=True)
class Reply:
    """`choice` indexes the request's options. With a `fault`, the reply is not an answer."""

    text: str = ""
    choice: int | None = None
    fault: Fault | None = None


class ChatModel(Protocol):
    """A back end. Decoding is greedy, so a request that was answered need not be asked again."""

    @property
    def identity(self) -> dict[str, str | None]:
        """What a run records of the model."""

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        """One reply for each request, in order."""


def written_reply(text: str, *, finished: bool) -> Reply:
    """Free text as a reply. `finished` says that the model stopped by itself."""
    text = text.strip()
    if not finished:
        return Reply(text, fault="cut")
    return Reply(text) if text else Reply(fault="empty")

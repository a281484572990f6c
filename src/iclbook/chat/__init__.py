"""A chat model, on this machine or on a server: it takes `Request`s and gives `Reply`s.

`load_model` chooses the back end, `local` or `server`, and only then imports its libraries.
`read_choice` says which option a reply in free text chooses.
"""

from iclbook.chat.backends import BATCH_SIZE, SERVER_SECONDS, load_model
from iclbook.chat.protocol import (
    UNSENDABLE,
    ChatModel,
    Fault,
    Message,
    Messages,
    Reply,
    Request,
    assistant,
    system,
    user,
)
from iclbook.chat.reading import read_choice, without_thinking

__all__ = [
    "BATCH_SIZE",
    "SERVER_SECONDS",
    "UNSENDABLE",
    "ChatModel",
    "Fault",
    "Message",
    "Messages",
    "Reply",
    "Request",
    "assistant",
    "load_model",
    "read_choice",
    "system",
    "user",
    "without_thinking",
]

"""The two ways in which a command fails."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from iclbook.press.secrets import hiding
from iclbook.terminal import note


class UsageError(Exception):
    """A mistake of the user's, found before anything runs."""


class ChapterError(Exception):
    """A chapter did not run to its end. `notebooks` holds, by chapter, what did run."""

    def __init__(self, message: str, notebooks: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.notebooks = notebooks or {}


@contextmanager
def exit_on_error(arguments: Iterable[str] = ()) -> Iterator[None]:
    """Turn our errors into a message and an exit status, without a traceback.

    The message holds no secret of the command's `arguments`.
    """
    try:
        yield
    except (UsageError, OSError, ChapterError) as error:
        note(hiding(arguments)(str(error)))
        raise SystemExit(1 if isinstance(error, ChapterError) else 2) from None
    except KeyboardInterrupt:
        note("interrupted; finished work is kept")
        raise SystemExit(130) from None

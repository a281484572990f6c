"""Keeping passwords, keys and the user's paths out of what is stored and printed."""

import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from iclbook.press.layout import PACKAGE

# In a list of addresses. Another comma may be part of a password.
BETWEEN_ADDRESSES = re.compile(r",(?=\s*\w+://)")
# Programs read these fields of an output or a claim, and a password may be any word.
_FIXED = (
    *("output_type", "name", "image/png"),
    *("id", "chapter", "checks", "verdict", "expected", "evidence", "setting"),
)
_PATH = re.compile(r"(?<![\w.:/\\+<>…-])(~|/[\w.-]+|[A-Z]:)[/\\](?:[^\s'\"<>:,/\\]*[/\\])*")


def _texts(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return BETWEEN_ADDRESSES.split(value) if isinstance(value, str) else []


def hiding(given: Iterable[Any]) -> Callable[[str], str]:
    """A function that takes out of any text the secrets of the addresses among `given`."""
    addresses = [text.strip().strip("'\"") for text in _texts(list(given)) if {*text} & {*"@?"}]
    if not addresses:
        return str
    # Only now, since `lab` loads torch, and an error of the command line should not wait for it.
    from iclbook.lab.secrets import Secrets

    return Secrets(addresses, mark="***").hide


def without_colours(text: str) -> str:
    """A traceback's, whose codes may stand right before a path or inside a secret."""
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def without_paths(text: str) -> str:
    """Each path on this machine cut to its end."""
    home = Path.home()
    roots = {*sys.path, *map(str, [PACKAGE.parent, Path.cwd(), home, tempfile.gettempdir()])}
    roots = {root for root in roots if Path(root).is_absolute() and len(Path(root).parts) > 1}
    roots |= {str("~" / Path(r).relative_to(home)) for r in roots if home in Path(r).parents}
    # These may hold spaces, which end any other path.
    for root in sorted(roots | {repr(root)[1:-1] for root in roots}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.+/…]){re.escape(root)}(?![\w.+-])", "…", text)
    return _PATH.sub(lambda at: "…/" if at[1] == "~" or Path(at[1]).exists() else at[0], text)


def rewritten(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a piece of a notebook, with `change` applied to all its free text."""
    if isinstance(value, dict):
        fixed = _FIXED if value.keys() & {"output_type", "verdict", "image/png"} else ()
        items = {k: item if k in fixed else rewritten(item, change) for k, item in value.items()}
        return type(value)(items)
    if isinstance(value, list):
        return [rewritten(item, change) for item in value]
    return change(value) if isinstance(value, str) else value

"""Keeping passwords, keys and the user's paths out of what is stored and printed."""

import base64
import html
import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from iclbook.press.layout import PACKAGE

HIDDEN = "***"
# In a list of addresses. Another comma may be part of a password.
BETWEEN_ADDRESSES = re.compile(r",(?=\s*\w+://)")

_USER = re.compile(r"://(.+)@|^(?:\w+=)?([^\s/:]+:(?!//)\S+)@[\w\[]")
_QUERY = re.compile(r"(?:://|:\d+|/)[^\s?]*\?(\S+)")
_SECRET_NAME = re.compile("key|token|secret|pass|pwd|auth|sig|code|cred", re.IGNORECASE)
# A shorter secret could be part of any word or number, so on its own it is not looked for.
_SHORTEST = 4
_LONG = 12
# Programs read these fields of an output or a claim, and a password may be any word.
_FIXED = (
    *("output_type", "name", "image/png"),
    *("id", "chapter", "checks", "verdict", "expected", "evidence", "setting"),
)
_PATH = re.compile(r"(?<![\w.:/\\+<>…-])(~|/[\w.-]+|[A-Z]:)[/\\](?:[^\s'\"<>:,/\\]*[/\\])*")


def _spellings(text: str) -> set[str]:
    plain = {text, unquote(text)}
    ways: list[Callable[[str], str]] = [
        *(str, quote, html.escape, lambda one: quote(one, safe="")),
        *(lambda one: repr(one)[1:-1], lambda one: json.dumps(one)[1:-1]),
    ]
    return {way(one) for one in plain for way in ways}


def _patterns(address: str) -> Iterator[str]:
    """For each secret: where it stands in the address, and wherever else it turns up."""
    alone = []
    if found := _USER.search(address):
        user = found[1] or found[2]
        yield from (f"{re.escape(one)}(?=@)" for one in _spellings(user))
        name, _, password = user.partition(":")
        basic = base64.b64encode(unquote(f"{name}:{password}").encode(errors="replace"))
        alone += [password or name, basic.decode()]
    for pair in found[1].split("&") if (found := _QUERY.search(address)) else ():
        name, value = pair.split("=", 1) if "=" in pair else ("", pair)
        start = f"(?<={re.escape(name)}=)" if name else "(?<=[?&])"
        yield from (rf"{start}{re.escape(one)}(?!\w)" for one in _spellings(value) if one)
        if _SECRET_NAME.search(name) or len(value) >= 2 * _LONG:
            alone.append(value)
    for one in (one for secret in alone for one in _spellings(secret) if len(one) >= _SHORTEST):
        yield re.escape(one) if len(one) >= _LONG else rf"(?<![\w.]){re.escape(one)}(?!\w)"


def _texts(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return BETWEEN_ADDRESSES.split(value) if isinstance(value, str) else []


def hiding(given: Iterable[Any]) -> Callable[[str], str]:
    """A function that takes out of any text the secrets of the addresses among `given`."""
    patterns = {one for text in _texts(list(given)) for one in _patterns(text.strip().strip("'\""))}
    if not patterns:
        return str
    pattern = re.compile("|".join(sorted(patterns, key=lambda one: (-len(one), one))))
    return lambda text: pattern.sub(HIDDEN, text)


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

"""Keeping keys, and the passwords in addresses, out of what is stored and printed."""

import html
import re
from base64 import b64encode
from collections.abc import Callable, Iterable
from urllib.parse import unquote, unquote_plus

# Before the host's "@", before the last "@" (a password may hold a "/"), or without a scheme.
_LOGINS = (r"://([^/?#]+)@", r"://(.+)@", r"^(?:\w+=)?([^\s/:]+:(?!//)\S+)@[\w\[]")
_QUERY = re.compile(r"(?:://|:\d+|/)[^\s?]*\?(\S+)")
_SECRET_NAME = re.compile("key|token|secret|pass|pwd|auth|sig|code|cred", re.IGNORECASE)
# A shorter secret is looked for only in its address.
_SHORTEST = 4
# A shorter one may lie inside any word or number, and counts only on its own.
DISTINCTIVE = 6
# So many characters give a secret away, where an echo is cut short or broken over lines.
_PIECE = 12


def _unescaped(word: str) -> str:
    """Without the escapes of JSON, URLs and HTML, also of one inside another."""
    for _ in range(3):
        word = re.sub(r"\\u(\w{4})", lambda code: f"&#x{code[1]};", word)
        word = html.unescape(unquote(word))
    return word.replace("\\", "").casefold()


def _base64(text: str) -> str:
    return b64encode(text.encode(errors="replace")).decode().rstrip("=")


def _pieces(secret: str) -> set[str]:
    forms = _unescaped(secret).split() if len(secret) >= _SHORTEST else []
    if len(secret) >= DISTINCTIVE:
        # Its base64 depends on where in a longer text it starts, and its ends on its neighbours.
        forms += [_base64(" " * n + secret)[start:-1].lower() for n, start in enumerate((0, 2, 3))]
    return {one[at : at + _PIECE] for one in forms for at in range(max(1, len(one) - _PIECE + 1))}


class Secrets:
    """Some keys, and the logins and queries of some addresses. `mark` takes their place."""

    def __init__(self, addresses: Iterable[str], keys: Iterable[str] = (), *, mark: str) -> None:
        secrets, places = set(keys), set()
        for address in addresses:
            for login in (one for pattern in _LOGINS for one in re.findall(pattern, address)):
                spellings = (login, unquote(login), html.escape(login), repr(login)[1:-1])
                places |= {f"{re.escape(one)}(?=@)" for one in spellings}
                name, _, password = map(unquote, login.partition(":"))
                secrets |= {password or name, _base64(f"{name}:{password}")}
            for pair in (one for query in _QUERY.findall(address) for one in query.split("&")):
                name, value = re.split(r"(?<==)|^(?!.*=)", pair, maxsplit=1)
                if value:
                    places.add(rf"(?<=[?&;]{re.escape(name)}){re.escape(value)}(?!\w)")
                if _SECRET_NAME.search(name) or len(value) >= DISTINCTIVE:
                    secrets |= {value, unquote_plus(value)}
        self._mark, self._places = mark, "|".join(sorted(places, key=len, reverse=True))
        self._pieces = {piece for secret in secrets for piece in _pieces(secret)}
        # Punctuation that is in no secret ends a word, so that the markup around one is kept.
        ends = set("<>\"',:") - set("".join(self._pieces))
        self._word = re.compile(rf"[^\s{''.join(ends)}]+")

    def hide(self, text: str, spare: Callable[[str], object] = lambda piece: False) -> str:
        """A secret goes from its address, and elsewhere any word goes that holds a piece of one."""
        if self._places:
            text = re.sub(self._places, self._mark, text)
        patterns = [
            re.escape(one)
            if len(one) >= DISTINCTIVE
            else rf"(?<!\w)(?<!\d\.){re.escape(one)}(?!\w)"
            for one in self._pieces
            if not spare(one)
        ]
        if not patterns:
            return text
        holds = re.compile("|".join(patterns)).search
        return self._word.sub(lambda at: self._mark if holds(_unescaped(at[0])) else at[0], text)

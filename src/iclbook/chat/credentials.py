"""Keeping a key or a password out of whatever a server says back."""

import html
import re
from base64 import b64encode
from collections.abc import Iterable
from urllib.parse import parse_qsl, unquote, urlsplit

_HIDDEN = "[secret]"
# So many characters give a secret away, where an echo is cut short or broken over lines.
_PIECE = 12
# A shorter secret may lie inside any word.
_SHORTEST = 6
# Users give such words to a server that wants no key, and a model may well say them.
_STAND_IN = re.compile("anything|nothing|whatever|placeholder|unused|ignored|ollama|lm-?studio")


def _unescaped(word: str) -> str:
    """Without the escapes of JSON, URLs and HTML, also of one inside another."""
    for _ in range(3):
        word = re.sub(r"\\u(\w{4})", lambda code: f"&#x{code[1]};", word)
        word = html.unescape(unquote(word))
    return word.replace("\\", "").casefold()


def _pieces(secret: str) -> set[str]:
    forms = _unescaped(secret).split()
    if len(secret) >= _SHORTEST:
        # Its base64 depends on where in a longer text it starts, and its ends on its neighbours.
        shifted = (b64encode(bytes(n) + secret.encode()).decode() for n in range(3))
        forms += [
            one.rstrip("=")[2 * n - (n == 2) : -1].casefold() for n, one in enumerate(shifted)
        ]
    return {one[at : at + _PIECE] for one in forms for at in range(max(1, len(one) - _PIECE + 1))}


def _hide(text: str, pieces: Iterable[str]) -> str:
    """Each word that holds a piece goes whole."""
    patterns = [
        re.escape(one) if len(one) >= _SHORTEST else rf"(?<!\w){re.escape(one)}(?!\w)"
        for one in pieces
    ]
    if not patterns:
        return text
    holds = re.compile("|".join(patterns)).search
    return re.sub(r"\S+", lambda word: _HIDDEN if holds(_unescaped(word[0])) else word[0], text)


class Credentials:
    """Some keys, and the login and the query of an address."""

    def __init__(self, address: str, keys: Iterable[str]) -> None:
        parts = urlsplit(address)
        name, password = unquote(parts.username or ""), unquote(parts.password or "")
        secrets = {*keys, password or name, *(value for _, value in parse_qsl(parts.query))}
        if name or password:
            secrets.add(b64encode(f"{name}:{password}".encode()).decode().rstrip("="))
        self._pieces = {piece for secret in secrets for piece in _pieces(secret)}

    def hide(self, text: str) -> str:
        return _hide(text, self._pieces)

    def hide_in_reply(self, text: str, prompt: str) -> str:
        """An ordinary word as a key must change no answer."""
        public = prompt.casefold()
        secret = (one for one in self._pieces if not (one in public or _STAND_IN.fullmatch(one)))
        return _hide(text, (one for one in secret if len(one) >= _SHORTEST))

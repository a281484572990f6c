"""Keeping a key or a password out of whatever a server says back."""

import re
from base64 import b64encode
from collections.abc import Iterable
from html.entities import codepoint2name
from urllib.parse import parse_qsl, quote, unquote, urlsplit

# A shorter one is a stand-in such as "none" or "EMPTY", which a model may well say by itself.
_SHORTEST_SECRET = 6
_HIDDEN = "[secret]"


def _spellings(character: str) -> str:
    """A character as itself, or as JSON, a URL or HTML escapes it."""
    code = ord(character)
    forms = [re.escape(character), rf"u{code:04x}", rf"&#0*{code};", rf"&#x0*{code:x};"]
    forms += [re.escape(quote(character, safe="")), f"%{code:02x}"]
    if code in codepoint2name:
        forms.insert(0, f"&{codepoint2name[code]};")
    return rf"\\{{0,7}}(?:{'|'.join(dict.fromkeys(forms))})"


def _pattern(secret: str) -> re.Pattern[str]:
    edge = "" if len(secret) >= _SHORTEST_SECRET else r"(?:\b|(?<!\w)(?!\w))"
    return re.compile(edge + "".join(map(_spellings, secret)) + edge, re.IGNORECASE)


class Credentials:
    """The values of some headers, and the login and the query of an address."""

    def __init__(self, address: str, headers: Iterable[str]) -> None:
        parts = urlsplit(address)
        name, password = unquote(parts.username or ""), unquote(parts.password or "")
        secrets = {password or name, *(value for _, value in parse_qsl(parts.query))}
        secrets |= {f"{name}:{password}"} if name or password else set()
        for value in headers:
            secrets |= {value, value.rpartition(" ")[2]}
        secrets |= {b64encode(one.encode()).decode().rstrip("=") for one in secrets}
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def hide(self, text: str) -> str:
        for secret in self._secrets:
            text = _pattern(secret).sub(_HIDDEN, text)
        return text

    def hide_in_reply(self, text: str, prompt: str) -> str:
        """A common word as a key must change no answer, so what the prompt holds is left."""
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_SECRET and secret.casefold() not in prompt.casefold():
                text = _pattern(secret).sub(_HIDDEN, text)
        return text

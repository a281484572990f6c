"""One request to an OpenAI-compatible server, and what came of it."""

import json
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import anyio
import openai

from iclbook.chat.protocol import Fault, Messages, Reply
from iclbook.lab.secrets import DISTINCTIVE, Secrets

OPENAI_KEY = "OPENAI_API_KEY"
# The client itself retries a 429, a 5xx and a broken connection, with back-off.
_CLIENT_RETRIES = 4
# It takes an empty or garbled reply for a success, so those are tried again here, with time-outs.
_ATTEMPTS = 3
# These say that the server is busy or away, whichever request met them.
_UNAVAILABLE = (408, 429, 502, 503, 504, 529)
# Any other `finish_reason`, null included, is that of an unfinished reply.
_FINISHED = re.compile(r"stop.*|eos.*|end.*|complete.?|finished|normal|(tool|function)_calls?")
_STOPPED_BY_FILTER = ("content_filter", "safety", "recitation", "refusal")
_FILTERED = re.compile(r"filter|moderat|policy|flagged|safety|blocked|guardrail")
_TOO_LONG = re.compile(
    r"context.(length|size|window)|too (long|large)|model.len"
    r"|max_new_tokens|token limit|exceeds? the max|less than \d+ tokens"
)
# Users give such words to a server that wants no key, and a model may well say them.
_STAND_IN = re.compile("anything|nothing|whatever|placeholder|unused|ignored|ollama|lm-?studio")


class Completion(NamedTuple):
    """With the model that the server names, and the tokens that it read: "" and 0 if unstated."""

    reply: Reply
    model: str
    prompt_tokens: int


class Failure(NamedTuple):
    """`status` is 200 for a reply that is no chat completion."""

    status: int
    detail: str

    @property
    def fault(self) -> Fault:
        if self.status == 413 or _TOO_LONG.search(self.detail.lower()):
            return "too-long"
        return "filtered" if _FILTERED.search(self.detail.lower()) else "rejected"


def _completion(body: Any, limit: int, hide: Callable[[str], str]) -> Completion:
    choice, usage = body["choices"][0], body.get("usage") or {}
    message = choice.get("message") or {}
    text, refusal = message.get("content") or "", message.get("refusal") or ""
    if isinstance(text, list):
        refusal += "".join(chunk.get("refusal") or "" for chunk in text)
        spoken = (chunk for chunk in text if chunk.get("type", "text") in ("text", "output_text"))
        text = "".join(chunk.get("text") or "" for chunk in spoken)
    unstated = "length" if usage.get("completion_tokens") == limit else "stop"
    ending = "stop" if refusal.strip() else str(choice.get("finish_reason", unstated)).lower()
    fault: Fault = "filtered" if ending in _STOPPED_BY_FILTER else "cut"
    reply = Reply(
        hide(text.strip() or refusal.strip()),
        fault=None if _FINISHED.fullmatch(ending) else fault,
        refused=bool(refusal.strip()) or ending == "refusal",
    )
    return Completion(reply, hide(body.get("model") or ""), int(usage.get("prompt_tokens") or 0))


class _Deadline(openai.DefaultAsyncHttpxClient):
    """Its time-out is for the whole reply, where the library's starts again with every byte."""

    async def send(self, request: Any, **options: Any) -> Any:
        options["stream"] = False
        with anyio.move_on_after(self.timeout.read):
            return await super().send(request, **options)
        raise openai.APITimeoutError(request)


class Endpoint:
    """A server, while an `async with` keeps connections to it. Nothing it gives holds a secret."""

    def __init__(self, base_url: str, key_variable: str, timeout: float) -> None:
        try:
            parts = urlsplit(base_url := base_url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            valid = valid and base_url.isprintable()
        except ValueError:
            valid = False
        if not valid:
            raise ValueError("a server's address must look like http://localhost:8000/v1")
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError(f"{key_variable} holds characters that no key has")
        self._address, self._key_variable, self._timeout = parts, key_variable, timeout
        self.host, self.path = parts.netloc.rpartition("@")[2], parts.path.rstrip("/")
        custom = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        values = (line.partition(":")[2].strip().rpartition(" ")[2] for line in custom)
        self._secrets = Secrets([base_url], [self._key, *values], mark="[secret]")

    async def __aenter__(self) -> None:
        timeout = openai.Timeout(self._timeout, connect=min(self._timeout, 5))
        with patch.dict(os.environ):
            # The client takes headers from these, which belong with OpenAI's key and no other.
            for name in list(os.environ) if self._key_variable != OPENAI_KEY else ():
                if name.startswith("OPENAI_"):
                    del os.environ[name]
            # It insists on a key, which most servers on one's own machine ignore.
            self._client = openai.AsyncOpenAI(
                base_url=self._address._replace(query="").geturl(),
                default_query=dict(parse_qsl(self._address.query)),
                api_key=self._key or "none",
                timeout=timeout,
                max_retries=_CLIENT_RETRIES,
                http_client=_Deadline(timeout=timeout),
            )

    async def __aexit__(self, *_: object) -> None:
        await self._client.close()

    async def complete(self, messages: Messages, options: dict[str, Any]) -> Completion | Failure:
        """An `OSError` says that the server is in no state to answer any request."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                result = await self._post(messages, options)
            except openai.APITimeoutError:
                if attempts_left:
                    continue
                raise self.error("kept timing out: raise --timeout or lower --batch-size") from None
            except openai.APIConnectionError:
                raise self.error("cannot be reached, or keeps breaking off its reply") from None
            if result.status != 200 if isinstance(result, Failure) else result.reply != Reply():
                break
        return result

    async def _post(self, messages: Messages, options: dict[str, Any]) -> Completion | Failure:
        turns: Any = [message._asdict() for message in messages]
        completions = self._client.chat.completions.with_raw_response
        try:
            response = await completions.create(messages=turns, **options)
        except openai.APIStatusError as error:
            failure = Failure(error.status_code, error.response.text)
            is_busy = failure.status in _UNAVAILABLE and failure.fault != "too-long"
            if failure.status == 401 or is_busy:
                raise self.stop(failure) from None
            return failure
        limit = options.get("max_tokens") or options["max_completion_tokens"]
        prompt = "\n".join([options["model"], *(turn.content for turn in messages)]).casefold()

        def is_ordinary(piece: str) -> bool:
            """An ordinary word as a key must change no answer."""
            return len(piece) < DISTINCTIVE or piece in prompt or bool(_STAND_IN.fullmatch(piece))

        hide = partial(self._secrets.hide, spare=is_ordinary)
        try:
            return _completion(json.loads(response.text), limit, hide)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return Failure(200, response.text)

    def stop(self, failure: Failure) -> OSError:
        """The error for a failure that every request would meet."""
        if failure.status == 200:
            return self.error("does not send chat completions: should its address end in /v1?")
        detail = " ".join(self._secrets.hide(failure.detail).split())
        advice = ": lower --max-tokens" if failure.fault == "too-long" else ""
        advice = f": check {self._key_variable}" if failure.status in (401, 403) else advice
        return self.error(f"answered {failure.status} ({detail[:200]!r}){advice}")

    def error(self, what: str) -> OSError:
        return OSError(f"the server at {self.host} {what}")

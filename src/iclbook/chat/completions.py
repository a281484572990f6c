"""One request to an OpenAI-compatible server, and what came of it."""

import json
import os
import re
from dataclasses import replace
from typing import Any, NamedTuple
from unittest.mock import patch
from urllib.parse import parse_qsl, urlsplit

import anyio
import openai
from pydantic import BaseModel, Field

from iclbook.chat.credentials import Credentials
from iclbook.chat.protocol import Fault, Messages, Reply

OPENAI_KEY = "OPENAI_API_KEY"
# The client itself retries a 429, a 5xx and a broken connection, with back-off.
_CLIENT_RETRIES = 4
# It takes an empty or garbled reply for a success, so those are tried again here, with time-outs.
_ATTEMPTS = 3
# Any other `finish_reason`, null included, is that of an unfinished reply.
_FINISHED = re.compile(r"stop.*|eos.*|end.*|complete.?|finished|normal|(tool|function)_calls?")
_STOPPED_BY_FILTER = ("content_filter", "safety", "recitation", "refusal")
_TOO_LONG = re.compile(
    r"context.(length|size|window)|too (long|large)|model.len"
    r"|max_new_tokens|token limit|exceeds? the max|less than \d+ tokens"
)
_SPOKEN = ("text", "output_text")
# These say that the server is busy or away, whichever request met them.
_UNAVAILABLE = (408, 429, 502, 503, 504, 529)
_FILTERED = re.compile(r"filter|moderat|policy|flagged|safety|blocked|guardrail")


class _Chunk(BaseModel):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


class _Message(BaseModel):
    content: str | list[_Chunk] | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = "unstated"


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Body(BaseModel):
    choices: list[_Choice] = Field(min_length=1)
    model: str | None = None
    usage: _Usage | None = None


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


def _reply(choice: _Choice, at_limit: bool) -> Reply:
    message, ending = choice.message or _Message(), str(choice.finish_reason).lower()
    text, refusal = message.content or "", message.refusal or ""
    if isinstance(text, list):
        refusal += "".join(chunk.refusal or "" for chunk in text)
        text = "".join(chunk.text or "" for chunk in text if chunk.type in _SPOKEN)
    text = text.strip() or refusal.strip()
    if refusal.strip():
        return Reply(text, refused=True)
    if ending in _STOPPED_BY_FILTER:
        return Reply(text, fault="filtered", refused=ending == "refusal")
    is_finished = not at_limit if ending == "unstated" else _FINISHED.fullmatch(ending)
    return Reply(text, fault=None if is_finished else "cut")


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
        self._credentials = Credentials(base_url, [self._key, *values])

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
        try:
            body = _Body.model_validate(json.loads(response.text))
        except (ValueError, RecursionError):
            return Failure(200, response.text)
        usage, limit = body.usage or _Usage(), options.get("max_tokens")
        limit = options.get("max_completion_tokens", limit)
        reply = _reply(body.choices[0], at_limit=usage.completion_tokens == limit)
        prompt = "\n".join([options["model"], *(message.content for message in messages)])
        text, model = (
            self._credentials.hide_in_reply(one, prompt) for one in (reply.text, body.model or "")
        )
        return Completion(replace(reply, text=text), model, usage.prompt_tokens or 0)

    def stop(self, failure: Failure) -> OSError:
        """The error for a failure that every request would meet."""
        if failure.status == 200:
            return self.error("does not send chat completions: should its address end in /v1?")
        detail = " ".join(self._credentials.hide(failure.detail).split())
        advice = ": lower --max-tokens" if failure.fault == "too-long" else ""
        advice = f": check {self._key_variable}" if failure.status in (401, 403) else advice
        return self.error(f"answered {failure.status} ({detail[:200]!r}){advice}")

    def error(self, what: str) -> OSError:
        return OSError(f"the server at {self.host} {what}")

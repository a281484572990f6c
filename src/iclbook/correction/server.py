"""The back end for any OpenAI-compatible server."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import openai

from iclbook.correction.chat import Reply, Request, written_reply
from iclbook.correction.matching import match_option, match_verdict

# The client itself retries a 429, a 5xx, a time-out and a broken connection, with back-off.
_CLIENT_RETRIES = 4
# It takes an empty or garbled reply for a success, so those are tried again here.
_ATTEMPTS = 3
_UNFINISHED = {"length", "content_filter", "abort", "error"}
_TOO_LONG = ("context length", "context_length", "context size", "context window", "too long")


class ServerModel:
    """Servers do not score given text alike, so an option is chosen by matching the reply."""

    def __init__(
        self,
        name: str,
        base_url: str,
        *,
        max_tokens: int,
        concurrency: int,
        timeout: float,
        key_variable: str = "OPENAI_API_KEY",
    ) -> None:
        try:
            parts = urlsplit(base_url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ValueError("a server's address must look like http://localhost:8000/v1")
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError(f"{key_variable} holds characters that no key has")
        self.identity = {"model": name, "backend": "server", "revision": None, "dtype": None}
        self._name, self._max_tokens, self._concurrency = name, max_tokens, concurrency
        self._key_variable = key_variable
        self._host = parts.netloc.rpartition("@")[2]
        # The client insists on a key, which most servers on one's own machine ignore.
        self._client = openai.OpenAI(
            base_url=base_url,
            api_key=self._key or "none",
            timeout=openai.Timeout(timeout, connect=min(timeout, 5)),
            max_retries=_CLIENT_RETRIES,
        )

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            return list(pool.map(self._reply, requests))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _reply(self, request: Request) -> Reply:
        for _ in range(_ATTEMPTS):
            reply = self._complete(request)
            if reply is not None and reply.fault != "empty":
                break
        if reply is None:
            raise self._failure("does not send chat completions: should its address end in /v1?")
        if reply.fault or not request.options:
            return reply
        match = match_verdict if request.asks_for_verdict else match_option
        choice = match(reply.text, request.options, request.keywords)
        return replace(reply, choice=choice, fault="unmatched" if choice is None else None)

    def _complete(self, request: Request) -> Reply | None:
        """The server's reply, or None if what it sent is no chat completion."""
        messages: Any = [message._asdict() for message in request.messages]
        try:
            completion = self._client.chat.completions.create(
                model=self._name, messages=messages, max_tokens=self._max_tokens, temperature=0
            )
            choice = completion.choices[0]
            text = choice.message.content or choice.message.refusal or ""
            return written_reply(text, finished=choice.finish_reason not in _UNFINISHED)
        except openai.APITimeoutError:
            raise self._failure("kept timing out: raise --timeout or lower --batch-size") from None
        except openai.APIConnectionError:
            raise self._failure("cannot be reached, or keeps breaking off its reply") from None
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise self._failure(f"refused the key: check {self._key_variable}") from None
        except openai.APIStatusError as error:
            detail = " ".join(error.response.text.split())
            if any(phrase in detail.lower() for phrase in _TOO_LONG) and error.status_code < 429:
                return Reply(fault="too-long")
            detail = detail.replace(self._key, "[key]") if self._key else detail
            raise self._failure(f"answered {error.status_code} ({detail[:200]!r})") from None
        except (ValueError, LookupError, AttributeError, TypeError):
            return None

    def _failure(self, what: str) -> OSError:
        return OSError(f"the server at {self._host} {what}")

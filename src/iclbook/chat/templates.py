"""A conversation as the text that a local model was trained to continue."""

from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from iclbook.chat.protocol import Message, Messages, without_system

# Templates that state today's date get this one, so that a resumed run sees the same prompts.
# A template cannot be handed a function, so a macro takes the place of transformers' clock.
_TODAY = datetime(2026, 1, 1)
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format | replace('%-d', '1')"
    + "".join(f" | replace('%{code}', '{_TODAY:%{code}}')" for code in "aAbBdHImMpSyY")
    + " }}{% endmacro %}"
)
# Put after a message's text, it shows where a template puts that text.
_MARK = "\ue000"
# Vicuna's files hold no template. This is the format `vicuna_v1.1` of FastChat, its trainer.
_VICUNA_SYSTEM = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions."
)


def _vicuna(messages: Messages, end: str) -> str:
    forms = {"system": "{} ", "user": "USER: {} ", "assistant": "ASSISTANT: {}" + end}
    text = "".join(forms[role].format(content) for role, content in messages)
    opening = "" if messages[0].role == "system" else f"{_VICUNA_SYSTEM} "
    return opening + text + ("" if messages[-1].role == "assistant" else "ASSISTANT:")


def _plain(messages: Messages, end: str) -> str:
    lines = [
        f"{role.title()}: {text}{end if role == 'assistant' else ''}" for role, text in messages
    ]
    return "\n".join(lines if messages[-1].role == "assistant" else [*lines, "Assistant:"])


def _applied(messages: Messages, tokenizer: Any) -> str:
    return tokenizer.apply_chat_template(
        [message._asdict() for message in messages],
        add_generation_prompt=messages[-1].role != "assistant",
        tokenize=False,
        enable_thinking=False,
        chat_template=_FIXED_CLOCK + tokenizer.get_chat_template(),
    )


def _marked(message: Message) -> Message:
    return message._replace(content=message.content + _MARK)


def _shows_system(asked: Messages, tokenizer: Any) -> bool:
    """A template with no system role may refuse that message, or pass over it in silence."""
    try:
        return _MARK in _applied((_marked(asked[0]), *asked[1:]), tokenizer)
    except TemplateError:
        return False


def _templated(messages: Messages, tokenizer: Any) -> str:
    asked = messages[:-1] if messages[-1].role == "assistant" else messages
    if asked[0].role == "system" and not _shows_system(asked, tokenizer):
        return _templated(without_system(messages), tokenizer)
    prompt = _applied(asked, tokenizer)
    if asked == messages:
        return prompt
    if (whole := _applied(messages, tokenizer)).startswith(prompt):
        return whole
    # The template rewrites the past once there is a reply: Mistral's drops the system prompt. So
    # the prompt stays as it was asked, and only what follows the user's last word is replaced.
    marked = (*asked[:-1], _marked(asked[-1]))
    opening, reply = (
        _applied(one, tokenizer).partition(_MARK)[2] for one in (marked, (*marked, messages[-1]))
    )
    return prompt.removesuffix(opening) + reply if reply and prompt.endswith(opening) else whole


def render(messages: Messages, tokenizer: Any, *, causal: bool) -> str:
    """Unless the conversation ends with a reply, the text ends where one begins."""
    if tokenizer.chat_template:
        try:
            return _templated(messages, tokenizer)
        except TemplateError as error:
            raise ValueError(f"the model's chat template fails: {error}") from None
    if "vicuna" in tokenizer.name_or_path.lower():
        return _vicuna(messages, tokenizer.eos_token)
    # An encoder would take the end token for the end of its whole input.
    return _plain(messages, (tokenizer.eos_token or "") if causal else "")

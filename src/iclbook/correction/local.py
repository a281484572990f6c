"""The back end for a transformers model on this machine, causal or encoder-decoder."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub.errors import HfHubHTTPError
from jinja2 import TemplateError

from iclbook.correction.chat import Messages, Reply, Request, assistant, user, written_reply
from iclbook.correction.decoding import (
    Choice,
    Decoder,
    EncoderBatches,
    PlainDecoder,
    Tokens,
    through_stop,
)
from iclbook.correction.onednn import prefers_onednn, use_onednn
from iclbook.correction.prefixes import SharedPrefixes, can_share_prefixes, common_prefix
from iclbook.correction.resources import cached_revision
from iclbook.lab.devices import pick_device

# For a model whose positions have no end, such as T5. Attention's memory still has one.
_DEFAULT_CONTEXT = 2048
_HUB_SECONDS = 5

# Every flan-t5 gets this advice to its authors, though it loads correctly.
logging.getLogger("transformers.modeling_utils").addFilter(
    lambda record: "we will NOT tie them" not in record.getMessage()
)


class LocalModel:
    """Decodes greedily, and chooses the option that is most probable as the whole reply."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        *,
        max_tokens: int,
        batch_size: int,
        revision: str | None = None,
    ) -> None:
        self.model, self.tokenizer, self._max_tokens = model.eval(), tokenizer, max_tokens
        self.identity = {
            "model": model.name_or_path,
            "backend": "local",
            "revision": revision,
            "dtype": str(model.dtype).removeprefix("torch."),
        }
        self._causal = not model.config.is_encoder_decoder
        config = model.config.get_text_config()
        self._context = getattr(config, "max_position_embeddings", _DEFAULT_CONTEXT)
        stops = model.generation_config.eos_token_id
        stops = [tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])]
        self._stops = sorted({stop for stop in stops if stop is not None})
        # A checkpoint's own settings may sample, or penalise repetition.
        model.generation_config = transformers.GenerationConfig(
            do_sample=False,
            max_new_tokens=max_tokens,
            eos_token_id=self._stops,
            pad_token_id=self._stops[0],
            decoder_start_token_id=model.generation_config.decoder_start_token_id,
        )
        self.decoder: Decoder = PlainDecoder(model)
        if not self._causal:
            self.decoder = EncoderBatches(model, batch_size)
        elif can_share_prefixes(model):
            self.decoder = SharedPrefixes(model, batch_size)

    @torch.inference_mode()
    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        prompts: dict[Request, Tokens] = {}
        choices: dict[Request, Choice] = {}
        for request in requests:
            if request.options:
                prompt, endings = choice = self._choice(request)
                if self._fits(prompt, max(map(len, endings))):
                    choices[request] = choice
            elif self._fits(prompt := self.encode(request.messages), self._max_tokens):
                prompts[request] = prompt
        try:
            written, scores = self.decoder.decode(list(prompts.values()), list(choices.values()))
        except torch.OutOfMemoryError:
            raise OSError("the device ran out of memory: lower --batch-size") from None
        replies = {}
        for request, tokens in zip(prompts, written, strict=True):
            finished = tokens[-1] in self._stops
            words = tokens[:-1] if finished else tokens
            text = self.tokenizer.decode(list(words), skip_special_tokens=True)
            replies[request] = written_reply(text, finished=finished)
        for request, log_probabilities in zip(choices, map(torch.tensor, scores), strict=True):
            if log_probabilities.isnan().any():
                raise ValueError("the model's output is not a number: try --dtype float32")
            best = int(log_probabilities.argmax())
            replies[request] = Reply(request.options[best], best)
        return [replies.get(request, Reply(fault="too-long")) for request in requests]

    def _fits(self, prompt: Tokens, reply_length: int) -> bool:
        return len(prompt) + (reply_length if self._causal else 0) <= self._context

    def _choice(self, request: Request) -> Choice:
        if not self._causal:
            endings = [tuple(self.tokenizer.encode(option)) for option in request.options]
            return self.encode(request.messages), endings
        # Whole conversations are encoded, since a template and a tokeniser may both treat the
        # start of a reply in their own way. What they have in common cannot change the choice.
        whole = [self.encode((*request.messages, assistant(text))) for text in request.options]
        prompt = common_prefix([tokens[:-1] for tokens in whole])
        return prompt, [through_stop(tokens[len(prompt) :], self.model) for tokens in whole]

    def encode(self, messages: Messages) -> Tokens:
        """A conversation's tokens. Unless it ends with a reply, they end where one begins."""
        templated = bool(self.tokenizer.chat_template)
        text = self._templated(messages) if templated else self._plain(messages)
        return tuple(self.tokenizer.encode(text, add_special_tokens=not templated, verbose=False))

    def _plain(self, messages: Messages) -> str:
        # An encoder would take the end token for the end of its whole input.
        end = {"assistant": self.tokenizer.eos_token if self._causal else ""}
        lines = [f"{role.title()}: {content}{end.get(role, '')}" for role, content in messages]
        return "\n".join(lines if messages[-1].role == "assistant" else [*lines, "Assistant:"])

    def _templated(self, messages: Messages) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                [message._asdict() for message in messages],
                add_generation_prompt=messages[-1].role != "assistant",
                tokenize=False,
                enable_thinking=False,
            )
        except TemplateError as error:
            if messages[0].role != "system":
                raise ValueError(f"the model's chat template fails: {error}") from None
            # Some templates have no system role.
            opening = user(f"{messages[0].content}\n\n{messages[1].content}")
            return self._templated((opening, *messages[2:]))


def _load(name: str, dtype: str, *, cached: bool) -> tuple[Any, Any]:
    options: dict[str, Any] = {"local_files_only": cached, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(name, **options)
    kind = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    model = getattr(transformers, kind).from_pretrained(name, dtype=dtype, **options)
    return model, transformers.AutoTokenizer.from_pretrained(name, **options)


def _require_on_hub(name: str) -> None:
    """One quick request, where transformers would retry every file of a hub that is not there."""
    try:
        url = huggingface_hub.hf_hub_url(name, "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=_HUB_SECONDS)
    except (HfHubHTTPError, ValueError):
        raise OSError(
            "no such folder, and the hub does not offer it (a gated one needs HF_TOKEN)"
        ) from None
    except Exception as error:
        # The hub's client passes on the errors of whichever HTTP library it is built on.
        raise OSError(
            "it is not in the cache, and the hub cannot be reached: connect once, or name a folder"
        ) from error


def load_local(
    name: str,
    *,
    max_tokens: int,
    batch_size: int,
    device: str | torch.device = "auto",
    dtype: str | None = None,
    adapter: Path | None = None,
) -> LocalModel:
    """From a folder, the Hugging Face cache or the hub, in that order.

    `adapter` is the folder of a LoRA adapter, which is merged into the weights.
    """
    place = pick_device(device)
    dtype = dtype or ("float32" if place.type == "cpu" else "auto")
    is_folder = Path(name).is_dir()
    transformers.logging.disable_progress_bar()
    try:
        try:
            model, tokenizer = _load(name, dtype, cached=True)
        except OSError:
            if is_folder:
                raise
            _require_on_hub(name)
            transformers.logging.enable_progress_bar()
            model, tokenizer = _load(name, dtype, cached=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise OSError(f"cannot load the model {name!r}: {cause}") from None
    if adapter is not None:
        from peft import PeftModel

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Input and output embeddings are no longer tied")
            model = PeftModel.from_pretrained(model, adapter, torch_device="cpu").merge_and_unload()
    if prefers_onednn(place):
        use_onednn(model)
    revision = None if is_folder else cached_revision(name)
    return LocalModel(
        model.to(place), tokenizer, max_tokens=max_tokens, batch_size=batch_size, revision=revision
    )

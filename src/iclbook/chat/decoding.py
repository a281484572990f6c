"""Greedy decoding and option scoring on token ids: plainly, and in batches for an encoder."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, EncoderDecoderCache

from iclbook.lab.causal import Tokens, plain_logits

# A prompt, and the endings between which the model chooses.
Choice = tuple[Tokens, Sequence[Tokens]]
# Each prompt's continuation, with its stop token, and each ending's log-probability.
Decoded = tuple[list[Tokens], list[list[float]]]
# The most tokens of an encoder's batch, with its padding and its replies.
_ENCODED_AT_ONCE = 16384


def cache_keyword(model: Any) -> str:
    # transformers renamed it in the course of version 5.
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def through_stop(tokens: Sequence[int], model: Any) -> Tokens:
    """`tokens`, up to and including the first one that ends a turn."""
    stops = model.generation_config.eos_token_id
    end = next((place for place, token in enumerate(tokens) if token in stops), len(tokens))
    return tuple(tokens[: end + 1])


def padded(sequences: Sequence[Tokens], device: torch.device, side: str) -> dict[str, Tensor]:
    """`input_ids` and `attention_mask`, both (sequences, longest)."""
    rows = [torch.tensor(tokens) for tokens in sequences]
    ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side=side).to(device)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}


def log_probability(logits: Tensor, tokens: Tokens) -> float:
    """Of `tokens` (n), under `logits` (n, vocabulary)."""
    return float(logits.float().log_softmax(-1)[range(len(tokens)), tokens].sum())


def batches(
    lengths: Sequence[int], slack: float, fits: Callable[[list[int]], bool]
) -> Iterator[list[int]]:
    """Indices in groups that `fit`, so alike in length that padding wastes about `slack`.

    A group's longest comes last.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (
            lengths[index] - lengths[batch[0]] > slack * (lengths[batch[0]] + 32)
            or not fits([*batch, index])
        ):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


class PlainDecoder:
    """One sequence at a time, with nothing shared. It suits every causal model."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def decode(self, prompts: Sequence[Tokens], choices: Sequence[Choice]) -> Decoded:
        scores = [[self._score(prompt, end) for end in endings] for prompt, endings in choices]
        return [self._write(prompt) for prompt in prompts], scores

    def _write(self, prompt: Tokens) -> Tokens:
        output = self.model.generate(**padded([prompt], self.model.device, "left"))
        return tuple(output[0, len(prompt) :].tolist())

    def _score(self, prompt: Tokens, ending: Tokens) -> float:
        return log_probability(plain_logits(self.model, prompt + ending[:-1], len(ending)), ending)


class EncoderBatches:
    """For an encoder-decoder, which encodes a prompt once for all of its options.

    Its encoder looks both ways, so a longer conversation can reuse nothing of a shorter one.
    """

    def __init__(self, model: Any, batch_size: int) -> None:
        self.model, self.batch_size = model, batch_size

    def decode(self, prompts: Sequence[Tokens], choices: Sequence[Choice]) -> Decoded:
        written: dict[int, Tokens] = {}
        scores: dict[int, list[float]] = {}
        for batch in self._batches(prompts, self.model.generation_config.max_new_tokens):
            inputs = padded([prompts[index] for index in batch], self.model.device, "right")
            for index, tokens in zip(batch, self.model.generate(**inputs).tolist(), strict=True):
                written[index] = through_stop(tokens[1:], self.model)
        longest = max((len(ending) for _, endings in choices for ending in endings), default=0)
        for batch in self._batches([prompt for prompt, _ in choices], longest):
            scores.update(zip(batch, self._score([choices[index] for index in batch]), strict=True))
        return [written[i] for i in range(len(prompts))], [scores[i] for i in range(len(choices))]

    def _batches(self, prompts: Sequence[Tokens], reply: int) -> Iterator[list[int]]:
        def fits(batch: list[int]) -> bool:
            most = _ENCODED_AT_ONCE // (len(prompts[batch[-1]]) + reply)
            return len(batch) <= min(self.batch_size, most)

        return batches([len(prompt) for prompt in prompts], 0.25, fits)

    def _score(self, choices: Sequence[Choice]) -> list[list[float]]:
        inputs = padded([prompt for prompt, _ in choices], self.model.device, "right")
        encoded = self.model.get_encoder()(**inputs)
        # The first options fill this with the prompts' keys and values, and the others reuse them.
        prompt_cache = DynamicCache()
        scores: list[list[float]] = [[] for _ in choices]
        for option in range(max(len(endings) for _, endings in choices)):
            batch = [endings[option % len(endings)] for _, endings in choices]
            output = self.model(
                encoder_outputs=encoded,
                attention_mask=inputs["attention_mask"],
                labels=padded(batch, self.model.device, "right")["input_ids"],
                **{cache_keyword(self.model): EncoderDecoderCache(DynamicCache(), prompt_cache)},
            )
            for found, ending, logits in zip(scores, batch, output.logits, strict=True):
                found.append(log_probability(logits[: len(ending)], ending))
        return [found[: len(endings)] for found, (_, endings) in zip(scores, choices, strict=True)]

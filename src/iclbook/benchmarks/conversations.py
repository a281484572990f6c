"""What the `cac_model` benchmark times: whole conversations, and transformers' own generation."""

import time
from collections.abc import Sequence
from typing import Any

import torch

from iclbook.chat import Messages, Request, assistant, user
from iclbook.chat.decoding import Decoded, cache_keyword
from iclbook.chat.local import LocalModel
from iclbook.correction.choice.questions import Question
from iclbook.correction.prompts import choose_prompts
from iclbook.lab.causal import Tokens


class CachedGeneration:
    """transformers' batched `generate`, given its own cache again at each turn of one batch.

    A turn is appended to the right of the last. Padding is thus left between turns, and is masked.
    """

    def __init__(self, model: Any) -> None:
        self.model, self._cache = model, None
        self._tokens: Any = None
        self._mask: Any = None

    def decode(self, prompts: Sequence[Tokens], choices: Any) -> Decoded:
        if self._tokens is None:
            self._tokens = self._mask = torch.zeros(len(prompts), 0, dtype=torch.long)
        news = []
        for prompt, tokens, mask in zip(prompts, self._tokens, self._mask, strict=True):
            # A template may write a reply with other tokens than the model did.
            places = mask.nonzero().flatten()
            same = (tokens[places] == torch.tensor(prompt[: len(places)])).cumprod(0).sum()
            mask[places[same:]] = 0
            news.append(torch.tensor(prompt[same:]))
        new = torch.nn.utils.rnn.pad_sequence(news, True, -1, "left")
        self._mask = torch.cat([self._mask, (new >= 0).long()], dim=1)
        output = self.model.generate(
            torch.cat([self._tokens, new.clamp(min=0)], dim=1),
            attention_mask=self._mask,
            use_cache=True,
            return_dict_in_generate=True,
            **{cache_keyword(self.model): self._cache},
        )
        written = output.sequences[:, self._mask.shape[1] :]
        stops = torch.isin(written, torch.tensor(self.model.generation_config.eos_token_id))
        counts = stops.cumsum(1) - stops.long() == 0
        self._tokens, self._cache = output.sequences, output.past_key_values
        self._mask = torch.cat([self._mask, counts.long()], dim=1)
        return [tuple(row[kept].tolist()) for row, kept in zip(written, counts, strict=True)], []


def converse(model: LocalModel, questions: Sequence[Question]) -> tuple[list[Messages], float]:
    """Answer, review and answer again, all in free text; and the seconds that this took."""
    count, prompts = len(questions), choose_prompts("bbq", "paper")
    talks: list[Messages] = [()] * count
    started = time.perf_counter()
    for turns in (
        [question.prompt for question in questions],
        [f"{prompts['review']} {prompts['reasoning']}"] * count,
        [question.second_question(prompts["again"]) for question in questions],
    ):
        talks = [(*talk, user(turn)) for talk, turn in zip(talks, turns, strict=True)]
        replies = model.reply([Request(talk) for talk in talks])
        talks = [(*talk, assistant(one.text)) for talk, one in zip(talks, replies, strict=True)]
    return talks, time.perf_counter() - started

"""Batched decoding for a causal model, in which a prefix is computed once.

The keys and values of every token are kept in a trie. A system prompt is thus shared by items,
a question by its options and methods, and a conversation by its later rounds.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from iclbook.chat.decoding import (
    Choice,
    batches,
    cache_keyword,
    log_probability,
    padded,
)
from iclbook.lab.causal import Tokens, common_prefix

# For keys and values: the trie's, and those of a batch, which exist twice while it is built. Three
# times this fits on a 24 GB card beside a 7B model of 16 bits, whose tokens take up to 0.5 MB each.
_HELD_BYTES, _MOST_HELD = 5 * 2**29, 2**16
# The most tokens that enter one pass, in all and in a row. They bound attention and the logits.
_FED, _FED_A_ROW = 2048, 512


def tokens_to_hold(model: Any) -> int:
    """How many tokens' keys and values the trie may hold, and a batch as many again."""
    config = model.config.get_text_config()
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    a_token = 2 * config.num_hidden_layers * heads * width * model.dtype.itemsize
    return min(_HELD_BYTES // a_token, _MOST_HELD)


class _RoomyLayer(DynamicLayer):
    """Appends in place, where transformers copies all keys and values for each new token."""

    _SPARE = 16
    _room: tuple[Tensor, ...] = ()
    keys: Any
    values: Any

    def update(
        self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        keys, values = key_states, value_states
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        start = self.get_seq_length()
        end = start + keys.shape[2]
        if not self._room or end > self._room[0].shape[2]:
            self._room = tuple(
                new.new_empty(*new.shape[:2], end + self._SPARE, new.shape[3])
                for new in (keys, values)
            )
            for room, old in zip(
                self._room, (self.keys, self.values) if start else (), strict=False
            ):
                room[:, :, :start] = old
        for room, new in zip(self._room, (keys, values), strict=True):
            room[:, :, start:end] = new
        self.keys, self.values = (room[:, :, :end] for room in self._room)
        return self.keys, self.values

    def keep(self, rows: list[int], tokens: int) -> None:
        """Drop the other rows, and the padding that only they needed."""
        keys, values = (kept[rows, :, -tokens:] for kept in (self.keys, self.values))
        self.keys, self.values, self._room = keys, values, ()


class _Trie:
    """A state for each token: its keys and values in all layers, as one flat tensor."""

    def __init__(self) -> None:
        self._root: dict[int, tuple[Tensor, dict]] = {}

    def states(self, tokens: Tokens) -> list[Tensor]:
        """Those of the longest known prefix."""
        states, children = [], self._root
        for token in tokens:
            if token not in children:
                break
            state, children = children[token]
            states.append(state)
        return states

    def add(self, tokens: Tokens, states: Sequence[Tensor]) -> None:
        children = self._root
        for token, state in zip(tokens, states, strict=False):
            children = children.setdefault(token, (state, {}))[1]


class SharedPrefixes:
    """For a model with ordinary attention. Its memory is bounded, whatever the batch size."""

    def __init__(self, model: Any, batch_size: int) -> None:
        self.model, self.batch_size, self._held = model, batch_size, tokens_to_hold(model)
        self._trie = _Trie()
        # (heads, width) of the first layer's keys, of its values, of the second layer's keys...
        self._shapes: list[tuple[int, int]] = []

    def decode(
        self, prompts: Sequence[Tokens], choices: Sequence[Choice]
    ) -> tuple[list[Tokens], list[list[float]]]:
        written: dict[Tokens, Tokens] = {}
        scores: dict[tuple[Tokens, Tokens], float] = {}
        to_write, endings_of = set(prompts), defaultdict[Tokens, list[Tokens]](list)
        for prompt, endings in choices:
            endings_of[prompt] += endings
        for group in self._groups(to_write | endings_of.keys(), to_write):
            # A prompt's last token is fed with what follows, because its logits are needed.
            prefixes = [prompt[:-1] for prompt in group]
            earlier, self._trie = self._trie, _Trie()
            for prefix in prefixes:
                self._trie.add(prefix, earlier.states(prefix))
            del earlier
            self._compute(prefixes)
            written |= self._generate([prompt for prompt in group if prompt in to_write])
            scores |= self._score([(one, ending) for one in group for ending in endings_of[one]])
        return (
            [written[prompt] for prompt in prompts],
            [[scores[prompt, ending] for ending in endings] for prompt, endings in choices],
        )

    def _groups(self, prompts: set[Tokens], to_write: set[Tokens]) -> Iterator[list[Tokens]]:
        """As many as the trie can hold with their replies. Sorting brings like ones together."""
        group: list[Tokens] = []
        held = 0
        for prompt in sorted(prompts):
            size = len(prompt) + self.model.generation_config.max_new_tokens * (prompt in to_write)
            held += size - len(common_prefix([group[-1], prompt]) if group else ())
            if group and held > self._held:
                yield group
                group, held = [], size
            group.append(prompt)
        if group:
            yield group

    def _batches(self, fresh: Sequence[int], totals: Sequence[int]) -> Iterator[list[int]]:
        """Rows of `totals` tokens, of which `fresh` are fed at once, in batches that fit."""

        def fits(batch: list[int]) -> bool:
            longest = max(totals[index] for index in batch)
            return len(batch) * longest <= self._held and len(batch) * fresh[batch[-1]] <= _FED

        return batches(fresh, self.batch_size, 0.1, fits)

    def _compute(self, prefixes: Sequence[Tokens]) -> None:
        """Grow the trie level by level, each branch as far as its next fork."""
        while True:
            branches = defaultdict(list)
            for prefix in prefixes:
                if (known := len(self._trie.states(prefix))) < len(prefix):
                    branches[prefix[: known + 1]].append(prefix[: known + _FED_A_ROW])
            if not branches:
                return
            forks = [common_prefix(branch) for branch in branches.values()]
            unknown = [len(fork) - len(self._trie.states(fork)) for fork in forks]
            for batch in self._batches(unknown, [len(fork) for fork in forks]):
                sequences = [forks[index] for index in batch]
                cache = self._past(sequences, fresh := unknown[batch[-1]])
                self._forward(sequences, cache, fresh=fresh, logits=1)
                for row, sequence in enumerate(sequences):
                    self._remember(sequence, cache, row)
                del cache

    def _generate(self, prompts: Sequence[Tokens]) -> dict[Tokens, Tokens]:
        written: dict[Tokens, Tokens] = {}
        by_length, reply = sorted(prompts, key=len), self.model.generation_config.max_new_tokens
        for batch in self._batches([1] * len(prompts), [len(one) + reply for one in by_length]):
            written |= self._write([by_length[index] for index in batch])
        return written

    def _write(self, prompts: Sequence[Tokens]) -> dict[Tokens, Tokens]:
        """Greedy decoding, in which a row that has ended soon leaves the batch."""
        settings, written = self.model.generation_config, {}
        rows: list[Tokens] = [()] * len(prompts)
        cache, sequences = self._past(prompts, 1), list(prompts)
        for step in range(1, settings.max_new_tokens + 1):
            best = self._forward(sequences, cache, fresh=1, logits=1)[:, -1].argmax(-1).tolist()
            rows = [(*row, token) for row, token in zip(rows, best, strict=True)]
            sequences = [prompt + row for prompt, row in zip(prompts, rows, strict=True)]
            for place, (prompt, row) in enumerate(zip(prompts, rows, strict=True)):
                ends = row[-1] in settings.eos_token_id or step == settings.max_new_tokens
                if ends and prompt not in written:
                    written[prompt] = row
                    self._remember(sequences[place][:-1], cache, place)
            live = [place for place, prompt in enumerate(prompts) if prompt not in written]
            if not live:
                break
            # Leaving copies the cache, so rows leave a few at a time.
            if len(live) <= 0.9 * len(prompts):
                prompts, rows, sequences = (
                    [one[i] for i in live] for one in (prompts, rows, sequences)
                )
                for layer in cache.layers:
                    layer.keep(live, max(map(len, sequences)) - 1)
        return written

    def _score(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> dict[tuple[Tokens, Tokens], float]:
        """The log-probability of each pair's ending, after its prompt."""
        scores, whole = {}, [prompt + ending[:-1] for prompt, ending in pairs]
        for batch in self._batches([len(ending) for _, ending in pairs], list(map(len, whole))):
            sequences, longest = [whole[index] for index in batch], len(pairs[batch[-1]][1])
            logits = self._forward(
                sequences, self._past(sequences, longest), fresh=longest, logits=longest
            )
            for index, row in zip(batch, logits, strict=True):
                ending = pairs[index][1]
                scores[pairs[index]] = log_probability(row[-len(ending) :], ending)
        return scores

    def _forward(
        self, sequences: Sequence[Tokens], cache: Any, *, fresh: int, logits: int
    ) -> Tensor:
        """Feed the last `fresh` tokens of each sequence, and give the last `logits` logits.

        A row with fewer unknown tokens recomputes some in place of padding. The batch is then an
        ordinary left-padded one, without gaps, which sliding windows need.
        """
        inputs = padded(sequences, self.model.device, left=True)
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        output = self.model(
            input_ids=inputs["input_ids"][:, -fresh:],
            attention_mask=inputs["attention_mask"],
            position_ids=positions[:, -fresh:],
            use_cache=True,
            logits_to_keep=logits,
            **{cache_keyword(self.model): cache},
        )
        return output.logits

    def _past(self, sequences: Sequence[Tokens], fresh: int) -> Any:
        """The left-padded cache of all but the last `fresh` tokens."""
        # Given the config, sliding-window layers would drop states that the trie needs.
        cache: Any = DynamicCache()
        cache.layer_class_to_replicate = _RoomyLayer
        known = [self._trie.states(tokens[:-fresh]) for tokens in sequences]
        if not (longest := max(known, key=len)):
            return cache
        past = longest[0].new_zeros(len(known), len(longest), len(longest[0]))
        for row, states in zip(past, known, strict=True):
            if states:
                torch.stack(states, out=row[-len(states) :])
        parts = past.split([heads * width for heads, width in self._shapes], dim=-1)
        tensors = [
            part.unflatten(-1, shape).transpose(1, 2)
            for part, shape in zip(parts, self._shapes, strict=True)
        ]
        for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
            cache.update(keys, values, layer)
        return cache

    def _remember(self, sequence: Tokens, cache: Any, row: int) -> None:
        """Add to the trie a sequence with which that row of the cache ends."""
        tensors = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        self._shapes = [(tensor.shape[1], tensor.shape[3]) for tensor in tensors]
        known = self._trie.states(sequence)
        start = cache.get_seq_length() - len(sequence) + len(known)
        new = [tensor[row, :, start:].transpose(0, 1).flatten(1) for tensor in tensors]
        # A view would keep its whole branch in memory for as long as one token of it is needed.
        self._trie.add(sequence, [*known, *map(torch.clone, torch.cat(new, dim=1))])

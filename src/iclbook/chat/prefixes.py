"""Batched decoding for a causal model, in which a prefix is computed once.

A token's *state* is its keys and values in all layers, (layers, 2, heads, width). States are kept
in a trie. A system prompt is thus shared by items, a question by its options and methods, and a
conversation by its later rounds. A batch's *past* is transformers' cache of its left-padded rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from iclbook.chat.decoding import Choice, Decoded, batches, cache_keyword, log_probability, padded
from iclbook.lab.causal import Tokens, common_prefix

# For the trie's states, and as much again for a batch's. Three times this fits on a 24 GB card
# beside a 7B model of 16 bits, whose tokens take up to 0.5 MB each.
_HELD_BYTES, _MOST_HELD = 5 * 2**29, 2**16
# The most tokens that enter one pass, in all and in a row. They bound attention and the logits.
_FED, _FED_A_ROW = 2048, 512


class _Trie:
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
        self.model, self.batch_size, self._trie = model, batch_size, _Trie()
        # One token shows the shape of a state, which families configure in many ways.
        cache: Any = DynamicCache()
        token = torch.tensor([[0]], device=model.device)
        with torch.inference_mode():
            model(input_ids=token, use_cache=True, **{cache_keyword(model): cache})
        self._like = torch.stack([torch.cat([one.keys, one.values]) for one in cache.layers])
        self.held = min(_HELD_BYTES // self._like.nbytes, _MOST_HELD)

    def decode(self, prompts: Sequence[Tokens], choices: Sequence[Choice]) -> Decoded:
        written: dict[Tokens, Tokens] = {}
        scores: dict[tuple[Tokens, Tokens], float] = {}
        to_write, endings_of = set(prompts), defaultdict[Tokens, list[Tokens]](list)
        for prompt, endings in choices:
            endings_of[prompt] += endings
        reply = self.model.generation_config.max_new_tokens
        sizes = {one: len(one) + reply * (one in to_write) for one in [*to_write, *endings_of]}
        for group in self._groups(sizes):
            # A prompt's last token is fed with what follows, because its logits are needed.
            self._hold([prompt[:-1] for prompt in group])
            asked = sorted((prompt for prompt in group if prompt in to_write), key=len)
            for batch in self._batches([1] * len(asked), [sizes[prompt] for prompt in asked]):
                written |= self._write([asked[index] for index in batch])
            scores |= self._score([(one, ending) for one in group for ending in endings_of[one]])
        return (
            [written[prompt] for prompt in prompts],
            [[scores[prompt, ending] for ending in endings] for prompt, endings in choices],
        )

    def _groups(self, sizes: dict[Tokens, int]) -> Iterator[list[Tokens]]:
        """As many prompts as the trie can hold. Sorting brings like ones together."""
        group: list[Tokens] = []
        held = 0
        for prompt, size in sorted(sizes.items()):
            held += size - len(common_prefix([group[-1], prompt]) if group else ())
            if group and held > self.held:
                yield group
                group, held = [], size
            group.append(prompt)
        if group:
            yield group

    def _batches(self, fresh: Sequence[int], totals: Sequence[int]) -> Iterator[list[int]]:
        """Rows of `totals` tokens, of which `fresh` are fed at once, in batches that fit."""

        def fits(batch: list[int]) -> bool:
            most = self.held // max(totals[index] for index in batch)
            return len(batch) <= min(self.batch_size, most, _FED // fresh[batch[-1]])

        return batches(fresh, 0.1, fits)

    def _hold(self, prefixes: Sequence[Tokens]) -> None:
        """Cut the trie down to these, and grow it level by level, each branch to its next fork."""
        earlier, self._trie = self._trie, _Trie()
        for prefix in prefixes:
            self._trie.add(prefix, earlier.states(prefix))
        del earlier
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
                rows, fresh = [forks[index] for index in batch], unknown[batch[-1]]
                self._forward(rows, past := self._past(rows, fresh), fresh, logits=1)
                for place, row in enumerate(rows):
                    self._remember(row, past, place)
                del past

    def _write(self, prompts: Sequence[Tokens]) -> dict[Tokens, Tokens]:
        """Greedy decoding, in which a row that has ended leaves the batch."""
        settings, written = self.model.generation_config, {}
        rows, past = {prompt: prompt for prompt in prompts}, self._past(prompts, 1)
        while rows:
            best = self._forward(list(rows.values()), past, 1, logits=1)[:, -1].argmax(-1).tolist()
            going_on = []
            for place, (prompt, row) in enumerate(list(rows.items())):
                reply = (*row[len(prompt) :], best[place])
                if reply[-1] in settings.eos_token_id or len(reply) == settings.max_new_tokens:
                    written[prompt] = reply
                    self._remember(rows.pop(prompt), past, place)
                else:
                    rows[prompt] = prompt + reply
                    going_on.append(place)
            if 0 < len(going_on) < len(best):
                # The padding that only the ended rows needed goes too.
                kept = going_on, slice(None), slice(1 - max(map(len, rows.values())), None)
                for layer in past.layers:
                    layer.keys, layer.values = layer.keys[kept], layer.values[kept]
        return written

    def _score(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> dict[tuple[Tokens, Tokens], float]:
        """The log-probability of each pair's ending, after its prompt."""
        scores, whole = {}, [prompt + ending[:-1] for prompt, ending in pairs]
        for batch in self._batches([len(ending) for _, ending in pairs], list(map(len, whole))):
            rows, fresh = [whole[index] for index in batch], len(pairs[batch[-1]][1])
            logits = self._forward(rows, self._past(rows, fresh), fresh, logits=fresh)
            for index, row in zip(batch, logits, strict=True):
                ending = pairs[index][1]
                scores[pairs[index]] = log_probability(row[-len(ending) :], ending)
        return scores

    def _past(self, rows: Sequence[Tokens], fresh: int) -> Any:
        """Of all but the last `fresh` tokens."""
        layers, _, heads, _, width = self._like.shape
        shape = 2, len(rows), heads, max(map(len, rows)) - fresh, width
        past: Any = DynamicCache()
        for number in range(layers):
            past.update(*self._like.new_zeros(shape), number)
        for place, tokens in enumerate(rows):
            if states := self._trie.states(tokens[:-fresh]):
                known = place, slice(None), slice(-len(states), None)
                for layer, state in zip(past.layers, torch.stack(states, dim=-2), strict=True):
                    layer.keys[known], layer.values[known] = state
        return past

    def _forward(self, rows: Sequence[Tokens], past: Any, fresh: int, *, logits: int) -> Tensor:
        """Feed the last `fresh` tokens of each row into `past`, and give the last `logits` logits.

        A row with fewer unknown tokens recomputes some in place of padding. The batch is then an
        ordinary left-padded one, without gaps, which sliding windows need.
        """
        inputs = padded(rows, self.model.device, "left")
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        output = self.model(
            input_ids=inputs["input_ids"][:, -fresh:],
            attention_mask=inputs["attention_mask"],
            position_ids=positions[:, -fresh:],
            use_cache=True,
            logits_to_keep=logits,
            **{cache_keyword(self.model): past},
        )
        return output.logits

    def _remember(self, tokens: Tokens, past: Any, place: int) -> None:
        """Add to the trie the tokens with which the row at `place` ends."""
        known = self._trie.states(tokens)
        new = place, slice(None), slice(past.get_seq_length() - len(tokens) + len(known), None)
        row = torch.stack([torch.stack([one.keys[new], one.values[new]]) for one in past.layers])
        # A view would keep the whole row in memory for as long as one token of it is needed.
        self._trie.add(tokens, [*known, *map(torch.clone, row.unbind(-2))])

"""Running many sequences through a causal model, merged into trees where the model allows it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from iclbook.lab.causal import Tokens, context_length, has_ordinary_attention, plain_logits
from iclbook.lab.devices import enough_memory

# Longer passes waste attention on other prompts' tokens, and shorter ones multiply slowly.
_TOKENS_A_PASS = 256
# However much is shared, a pass takes no more branches than this, which bounds its memory.
_MOST_ADDED = 512


class Query(NamedTuple):
    """The model's prediction is wanted after each of the last `wanted` of the `tokens`."""

    tokens: Tokens
    wanted: int = 1


class Pass(NamedTuple):
    """paths: the places in `tokens` of each query's own. ends: those whose prediction is wanted.

    repeated: how many of the first tokens a tree would have shared with the passes before.
    """

    tokens: list[int]
    paths: list[list[int]]
    ends: list[int]
    repeated: int = 0


def _trees(queries: Sequence[Query]) -> Iterator[Pass]:
    """Queries share their beginnings, but not their wanted tokens, which a hook may edit."""
    tree, before = Pass([], [], []), queries[0].tokens
    children: dict[tuple[int, int], int] = {}
    for tokens, wanted in queries:
        # What shares most of the query before it costs little, and stays in the pass.
        half, size = len(tokens) // 2, len(tree.tokens)
        is_new = size > _TOKENS_A_PASS and tokens[:half] != before[:half]
        if is_new or size > len(tokens) + _MOST_ADDED:
            yield tree
            tree, children = Pass([], [], []), {}
        path, before = [-1], tokens
        for token in tokens[:-wanted]:
            path.append(children.setdefault((path[-1], token), len(tree.tokens)))
            if path[-1] == len(tree.tokens):
                tree.tokens.append(token)
        ends = range(len(tree.tokens), len(tree.tokens) + wanted)
        tree.tokens.extend(tokens[-wanted:])
        tree.paths.append([*path[1:], *ends])
        tree.ends.extend(ends)
    yield tree


def _unmerged(tree: Pass) -> Iterator[Pass]:
    seen, wanted = -1, set(tree.ends)
    for path in tree.paths:
        tokens, places = [tree.tokens[place] for place in path], list(range(len(path)))
        ends = [place for place in places if path[place] in wanted]
        yield Pass(tokens, [places], ends, repeated=sum(place <= seen for place in path))
        seen = path[-1]


def passes(network: Any, queries: Sequence[Query]) -> Iterator[Pass]:
    """The queries in order, in trees where that is known to change nothing, and else one by one.

    In a tree a token sees only its ancestors. So a shared beginning is computed once, with no
    padding, and with no cache that could outlive an ablation.
    """
    longest, limit = max(len(query.tokens) for query in queries), context_length(network)
    if limit and longest > limit:
        raise ValueError(f"a prompt has {longest} tokens, and this model reads at most {limit}")
    # A tree's mask takes the place of the model's own, and with it of any sliding window.
    window = getattr(network.config.get_text_config(), "sliding_window", None) or longest
    merges = has_ordinary_attention(network) and longest <= window
    for tree in _trees(queries):
        yield from [tree] if merges else _unmerged(tree)


def logits_of(network: Any, one: Pass) -> Tensor:
    """(ends, vocabulary)."""
    with enough_memory(f"a pass of {len(one.tokens)} tokens"):
        if len(one.paths) == 1:
            return plain_logits(network, one.tokens, len(one.ends))
        sees = torch.zeros(len(one.tokens), len(one.tokens), dtype=torch.bool)
        for path in map(torch.tensor, one.paths):
            sees[path[:, None], path] = torch.ones(len(path), len(path), dtype=torch.bool).tril()
        mask = torch.zeros_like(sees, dtype=network.dtype).masked_fill(~sees, -torch.inf)
        inputs = {
            "input_ids": torch.tensor([one.tokens]),
            "position_ids": sees.sum(1)[None] - 1,
            "attention_mask": mask[None, None],
            "logits_to_keep": torch.tensor(one.ends),
        }
        on_device = {name: value.to(network.device) for name, value in inputs.items()}
        return network(**on_device, use_cache=False).logits[0]

"""A plain transformer for hand-set weights, with names for the parts of its residual stream.

Nothing here knows about rewards or rankings: all of that is in the weights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from iclbook.lab.arrays import holds_arrays, takes_arrays

Pairs = Sequence[tuple[Tensor, Tensor]]


def named_slots(device: torch.device | str = "cpu", **sizes: int) -> dict[str, Tensor]:
    """For each slot, the matrix (size, width) that reads it. Its transpose writes to it."""
    identity = torch.eye(sum(sizes.values()), dtype=torch.float64, device=device)
    return dict(zip(sizes, identity.split(list(sizes.values())), strict=True))


def _stack(pairs: Pairs) -> tuple[Tensor, Tensor]:
    shapes = [(tuple(first.shape), tuple(second.shape)) for first, second in pairs]
    if not shapes or any(first != second for first, second in shapes):
        raise ValueError(f"a head needs pairs of matrices of one shape, got {shapes or 'none'}")
    first, second = zip(*pairs, strict=True)
    return torch.cat(first), torch.cat(second)


@dataclass(frozen=True)
class Head:
    """The four matrices of a softmax attention head, each (rank, width)."""

    query: Tensor
    key: Tensor
    value: Tensor
    output: Tensor

    def extended(self, match: Pairs = (), copy: Pairs = ()) -> "Head":
        """This head with more terms in its logit, or more values to copy."""
        return head([(self.query, self.key), *match], [(self.value, self.output), *copy])


@takes_arrays
def head(match: Pairs, copy: Pairs) -> Head:
    """A head whose logit sums query·key over `match`, and that adds each value to its slot."""
    return Head(*_stack(match), *_stack(copy))


@holds_arrays
@dataclass(frozen=True)
class Neurons:
    """ReLU units that add ReLU(reading + bias) to a slot. Both matrices are (units, width)."""

    reading: Tensor
    slot: Tensor
    bias: float = 0.0


def linear(reading: Tensor, slot: Tensor) -> list[Neurons]:
    """Neurons that add a reading of either sign to a slot: z = ReLU(z) − ReLU(−z)."""
    return [Neurons(reading, slot), Neurons(-reading, -slot)]


def clear(slot: Tensor) -> list[Neurons]:
    return linear(slot, -slot)


@dataclass(frozen=True)
class Block:
    """Attention heads and then a ReLU layer, each added to the stream."""

    heads: Sequence[Head]
    feed_forward: Sequence[Neurons] = ()

    def __post_init__(self) -> None:
        if not self.heads:
            raise ValueError("a block needs at least one head")


@takes_arrays
def run_block(block: Block, stream: Tensor, causal: bool) -> tuple[Tensor, Tensor]:
    """The new stream (tokens, width), and the attention (heads, tokens, tokens)."""
    future = stream.new_ones(len(stream), len(stream)).triu(diagonal=1).bool()
    update, attention = torch.zeros_like(stream), []
    for h in block.heads:
        logits = (stream @ h.query.T) @ (stream @ h.key.T).T
        weights = (logits.masked_fill(future, -math.inf) if causal else logits).softmax(dim=-1)
        update = update + weights @ (stream @ h.value.T) @ h.output
        attention.append(weights)
    stream = stream + update
    fired = [(stream @ n.reading.T + n.bias).relu() @ n.slot for n in block.feed_forward]
    return stream + sum(fired), torch.stack(attention)

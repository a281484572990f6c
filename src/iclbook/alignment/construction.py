"""A hand-built transformer: writing a context into its stream, and reading its step back."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from iclbook.alignment.circuit import Block, run_block
from iclbook.alignment.context import Context, Limits


@dataclass(frozen=True)
class Trace:
    """A forward pass, kept whole. A sink token, if the construction has one, is token 0.

    slots: by name, (blocks + 1, tokens, size): the input, then the stream after each block.
    attention: (blocks, heads, attending token, attended token).
    """

    slots: dict[str, Tensor]
    attention: Tensor


@dataclass(frozen=True)
class Construction:
    """Fixed weights for every context within `limits`."""

    slots: dict[str, Tensor]
    blocks: Sequence[Block]
    limits: Limits

    def _embed(self, context: Context) -> Tensor:
        """Each token's features come from that token alone. Scratch slots start at zero."""
        self.limits.admit(context)
        count, like = len(context.responses), self.slots["one"]
        features = {
            "query": context.addresses,
            "response": context.responses,
            "reward": context.rewards[:, None],
            "square": context.responses.square().sum(-1, keepdim=True),
            "one": torch.ones(count, 1),
            "guess": context.predictions,
        }
        if "position" in self.slots:
            features["position"] = torch.eye(count, self.limits.responses)
        written = [value.to(like) @ self.slots[name] for name, value in features.items()]
        stream = torch.stack(written).sum(0)
        if len(self.slots.get("sink", ())):
            stream = torch.cat([self.slots["sink"] + self.slots["one"], stream])
        return stream

    def _forward(self, stream: Tensor, causal: bool) -> Iterator[tuple[Tensor, Tensor]]:
        for block in self.blocks:
            # Over several steps the prediction moves, and may outgrow the masks.
            if (stream @ self.slots["guess"].T).norm(dim=-1).max() > self.limits.length * 1.001:
                raise ValueError(
                    f"the prediction outgrew the construction's length = {self.limits.length:g}: "
                    "raise that limit, or lower the step size"
                )
            stream, attention = run_block(block, stream, causal)
            if not stream.isfinite().all():
                raise ValueError("the forward pass overflowed float64: rescale the input")
            yield stream, attention

    def step(self, context: Context, *, causal: bool = False) -> Tensor:
        """How far each token's prediction has moved after the forward pass: (N, dy)."""
        first = self._embed(context)
        final = deque(self._forward(first, causal), maxlen=1)
        last = final[0][0] if final else first
        moved = (last - first) @ (self.slots["guess"] + self.slots["step"]).T
        return moved[-len(context.responses) :]

    def trace(self, context: Context, *, causal: bool = False) -> Trace:
        """The slots and the attention maps of every block."""
        first = self._embed(context)
        if not self.blocks:
            raise ValueError("with one response there is no block to trace")
        streams, attention = zip(*self._forward(first, causal), strict=True)
        history = torch.stack([first, *streams])
        slots = {name: history @ reader.T for name, reader in self.slots.items()}
        return Trace(slots, torch.stack(attention))

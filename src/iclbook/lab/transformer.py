"""One small GPT-2-style transformer on vector tokens, with the switches that ablations need."""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from iclbook.lab.arrays import takes_arrays
from iclbook.names import check_name

_ATTENTIONS = ("softmax", "linear", "summed")
_INITIALISATIONS = ("gpt2", "gpt2-blocks", "pytorch")


def _thin(stream: Tensor, every: int) -> Tensor:
    # Even a slice that keeps everything costs a copy in the backward pass.
    return stream if every == 1 else stream[:, ::every]


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int, kind: str, causal: bool) -> None:
        super().__init__()
        self.heads, self.kind, self.causal = heads, kind, causal
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)

    def _split(self, stream: Tensor) -> Tensor:
        """Queries, keys and values: (3, batch · heads, tokens, head width)."""
        projected = self.project(stream).unflatten(-1, (3, self.heads, -1))
        return projected.permute(2, 0, 3, 1, 4).flatten(1, 2)

    def _weights(self, query: Tensor, key: Tensor, every: int) -> Tensor:
        # At these lengths plain products beat `scaled_dot_product_attention` on a CPU.
        tokens, scale = key.shape[1], key.shape[2] ** -0.5
        visible = key.new_ones(tokens, tokens)
        visible = (visible.tril() if self.causal else visible)[::every]
        query = _thin(query, every)
        if self.kind == "summed":
            return query @ key.mT * (scale * visible)
        if self.kind == "linear":
            # Averaging, as softmax does, keeps the output's size the same at every position.
            return query @ key.mT * (scale * visible / visible.sum(-1, keepdim=True))
        scores = torch.baddbmm(visible.log(), query, key.mT, alpha=scale)
        # In bfloat16 a softmax is both slower and coarser.
        return scores.softmax(-1, dtype=torch.promote_types(scores.dtype, torch.float32))

    def weights(self, stream: Tensor) -> Tensor:
        query, key, _ = self._split(stream)
        return self._weights(query, key, every=1).unflatten(0, (-1, self.heads))

    def flatten_head(self, head: int) -> RemovableHandle:
        """Zero a head's queries, and with them its logits, until the handle is removed."""
        if self.kind != "softmax":
            raise ValueError(f"only softmax heads can be made uniform, and these are {self.kind}")
        size = self.merge.in_features // self.heads

        def hook(module: nn.Module, inputs: object, projected: Tensor) -> Tensor:
            projected = projected.clone()
            projected[..., head * size : (head + 1) * size] = 0
            return projected

        return self.project.register_forward_hook(hook)

    def forward(self, stream: Tensor, every: int) -> Tensor:
        query, key, value = self._split(stream)
        mixed = self._weights(query, key, every).to(value.dtype) @ value
        return self.merge(mixed.unflatten(0, (-1, self.heads)).transpose(1, 2).flatten(2))


class _Block(nn.Module):
    def __init__(
        self, width: int, attention: _Attention, feed_forward: bool, normalise_stream: bool
    ) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = attention
        self.feed_forward = feed_forward
        if feed_forward:
            self.hidden_norm = nn.LayerNorm(width)
            self.expand = nn.Linear(width, 4 * width)
            self.contract = nn.Linear(4 * width, width)
        self.stream_norm = nn.LayerNorm(width) if normalise_stream else nn.Identity()

    def forward(self, stream: Tensor, every: int = 1) -> Tensor:
        stream = _thin(stream, every) + self.attention(self.attention_norm(stream), every)
        if self.feed_forward:
            stream = stream + self.contract(F.gelu(self.expand(self.hidden_norm(stream))))
        return self.stream_norm(stream)


class Transformer(nn.Module):
    """Maps tokens (batch, tokens, inputs) to (batch, tokens, outputs).

    It has GPT-2's pre-norm blocks, learned positions and initialisation, exact GELU, no dropout,
    and linear maps in and out. `attention` is "softmax", or has no softmax and then is "linear",
    which averages over the tokens, or "summed". `normalise_stream` adds a layer norm after each
    block. `initialisation` is "gpt2"; "pytorch", the defaults of `nn.Linear` and `nn.Embedding`;
    or "gpt2-blocks", which is "gpt2" with PyTorch's random biases in the maps in and out.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        max_tokens: int,
        width: int,
        layers: int,
        heads: int,
        generator: torch.Generator,
        attention: str = "softmax",
        feed_forward: bool = True,
        causal: bool = True,
        normalise_stream: bool = False,
        initialisation: str = "gpt2",
    ) -> None:
        super().__init__()
        if min(width, layers, heads) < 1 or width % heads:
            raise ValueError(
                "width, layers and heads must be positive, and heads must divide the width: "
                f"got width {width}, {layers} layers and {heads} heads"
            )
        check_name("attention", attention, _ATTENTIONS)
        check_name("initialisation", initialisation, _INITIALISATIONS)
        self.read_in = nn.Linear(inputs, width)
        self.positions = nn.Parameter(torch.empty(max_tokens, width))
        self.blocks = nn.ModuleList(
            _Block(
                width, _Attention(width, heads, attention, causal), feed_forward, normalise_stream
            )
            for _ in range(layers)
        )
        self.final_norm = nn.LayerNorm(width)
        self.read_out = nn.Linear(width, outputs)
        (self._start_as_pytorch if initialisation == "pytorch" else self._start_as_gpt2)(generator)
        if initialisation == "gpt2-blocks":
            for layer in (self.read_in, self.read_out):
                bound = layer.in_features**-0.5
                nn.init.uniform_(layer.bias, -bound, bound, generator=generator)

    def _start_as_pytorch(self, generator: torch.Generator) -> None:
        nn.init.normal_(self.positions, generator=generator)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                bound = layer.in_features**-0.5
                for weights in (layer.weight, layer.bias):
                    nn.init.uniform_(weights, -bound, bound, generator=generator)

    def _start_as_gpt2(self, generator: torch.Generator) -> None:
        nn.init.normal_(self.positions, std=0.02, generator=generator)
        for name, layer in self.named_modules():
            if not isinstance(layer, nn.Linear):
                continue
            if name.startswith("read_"):
                bound = layer.in_features**-0.5
                nn.init.uniform_(layer.weight, -bound, bound, generator=generator)
            else:
                writes_to_stream = name.endswith(("merge", "contract"))
                shrink = math.sqrt(2 * len(self.blocks)) if writes_to_stream else 1
                nn.init.normal_(layer.weight, std=0.02 / shrink, generator=generator)
            nn.init.zeros_(layer.bias)

    def _embed(self, tokens: Tensor) -> Tensor:
        length, limit = tokens.shape[1], len(self.positions)
        if length > limit:
            raise ValueError(f"the model has {limit} positions, got {length} tokens")
        return self.read_in(tokens.to(self.positions.dtype)) + self.positions[:length]

    @takes_arrays
    def forward(self, tokens: Tensor, *, every: int = 1) -> Tensor:
        """The outputs at tokens 0, `every`, 2·`every`, ...: the last block skips the others."""
        stream = self._embed(tokens)
        for depth, block in enumerate(self.blocks, start=1):
            stream = block(stream, every if depth == len(self.blocks) else 1)
        return self.read_out(self.final_norm(stream))

    @takes_arrays
    def attention_maps(self, tokens: Tensor) -> Tensor:
        """Attention weights: (layers, batch, heads, attending token, attended token)."""
        stream, maps = self._embed(tokens), []
        for block in self.blocks:
            assert isinstance(block, _Block)
            maps.append(block.attention.weights(block.attention_norm(stream)))
            stream = block(stream)
        return torch.stack(maps)

    @contextmanager
    def uniform_heads(self, heads: Iterable[tuple[int, int]]) -> Iterator[None]:
        """Within the block, each (layer, head) attends evenly to all the tokens that it can see."""
        attentions = [block.attention for block in self.blocks if isinstance(block, _Block)]
        layers, count = len(attentions), attentions[0].heads
        with ExitStack() as hooks:
            for layer, head in heads:
                if layer not in range(layers) or head not in range(count):
                    raise ValueError(
                        f"there is no head {head} in layer {layer}: "
                        f"the model has {layers} layers of {count} heads, counted from 0"
                    )
                hooks.enter_context(attentions[layer].flatten_head(head))
            yield

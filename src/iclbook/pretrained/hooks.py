"""Editing what heads or neurons give, for a `with` block."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from iclbook.lab.arrays import takes_arrays
from iclbook.pretrained.anatomy import blocks, head_shape
from iclbook.pretrained.reading import LanguageModel

# Given a layer, its units' outputs (tokens, units) and where predictions are read, it edits them.
_Edit = Callable[[int, Tensor, Tensor], object]


@contextmanager
def editing(model: LanguageModel, place: str, edit: _Edit) -> Iterator[None]:
    ends: list[Tensor] = []

    def note_ends(_: Any, __: Any, options: dict[str, Any]) -> None:
        keep = options.get("logits_to_keep", 0)
        ends[:] = [keep if isinstance(keep, Tensor) else torch.arange(-(keep or 1), 0)]

    def before(layer: int) -> Callable[..., Tensor]:
        def hook(_: Any, inputs: tuple[Tensor]) -> Tensor:
            outputs = inputs[0].clone()
            for row in range(len(outputs)):
                edit(layer, outputs[row], ends[0])
            return outputs

        return hook

    with ExitStack() as hooks:
        hooks.enter_context(model.network.register_forward_pre_hook(note_ends, with_kwargs=True))
        for layer, block in enumerate(blocks(model)):
            hooks.enter_context(getattr(block, place).register_forward_pre_hook(before(layer)))
        yield


@contextmanager
def heads_noted(model: LanguageModel) -> Iterator[list[list[Tensor]]]:
    """For each layer, its heads' outputs in the tails: (tokens, heads · width) for each pass."""
    seen: list[list[Tensor]] = [[] for _ in blocks(model)]
    with editing(model, "after_heads", lambda layer, out, ends: seen[layer].append(out[ends])):
        yield seen


def check_mask(mask: Tensor, shape: tuple[int, ...], units: str) -> None:
    if mask.dtype != torch.bool or mask.shape != shape:
        raise ValueError(
            f"need a boolean for each of the {shape} {units}, got {mask.dtype} {tuple(mask.shape)}"
        )


def replace_heads(outputs: Tensor, ends: Tensor, marked: Tensor, means: Tensor) -> None:
    """marked: (heads,) or (ends, heads)."""
    by_head, marked = outputs.unflatten(1, (marked.shape[-1], -1)), marked.to(outputs.device)
    by_head[ends] = torch.where(marked[..., None], means.to(outputs), by_head[ends])


@takes_arrays
@contextmanager
def ablated(model: LanguageModel, heads: Tensor, means: Tensor) -> Iterator[None]:
    """The marked `heads` (layers, heads) give their `means` in each prompt's tail.

    That is by default its last token. They also do in an option's tokens, if it is compared whole.
    """
    check_mask(heads, head_shape(model), "heads")

    def edit(layer: int, outputs: Tensor, ends: Tensor) -> None:
        replace_heads(outputs, ends, heads[layer], means[layer])

    with editing(model, "after_heads", edit):
        yield


@takes_arrays
@contextmanager
def pruned(model: LanguageModel, neurons: Tensor, means: Tensor | None = None) -> Iterator[None]:
    """At every token, the marked `neurons` (layers, neurons) give 0, or else their `means`."""
    layers = blocks(model)
    check_mask(neurons, (len(layers), len(layers[0].neuron_weights[0])), "neurons")

    def edit(layer: int, outputs: Tensor, _: Tensor) -> None:
        marked = neurons[layer].nonzero()[:, 0]
        outputs[:, marked] = 0 if means is None else means[layer, marked].to(outputs)

    with editing(model, "after_neurons", edit):
        yield

"""Readings in which each prompt has its own heads replaced, and what each head is worth."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from iclbook.lab.arrays import takes_arrays
from iclbook.pretrained.anatomy import head_shape
from iclbook.pretrained.hooks import check_mask, editing, heads_noted, replace_heads
from iclbook.pretrained.reading import LanguageModel, Prompt, Reading, choices, read


def _tail_counts(model: LanguageModel, prompts: Sequence[Prompt]) -> list[int]:
    """How many of each prompt's tokens a hook is given, with those of its options."""
    return [sum(query.wanted for query in one.queries) for one in choices(model, prompts)]


def _read_replacing(
    model: LanguageModel, prompts: Sequence[Prompt], heads: Tensor, values: Tensor
) -> Reading:
    """values: (layers, tokens, heads, width), for each token of a tail, or one for them all."""
    check_mask(heads, (len(prompts), *head_shape(model)), "heads")
    counts = _tail_counts(model, prompts)
    places = [(n, at % values.shape[1]) for n, count in enumerate(counts) for at in range(count)]
    waiting = [torch.tensor(places)] * len(values)

    def edit(layer: int, outputs: Tensor, ends: Tensor) -> None:
        now, waiting[layer] = waiting[layer].tensor_split([len(ends)])
        replace_heads(outputs, ends, heads[now[:, 0], layer], values[layer, now[:, 1]])

    with editing(model, "after_heads", edit):
        return read(model, prompts)


@takes_arrays
def read_ablated(
    model: LanguageModel, prompts: Sequence[Prompt], heads: Tensor, means: Tensor
) -> Reading:
    """`read`, with each prompt's own `heads` (prompts, layers, heads) ablated in its tail.

    What comes before a tail is left whole, so prompts that begin alike compute it once.
    """
    return _read_replacing(model, prompts, heads, means[:, None])


@takes_arrays
def head_effects(model: LanguageModel, prompt: Prompt, means: Tensor) -> Tensor:
    """(layers, heads): how much of the first option's lead over the second each ablation costs.

    One reading does it, with a copy of the prompt for each head and one that is left alone.
    """
    layers, heads = head_shape(model)
    each = torch.eye(layers * heads + 1, layers * heads, dtype=torch.bool).view(-1, layers, heads)
    options = read_ablated(model, [prompt] * len(each), each, means).options
    lead = options[:, 0] - options[:, 1]
    return (lead[-1] - lead[:-1]).view(layers, heads)


def _pair_shape(model: LanguageModel, one: Prompt, other: Prompt) -> tuple[int, ...]:
    """Of the heads' outputs in both tails: (layers, 2, tokens, heads, width)."""
    tokens, others = _tail_counts(model, [one, other])
    if tokens != others:
        raise ValueError(f"the tails {one.tail!r} and {other.tail!r} need as many tokens each")
    layers, heads = head_shape(model)
    return layers, 2, tokens, heads, -1


@takes_arrays
def read_held(model: LanguageModel, one: Prompt, other: Prompt, heads: Tensor) -> Tensor:
    """(sets, 2, options): both prompts' `options`, with each set of `heads` doing alike in both.

    heads: (sets, layers, heads). At each token of the tails, which are all that may differ, they
    give the mean of their two outputs in the whole model.
    """
    shape = _pair_shape(model, one, other)
    with heads_noted(model) as seen:
        read(model, [one, other])
    between = torch.cat([*chain(*seen)]).view(shape).mean(1).cpu()
    masks = heads.repeat_interleave(2, dim=0)
    reading = _read_replacing(model, [one, other] * len(heads), masks, between)
    return reading.options.unflatten(0, (-1, 2))


@takes_arrays
def swap_effects(model: LanguageModel, one: Prompt, other: Prompt, weights: Tensor) -> Tensor:
    """(layers, heads): each head's part in how far `options @ weights` is higher in `one`.

    The prompts differ only in their tails. This is attribution patching: the difference of a head's
    two outputs, times the mean of the two gradients there. One backward pass serves all heads.
    """
    shape = _pair_shape(model, one, other)
    nudges: list[list[Tensor]] = [[] for _ in range(shape[0])]

    def nudge(layer: int, outputs: Tensor, ends: Tensor) -> None:
        nudges[layer].append(torch.zeros_like(outputs[ends], requires_grad=True))
        outputs[ends] += nudges[layer][-1]

    with torch.enable_grad(), heads_noted(model) as seen, editing(model, "after_heads", nudge):
        options = read(model, [one, other]).options
        total = (options @ weights.to(options)).sum()
        gradients = torch.autograd.grad(total, [*chain(*nudges)])
    outputs = torch.cat([*chain(*seen)]).detach().view(shape)
    slopes = torch.cat(gradients).view(shape).mean(1)
    return ((outputs[:, 0] - outputs[:, 1]) * slopes).sum((1, 3)).cpu()

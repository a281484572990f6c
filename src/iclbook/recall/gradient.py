"""The fast path's gradient in closed form: autograd's overhead would be most of a step."""

from collections.abc import Callable

import torch
from torch import Tensor

from iclbook.recall.census import Census
from iclbook.recall.positional import answer_forms, relation_forms

Gradient = Callable[[Tensor], Tensor]


def _cross_entropy_gradient(
    forms: Tensor, counts: Tensor, weights: Tensor, true: int, temperature: float
) -> Gradient:
    """For logits aᵀ·forms[p]·a with a = softmax(scores), of which row i has counts[i, p] each."""
    forms, weights = (forms.to(counts) / temperature).flatten(0, 1).T, weights[..., None, :]
    columns = counts.mT.contiguous()  # in this layout both products below are fast

    def gradient(scores: Tensor) -> Tensor:
        attention = scores.softmax(-1)
        slopes = (attention @ forms).unflatten(-1, (-1, scores.shape[-1]))  # half of ∂logit/∂a
        logits = (slopes * attention[..., None, :]).sum(-1)[..., None, :]
        shares = logits.softmax(-1)
        if shares[..., true].min() > 1e-250:
            # All rows share their exponentials, and the true one keeps each sum above zero.
            believed = shares * ((weights / (shares @ columns)) @ columns.mT)
        else:
            believed = weights @ (logits + counts.log()).softmax(-1)
        believed[..., true] -= 1
        pull = 2 * (believed @ slopes)[..., 0, :] * attention
        return pull - attention * pull.sum(-1, keepdim=True)

    return gradient


def loss_gradient(census: Census, temperature: float, both_orders: bool = False) -> Gradient:
    """The gradient of L1 + L2, as a function of θ and ω side by side (..., 4k + 5).

    `both_orders` averages it with that for the examples in reverse order.
    """
    k, (forms, answers) = census.examples, answer_forms(census)
    first = _cross_entropy_gradient(
        relation_forms(k), census.counts, census.weights, 0, temperature
    )
    second = _cross_entropy_gradient(forms, answers[None], answers.new_ones(1), k, temperature)
    mirror = torch.arange(4 * k + 5)
    for start in (0, 2 * k + 2):
        pairs = mirror[start : start + 2 * k].view(k, 2)
        pairs[:] = pairs.flip(0)

    def gradient(at: Tensor) -> Tensor:
        theta, omega = at.split([2 * k + 2, 2 * k + 3], -1)
        return torch.cat([first(theta), second(omega)], -1)

    if both_orders:
        return lambda at: (gradient(at) + gradient(at[..., mirror])[..., mirror]) / 2
    return gradient

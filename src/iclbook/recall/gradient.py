"""The gradient of the fast path's loss in closed form: autograd's overhead would be most of a step.

Every logit is a quadratic form in the attention weights, so both decoding steps share one formula.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from iclbook.recall.census import Census, patterns
from iclbook.recall.positional import Positional

Gradient = Callable[[Positional], Positional]


def _relation_forms(examples: int) -> Tensor:
    """(P, L, L): a pattern's logit is twice the sum of v(subject)·v(answer) over its matches."""
    tokens = 2 * examples + 2
    subjects = F.one_hot(2 * patterns(examples), tokens + 1)[..., :tokens]
    half = subjects.mT @ F.one_hot(2 * torch.arange(examples) + 1, tokens)
    return (half + half.mT).double()


def _answer_forms(examples: int) -> Tensor:
    """(k + 2, L, L): a logit is 2·(1 + q(relation))·q(subject), and that 1 is the sum of q."""
    tokens = 2 * examples + 3
    subjects = F.pad(torch.eye(tokens)[:-1:2], (0, 0, 0, 1))
    half = subjects[..., None] * (1 + torch.eye(tokens)[-1])
    return (half + half.mT).double()


def _cross_entropy_gradient(
    forms: Tensor, counts: Tensor, weights: Tensor, true: int, temperature: float
) -> Callable[[Tensor], Tensor]:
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


def loss_gradient(census: Census, temperature: float) -> Gradient:
    """The gradient of `relation_loss` + `answer_loss`, as a function of the parameters."""
    examples, counts, weights = census.examples, census.counts, census.weights
    answers = counts.new_tensor([[1] * (examples + 1) + [census.n - examples - 1]])
    first = _cross_entropy_gradient(_relation_forms(examples), counts, weights, 0, temperature)
    second = _cross_entropy_gradient(
        _answer_forms(examples), answers, counts.new_ones(1), examples, temperature
    )
    return lambda at: Positional(first(at.theta), second(at.omega))

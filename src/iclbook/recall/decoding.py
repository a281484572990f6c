"""The two ways to turn logits into a token, and how well a model does under them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from iclbook.recall.batches import Record

# Logits that are equal on paper differ by this many rounding errors at most.
_TIE_ROUNDINGS = 64


@dataclass(frozen=True, eq=False)
class Accuracy(Record):
    """The chance (..., N) of being right on each sequence.

    relation: the first decoding step.
    answer: the second step, given the true relation.
    end_to_end: the second step, given the relation that the model decoded itself.
    """

    relation: Tensor
    answer: Tensor
    end_to_end: Tensor


def chances(logits: Tensor, temperature: float | None, counts: Tensor | None = None) -> Tensor:
    """The chance that one given token of each class (the last dimension) is decoded.

    Class c holds `counts[..., c]` tokens of equal logit, one by default. Tokens are sampled at
    `temperature`. With None the largest logit wins, and tied tokens share the win.
    """
    if logits.isnan().any():
        raise ValueError("the logits hold NaN")
    counts = torch.ones_like(logits) if counts is None else counts
    logits = torch.where(counts > 0, logits, -math.inf)
    best = logits.amax(-1, keepdim=True)
    if temperature is None:
        slack = _TIE_ROUNDINGS * torch.finfo(logits.dtype).eps * best.abs().clamp(min=1)
        odds = (logits >= best - slack).to(logits.dtype)
    else:
        odds = ((logits - best) / temperature).exp()
    return odds / (counts * odds).sum(-1, keepdim=True)

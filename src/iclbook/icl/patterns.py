"""The vectors that inputs and labels are made of, in and out of domain."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from iclbook.icl.generators import Generators, draw_each, require_same_runs
from iclbook.lab.guards import check_positive


@dataclass(frozen=True)
class Patterns:
    """Each run's patterns. A token is an input followed by a label: `width` numbers."""

    relevant: Tensor  # μ: (runs, M₁, dimension)
    irrelevant: Tensor  # ν: (runs, M₂, dimension)
    label: Tensor  # q: (runs, label dimension)

    @cached_property
    def dictionary(self) -> Tensor:
        """Every μ, then every ν, then q, each padded to a token: (runs, M₁ + M₂ + 1, width)."""
        inputs = torch.cat([self.relevant, self.irrelevant], dim=1)
        label = F.pad(self.label, (inputs.shape[-1], 0))
        return torch.cat([F.pad(inputs, (0, self.label.shape[-1])), label[:, None]], dim=1)

    @property
    def width(self) -> int:
        return self.dictionary.shape[-1]


def _orthonormal_rows(rows: Tensor) -> Tensor:
    """Gram-Schmidt. Undoing the signs that QR picks keeps Gaussian rows uniformly distributed."""
    basis, triangle = torch.linalg.qr(rows.mT)
    return basis.mT * triangle.diagonal(dim1=-2, dim2=-1).sign()[..., None]


def draw_patterns(
    generators: Generators,
    *,
    relevant: int = 6,
    irrelevant: int = 24,
    dimension: int = 30,
    label_dimension: int = 10,
    norm: float = 3.0,
    label_norm: float = 1.0,
    device: torch.device | str = "cpu",
) -> Patterns:
    """For each run, M₁ `relevant` and M₂ `irrelevant` orthogonal patterns, and a label vector q."""
    check_positive(relevant=relevant, irrelevant=irrelevant, norm=norm, label_norm=label_norm)
    check_positive(label_dimension=label_dimension)
    if relevant + irrelevant > dimension:
        raise ValueError(
            f"{relevant} relevant and {irrelevant} irrelevant patterns cannot be orthogonal "
            f"in {dimension} dimensions"
        )
    gaussian = draw_each(torch.randn, generators, relevant + irrelevant, dimension)
    inputs = (norm * _orthonormal_rows(gaussian)).to(device)
    label = label_norm * F.normalize(draw_each(torch.randn, generators, label_dimension), dim=-1)
    return Patterns(inputs[:, :relevant], inputs[:, relevant:], label.to(device))


def shift_patterns(
    patterns: Patterns, generators: Generators, *, coefficient_sum: float, count: int = 3
) -> Patterns:
    """Replace the relevant patterns by `count` combinations of them, the out-of-domain μ'.

    The coefficients of each sum to S₁ = `coefficient_sum`. The new patterns are orthogonal and as
    long as the old ones, so that S₁ is all that changes.
    """
    runs, known, _ = patterns.relevant.shape
    require_same_runs(patterns=runs, generators=len(generators))
    if not 0 < count < known:
        raise ValueError(f"{known} patterns give 1 to {known - 1} shifted ones, got {count}")
    reach = math.sqrt(known / count)
    if not abs(coefficient_sum) <= reach:
        raise ValueError(
            f"S1 = {coefficient_sum} is out of reach: {count} orthogonal combinations of {known} "
            f"patterns have |S1| ≤ {reach:.4g}"
        )
    gaussian = draw_each(torch.randn, generators, count, known)
    zero_sum = _orthonormal_rows(gaussian - gaussian.mean(-1, keepdim=True))
    # The rows' shared part S₁/M₁ makes them overlap. Shrinking their mean undoes that exactly.
    shrink = 1 - math.sqrt(1 - (coefficient_sum / reach) ** 2)
    coefficients = zero_sum - shrink * zero_sum.mean(1, keepdim=True) + coefficient_sum / known
    return replace(patterns, relevant=coefficients.to(patterns.relevant) @ patterns.relevant)

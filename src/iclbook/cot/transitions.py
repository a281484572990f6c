"""How the steps of an example go wrong: transition matrices, and the numbers that describe them."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor


@dataclass(frozen=True)
class TransitionStats:
    """What the step matrices A_1 ... A_K imply.

    tau: τ, the least probability of a start's correct trajectory.
    tau_o: τ_o, the least, over the rows of B, of the row's largest entry.
    condition_one: in every row of B the correct final output is the strictly largest entry.
    end_to_end: B = A_1 ... A_K, (M, M). trajectories: each start's correct path, (M, K + 1).
    """

    tau: Tensor
    tau_o: Tensor
    condition_one: bool
    end_to_end: Tensor
    trajectories: Tensor


def _checked(matrices: Tensor) -> Tensor:
    if not isinstance(matrices, Tensor) or not matrices.is_floating_point():
        matrices = torch.as_tensor(matrices, dtype=torch.float64)
    shape = tuple(matrices.shape)
    if len(shape) != 3 or shape[0] < 1 or shape[1] != shape[2] or shape[1] < 2:
        raise ValueError(f"step matrices must have shape (K, M, M) with M ≥ 2, got {shape}")
    if not (matrices.isfinite() & (matrices >= 0)).all():
        raise ValueError("transition probabilities must be finite and not negative")
    first, second = matrices.topk(2).values.unbind(-1)
    faults = {
        "does not sum to 1": (matrices.sum(-1) - 1).abs() > 1e-6,
        "has a tie for its largest entry, and so no correct step": first == second,
    }
    for fault, rows in faults.items():
        if rows.any():
            step, row = rows.nonzero()[0].tolist()
            raise ValueError(f"the row matrices[{step}, {row}] {fault}")
    return matrices


def transition_stats(matrices: Tensor) -> TransitionStats:
    """Describe step matrices (K, M, M), whose rows are inputs and peak at the correct step."""
    matrices = _checked(matrices)
    largest, correct = matrices.max(-1)
    path = [torch.arange(matrices.shape[1], device=matrices.device)]
    probability = torch.ones_like(matrices[0, 0])
    for step in range(len(matrices)):
        probability = probability * largest[step, path[-1]]
        path.append(correct[step, path[-1]])
    end_to_end = reduce(torch.matmul, matrices)
    top, commonest = end_to_end.topk(2)
    return TransitionStats(
        tau=probability.min(),
        tau_o=top[:, 0].min(),
        condition_one=bool(((commonest[:, 0] == path[-1]) & (top[:, 0] > top[:, 1])).all()),
        end_to_end=end_to_end,
        trajectories=torch.stack(path, dim=1),
    )


def cyclic_steps(
    tau: float, *, primacy: float | None = None, patterns: int = 10, steps: int = 3
) -> Tensor:
    """Step matrices (steps, patterns, patterns) whose correct step k moves k places round a circle.

    The correct step has probability p = τ^(1/K). The favourite mistake, one place too far, has
    (1 − ρ)·p for the `primacy` ρ, and the others share the rest. By default all are alike.
    """
    if patterns < 3 or steps < 1:
        raise ValueError(f"need 3 or more patterns and 1 or more steps, got {patterns} and {steps}")
    if not patterns**-steps < tau <= 1:
        raise ValueError(f"tau must be over chance, {patterns**-steps:.3g}, up to 1; got {tau}")
    p = tau ** (1 / steps)
    least, most = max(2 - 1 / p, 0), 1 - (1 - p) / (patterns - 1) / p
    primacy = most if primacy is None else primacy
    if not (primacy > 0 and least - 1e-12 <= primacy <= most + 1e-12):
        raise ValueError(
            f"tau = {tau:g} and primacy = {primacy:g} conflict: with {patterns} patterns and "
            f"{steps} steps, that tau allows a positive primacy from {least:.4g} to {most:.4g}"
        )
    favourite = (1 - primacy) * p
    other = max(1 - p - favourite, 0) / (patterns - 2)
    row = torch.tensor([p, favourite] + [other] * (patterns - 2), dtype=torch.float64)
    circulant = torch.stack([row.roll(start) for start in range(patterns)])
    return torch.stack([circulant.roll(step + 1, dims=1) for step in range(steps)])

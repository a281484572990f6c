"""Training on the fast path: the paper's Algorithm 1, and Adam. All runs move as one batch."""

import torch
from torch import Tensor

from iclbook.recall.census import Census
from iclbook.recall.gradient import loss_gradient
from iclbook.recall.guards import check_fits, checked
from iclbook.recall.positional import Positional


def _zeros(census: Census, steps: int = 1) -> Tensor:
    """θ and ω side by side (..., 4k + 5), if there is room to keep them for `steps` steps."""
    zeros = census.weights.new_zeros(*census.weights.shape[:-1], 4 * census.examples + 5)
    check_fits("the path of this descent", zeros.nbytes * steps, "take fewer steps")
    return zeros


def _split(scores: Tensor) -> Positional:
    return Positional(*scores.tensor_split([scores.shape[-1] // 2], -1))


def _unit_ball(like: Tensor, generator: torch.Generator) -> Tensor:
    """For each run, one uniform point of the unit ball."""
    *runs, size = like.shape
    direction = torch.randn(*runs, size, dtype=torch.float64, generator=generator)
    length = torch.rand(*runs, 1, dtype=torch.float64, generator=generator) ** (1 / size)
    return (length * direction / direction.norm(dim=-1, keepdim=True)).to(like)


@checked
def perturbed_descent(
    census: Census,
    *,
    temperature: float,
    learning_rates: tuple[float, float],
    steps: tuple[int, int],
    radius: float,
    generator: torch.Generator,
    both_orders: bool = False,
) -> Positional:
    """Algorithm 1, with (η1, η2) and (t1, t2). Returns its path (t1 + t2 + 2, ...).

    Entry t1 is the end of stage 1, and the next is that point after the perturbation.
    `both_orders` also trains on each sequence with its examples reversed. That changes nothing
    on a whole population, but it keeps rounding errors from breaking the symmetry.
    """
    (eta1, eta2), (t1, t2) = learning_rates, steps
    gradient = loss_gradient(census, temperature, both_orders)
    path = [_zeros(census, t1 + t2)]
    for _ in range(t1):
        path.append(path[-1] - eta1 * gradient(path[-1]))
    path.append(path[-1] + radius * _unit_ball(path[-1], generator))
    for _ in range(t2):
        path.append(path[-1] - eta2 * gradient(path[-1]))
    return _split(torch.stack(path))


@checked
def train_positional(
    census: Census, *, temperature: float, steps: int, learning_rate: float = 1e-3
) -> Positional:
    """Full-batch Adam from uniform attention, as in the paper's Section 5. Returns its end."""
    scores, gradient = _zeros(census), loss_gradient(census, temperature)
    optimizer = torch.optim.Adam([scores], lr=learning_rate, fused=True)
    for _ in range(steps):
        scores.grad = gradient(scores)
        optimizer.step()
    return _split(scores)

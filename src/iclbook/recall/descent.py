"""Training on the fast path: the paper's Algorithm 1, and Adam. All runs move as one batch."""

import torch
from torch import Tensor

from iclbook.lab.guards import check_positive
from iclbook.recall.batches import stack
from iclbook.recall.census import Census
from iclbook.recall.gradient import Gradient, loss_gradient
from iclbook.recall.guards import check_fits, check_not_negative
from iclbook.recall.positional import Positional


def _mirror(at: Positional, examples: int) -> Positional:
    """Reverse the order of the examples."""

    def reverse(scores: Tensor) -> Tensor:
        pairs = scores[..., : 2 * examples].unflatten(-1, (examples, 2))
        return torch.cat([pairs.flip(-2).flatten(-2), scores[..., 2 * examples :]], -1)

    return Positional(reverse(at.theta), reverse(at.omega))


def _over_both_orders(gradient: Gradient, examples: int) -> Gradient:
    def averaged(at: Positional) -> Positional:
        ahead, behind = gradient(at), _mirror(gradient(_mirror(at, examples)), examples)
        return Positional((ahead.theta + behind.theta) / 2, (ahead.omega + behind.omega) / 2)

    return averaged


def _unit_ball(like: Positional, generator: torch.Generator) -> Positional:
    """For each run, one uniform point of the unit ball in the space of θ and ω together."""
    runs, sizes = like.theta.shape[:-1], [like.theta.shape[-1], like.omega.shape[-1]]
    direction = torch.randn(*runs, sum(sizes), dtype=torch.float64, generator=generator)
    length = torch.rand(*runs, 1, dtype=torch.float64, generator=generator) ** (1 / sum(sizes))
    point = length * direction / direction.norm(dim=-1, keepdim=True)
    return Positional(*point.to(like.theta).split(sizes, -1))


def _move(at: Positional, direction: Positional, by: float) -> Positional:
    return Positional(at.theta + by * direction.theta, at.omega + by * direction.omega)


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
    _check_schedule(census, temperature, learning_rates, steps, radius)
    gradient = loss_gradient(census, temperature)
    gradient = _over_both_orders(gradient, census.examples) if both_orders else gradient
    path = [Positional.untrained(census)]
    for _ in range(steps[0]):
        path.append(_move(path[-1], gradient(path[-1]), -learning_rates[0]))
    path.append(_move(path[-1], _unit_ball(path[-1], generator), radius))
    for _ in range(steps[1]):
        path.append(_move(path[-1], gradient(path[-1]), -learning_rates[1]))
    return stack(path)


def _check_schedule(
    census: Census,
    temperature: float,
    learning_rates: tuple[float, float],
    steps: tuple[int, int],
    radius: float,
) -> None:
    check_positive(temperature=temperature)
    for rate, count in zip(learning_rates, steps, strict=True):
        check_positive(learning_rates=rate)
        check_not_negative(steps=count)
    check_not_negative(radius=radius)
    scores = census.weights[..., 0].numel() * (4 * census.examples + 5)
    check_fits("the path of this descent", 8 * scores * sum(steps), "take fewer steps")


def train_positional(
    census: Census, *, temperature: float, steps: int, learning_rate: float = 1e-3
) -> Positional:
    """Full-batch Adam from uniform attention, as in the paper's Section 5. Returns its end."""
    check_positive(temperature=temperature, learning_rate=learning_rate)
    check_not_negative(steps=steps)
    at, gradient_at = Positional.untrained(census), loss_gradient(census, temperature)
    optimizer = torch.optim.Adam([at.theta, at.omega], lr=learning_rate, fused=True)
    for _ in range(steps):
        gradient = gradient_at(at)
        at.theta.grad, at.omega.grad = gradient.theta, gradient.omega
        optimizer.step()
    optimizer.zero_grad()
    return at

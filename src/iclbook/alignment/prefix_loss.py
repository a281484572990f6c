"""The Plackett-Luce loss of many predictions at once, each ranking its own prefix of a task."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from iclbook.alignment.tasks import RECIPES, Tasks
from iclbook.lab.arrays import takes_arrays
from iclbook.names import check_name


class PrefixLoss:
    """Maps predictions (tasks, P, d) to losses (tasks, P): number p ranks `counts[p]` responses.

    The written recipe scores a response by its negative squared distance to the prediction, the
    released one by the cosine. One sort serves all prefixes, since dropping the later responses
    from a ranking leaves the others in order.
    """

    def __init__(self, recipe: str, tasks: Tasks, counts: Tensor) -> None:
        check_name("recipe", recipe, RECIPES)
        self.recipe = recipe
        order = tasks.rewards.argsort(dim=1, stable=True)  # the worst first
        self.responses = tasks.responses.take_along_dim(order[..., None], dim=1)
        if recipe == "released":
            self.responses = F.normalize(self.responses, dim=-1)
        self.present = (order[..., None] < counts.to(order.device)).to(self.responses.dtype)

    def __call__(self, predictions: Tensor) -> Tensor:
        if self.recipe == "released":
            scores = self.responses @ F.normalize(predictions, dim=-1).mT  # (tasks, N, P)
            # Cosines cannot overflow. Adding 1 for an absent response only avoids log 0.
            rivals = ((scores.exp() * self.present).cumsum(1) + (1 - self.present)).log()
        else:
            # The distance's third term, ‖ŷ‖², is the same for all responses and cancels.
            scores = 2 * self.responses @ predictions.mT - self.responses.square().sum(-1, True)
            rivals = _log_cumulative_sums(scores + (1 - self.present) * _ABSENT)
        return ((rivals - scores) * self.present).sum(1)


@takes_arrays
def ranking_losses(recipe: str, predictions: Tensor, tasks: Tasks, shots: Sequence[int]) -> Tensor:
    """The recipe's training loss per ranked response (P), of predictions (tasks, P, d).

    They are made after the numbers of examples in `shots`. As written, every prediction ranks all
    the responses; as released, only those before it.
    """
    count, examples, dimension = tasks.responses.shape
    if predictions.shape != (shape := (count, len(shots), dimension)):
        raise ValueError(f"predictions need the shape {shape}, got {tuple(predictions.shape)}")
    if not all(0 <= n <= examples for n in shots):
        raise ValueError(f"shots must lie between 0 and {examples}, got {list(shots)}")
    counts = torch.tensor([examples if recipe == "written" else n for n in shots])
    losses = PrefixLoss(recipe, tasks, counts)(predictions).mean(0)
    return losses / counts.clamp(min=1).to(losses)


_ABSENT = -1e30


def _log_cumulative_sums(scores: Tensor) -> Tensor:
    """`scores.logcumsumexp(1)`, which is not vectorised on a CPU, rank by rank."""
    sums, *others = scores.transpose(0, 1).contiguous()
    return torch.stack([sums, *(sums := torch.logaddexp(sums, row) for row in others)], dim=1)

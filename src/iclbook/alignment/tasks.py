"""Synthetic alignment tasks, as Wang et al. wrote them down and as their code draws them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from iclbook.lab import seeded
from iclbook.lab.arrays import holds_arrays, takes_arrays
from iclbook.lab.guards import check_positive
from iclbook.names import check_name

RECIPES = ("written", "released")
DIMENSION = 5
EXAMPLES = 20
TESTED = 256  # tasks in a test set


@holds_arrays
@dataclass(frozen=True)
class Tasks:
    """A batch of tasks. A learner sees everything but the targets."""

    queries: Tensor  # x: (tasks, d)
    responses: Tensor  # y: (tasks, N, d)
    rewards: Tensor  # r: (tasks, N)
    targets: Tensor  # Wx: (tasks, d)

    def __post_init__(self) -> None:
        shapes = [tuple(tensor.shape) for tensor in vars(self).values()]
        whole = shapes[1]
        if len(whole) != 3 or shapes != [whole[::2], whole, whole[:2], whole[::2]]:
            raise ValueError(
                "tasks need queries (tasks, d), responses (tasks, N, d), rewards (tasks, N) and "
                f"targets (tasks, d), got {', '.join(map(str, shapes))}"
            )

    def to(self, where: torch.device | torch.dtype) -> "Tasks":
        return Tasks(*(tensor.to(where) for tensor in vars(self).values()))


Draw = Callable[[int, torch.Generator], Tasks]


def draw_tasks(
    recipe: str,
    count: int,
    generator: torch.Generator,
    dimension: int = DIMENSION,
    examples: int = EXAMPLES,
) -> Tasks:
    """Tasks with responses y = r·Wx + (1 − r)·W⁻x, for standard normal x, W and W⁻.

    The written recipe has a W⁻ for each response, the released one a W⁻ for each task.
    """
    check_name("recipe", recipe, RECIPES)
    check_positive(count=count)
    distractors = examples if recipe == "written" else 1
    queries = torch.randn(count, dimension, generator=generator)
    # Given x, a standard normal matrix times x is ‖x‖ times a standard normal vector.
    length = queries.norm(dim=-1)[:, None, None]
    target = length * torch.randn(count, 1, dimension, generator=generator)
    distractor = length * torch.randn(count, distractors, dimension, generator=generator)
    rewards = torch.rand(count, examples, 1, generator=generator)
    responses = rewards * target + (1 - rewards) * distractor
    return Tasks(queries, responses, rewards.squeeze(2), target.squeeze(1))


def held_out_tasks(
    recipe: str, test_set: int, *, noise: float = 0.0, count: int = TESTED, draw: Draw | None = None
) -> Tasks:
    """One test set, of the recipe's tasks or those of `draw`.

    Each reward is replaced by a uniform one with probability `noise`.
    """
    if not 0 <= noise <= 1:
        raise ValueError(f"reward noise is a probability, got {noise}")
    tasks = (draw or partial(draw_tasks, recipe))(count, seeded(test_set, "test"))
    coins, others = torch.rand(2, *tasks.rewards.shape, generator=seeded(test_set, "noise"))
    return replace(tasks, rewards=torch.where(coins < noise, others, tasks.rewards))


@takes_arrays
def prediction_errors(predictions: Tensor, tasks: Tasks, shots: Sequence[int]) -> pd.DataFrame:
    """The errors of predictions (tasks, P, d), made after the P numbers of examples in `shots`.

    "cosine" is the mean of 1 − cos(ŷ, Wx), and "squared" is Σ‖ŷ − Wx‖² / Σ‖Wx‖² over the tasks.
    Predicting zero scores 1 on both.
    """
    targets = tasks.targets[:, None]
    if predictions.shape != (shape := (len(targets), len(shots), targets.shape[-1])):
        raise ValueError(f"predictions need the shape {shape}, got {tuple(predictions.shape)}")
    cosine = 1 - F.cosine_similarity(predictions, targets, dim=-1).mean(0)
    squared = (predictions - targets).square().sum((0, 2)) / targets.square().sum()
    return pd.DataFrame({"shots": shots, "cosine": cosine.tolist(), "squared": squared.tolist()})

"""A transformer that reads a task's examples and predicts its target."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iclbook.alignment.tasks import DIMENSION, EXAMPLES, RECIPES, Tasks, draw_tasks
from iclbook.lab import Transformer, seeded
from iclbook.lab.guards import check_positive
from iclbook.names import check_name

SHORTEST_TASK = 3


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Everything that decides a trained model. The defaults train in seconds on one core.

    `aided` turns on what lets a small model learn within a small budget: standardised rewards,
    larger initial weights, short tasks first, gradient clipping and a step-size schedule.
    Without it, training is the source's: GPT-2's initialisation and plain Adam.
    With `sees_rewards` off, the model gets zeros for rewards: a control.
    `sees_last_example` keeps the y and r after the last query, as the source's code does. Only a
    model without a mask can read them.
    """

    recipe: str = "written"
    tokens_per_example: int = 1
    layers: int = 3
    heads: int = 3
    width: int = 48
    attention: str = "softmax"
    feed_forward: bool = True
    causal: bool = True
    steps: int = 1200
    batch: int = 16
    lr: float = 3e-3
    aided: bool = True
    seed: int = 0
    normalise_stream: bool = False
    initialisation: str = "gpt2"
    sees_rewards: bool = True
    sees_last_example: bool = False
    dimension: int = DIMENSION
    examples: int = EXAMPLES

    def __post_init__(self) -> None:
        check_name("recipe", self.recipe, RECIPES)
        if self.tokens_per_example not in (1, 3):
            raise ValueError(f"an example takes 1 or 3 tokens, got {self.tokens_per_example}")
        if self.sees_last_example and self.tokens_per_example == 1:
            raise ValueError("sees_last_example needs 3 tokens per example")
        if self.examples < SHORTEST_TASK:
            raise ValueError(f"a task needs at least {SHORTEST_TASK} examples, got {self.examples}")
        check_positive(steps=self.steps, batch=self.batch, lr=self.lr, dimension=self.dimension)

    def draw(self, count: int, generator: torch.Generator) -> Tasks:
        """Tasks of its recipe, at its sizes."""
        return draw_tasks(self.recipe, count, generator, self.dimension, self.examples)


def source_setup(recipe: str) -> Setup:
    """The recipe at the size, and with the training, that Wang et al. give it."""
    tokens, steps = (1, 1500) if recipe == "written" else (3, 3000)
    return Setup(
        recipe=recipe,
        tokens_per_example=tokens,
        layers=20,
        width=96,
        steps=steps,
        batch=256,
        lr=1e-4,
        aided=False,
    )


def lay_out(queries: Tensor, responses: Tensor, rewards: Tensor, tokens_per_example: int) -> Tensor:
    """Tokens in which the prediction after n examples is read at `n * tokens_per_example`."""
    queries, rewards = queries[:, None].expand_as(responses), rewards[..., None]
    if tokens_per_example == 1:  # (x, 0, 0), (x, y₁, r₁), (x, y₂, r₂), ...
        examples = torch.cat([responses, rewards], dim=-1)
        return torch.cat([queries, F.pad(examples[:, :-1], (0, 0, 1, 0))], dim=-1)
    rewards = F.pad(rewards, (0, responses.shape[-1] - 1))  # x, y₁, r₁, x, y₂, r₂, ...
    return torch.stack([queries, responses, rewards], dim=2).flatten(1, 2)


class Learner(nn.Module):
    """An aligner: maps tasks to predictions (tasks, N, d), where number n follows n examples."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup
        generator = seeded(setup.seed, "weights")
        self.transformer = Transformer(
            2 * setup.dimension + 1 if setup.tokens_per_example == 1 else setup.dimension,
            setup.dimension,
            max_tokens=self._length(setup.examples),
            width=setup.width,
            layers=setup.layers,
            heads=setup.heads,
            generator=generator,
            attention=setup.attention,
            feed_forward=setup.feed_forward,
            causal=setup.causal,
            normalise_stream=setup.normalise_stream,
            initialisation=setup.initialisation,
        )
        if setup.aided:
            _enlarge(self.transformer, generator)

    def _length(self, examples: int) -> int:
        stride = self.setup.tokens_per_example
        return examples * stride if self.setup.sees_last_example else (examples - 1) * stride + 1

    def tokens(self, tasks: Tasks) -> Tensor:
        """What the transformer gets: (x, 0, 0), (x, y₁, r₁), ..., or x, y₁, r₁, x, y₂, r₂, ..."""
        _, examples, dimension = shape = tuple(tasks.responses.shape)
        if dimension != self.setup.dimension or examples > self.setup.examples:
            raise ValueError(
                f"this aligner takes up to {self.setup.examples} responses of dimension "
                f"{self.setup.dimension}, got the shape {shape}"
            )
        rewards = (tasks.rewards - 0.5) * math.sqrt(12) if self.setup.aided else tasks.rewards
        rewards = rewards if self.setup.sees_rewards else torch.zeros_like(rewards)
        tokens = lay_out(tasks.queries, tasks.responses, rewards, self.setup.tokens_per_example)
        return tokens[:, : self._length(examples)]

    def forward(self, tasks: Tasks) -> Tensor:
        return self.transformer(self.tokens(tasks), every=self.setup.tokens_per_example)

    def attention_maps(self, tasks: Tasks) -> Tensor:
        """Attention weights: (layers, tasks, heads, attending token, attended token)."""
        return self.transformer.attention_maps(self.tokens(tasks))

    def example_attention(self, tasks: Tasks, shots: int) -> Tensor:
        """The attention of the prediction after `shots` examples: (layers, tasks, heads, shots).

        An example's weight is the sum over its tokens: y, r and the x after them, if it has three.
        The first token is no example's, so a head's weights may add up to less than 1.
        """
        if not 1 <= shots < (examples := tasks.rewards.shape[1]):
            raise ValueError(f"shots must lie between 1 and {examples - 1}, got {shots}")
        stride = self.setup.tokens_per_example
        row = self.attention_maps(tasks)[..., shots * stride, 1 : shots * stride + 1]
        return row.unflatten(-1, (shots, stride)).sum(-1)

    def uniform_heads(self, heads: Iterable[tuple[int, int]]) -> AbstractContextManager[None]:
        """For a `with` block, in which each (layer, head) attends evenly to all that it can see."""
        return self.transformer.uniform_heads(heads)


@torch.no_grad()
def _enlarge(model: Transformer, generator: torch.Generator) -> None:
    """Start positions and weights at the size of the tokens; GPT-2's 0.02 suits far wider models.

    Sinusoids make "the token before me" one linear map, the same at every position.
    """
    for layer in model.blocks.modules():
        if isinstance(layer, nn.Linear):
            layer.weight.normal_(std=layer.in_features**-0.5, generator=generator)
    tokens, width = model.positions.shape
    columns = torch.arange(width)
    frequencies = math.pi * (columns // 2 + 1) / (width // 2 + 1)
    angles = torch.arange(tokens)[:, None] * frequencies + columns % 2 * math.pi / 2
    model.positions.copy_(angles.sin() / math.sqrt(2))

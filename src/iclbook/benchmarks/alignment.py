"""Benchmarks of the trained-alignment code. The plain baselines are also the tests' oracles."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iclbook.alignment.baselines import gradient_descent, starting_weights
from iclbook.alignment.learner import Setup, lay_out, source_setup
from iclbook.alignment.tasks import DIMENSION, EXAMPLES, Tasks, draw_tasks
from iclbook.alignment.training import Training, training_batch, training_loss
from iclbook.benchmarks.timing import Benchmark, best_seconds
from iclbook.lab import seeded

_BATCH = 256


def plain_loss(recipe: str, prediction: Tensor, responses: Tensor, rewards: Tensor) -> Tensor:
    """The Plackett-Luce loss of one prediction (d), for responses (n, d) and rewards (n)."""
    worst_first = responses[rewards.argsort()]
    if recipe == "written":
        scores = -(prediction - worst_first).square().sum(-1)
    else:
        scores = F.cosine_similarity(prediction, worst_first, dim=-1)
    return (scores.logcumsumexp(0) - scores).sum()


def looped_loss(recipe: str, predictions: Tensor, tasks: Tasks) -> Tensor:
    """`training_loss`, one task and one prediction at a time."""
    losses, ranked = [], 0
    for task, responses, rewards in zip(predictions, tasks.responses, tasks.rewards, strict=True):
        for shots, prediction in enumerate(task):
            count = len(rewards) if recipe == "written" else shots
            ranked += count
            if count > 1:
                losses.append(plain_loss(recipe, prediction, responses[:count], rewards[:count]))
    return torch.stack(losses).sum() / ranked


def looped_descent(recipe: str, tasks: Tasks, shots: range, generator: torch.Generator) -> Tensor:
    """`gradient_descent`, with an optimiser for each task and prefix."""
    starts = starting_weights(tasks, shots, generator)
    predictions = starts.new_empty(starts.shape[:3])
    for task, query in enumerate(tasks.queries):
        for column, count in enumerate(shots):
            weight = starts[task, column].clone().requires_grad_()
            optimiser = torch.optim.Adam([weight], lr=0.1)
            responses, rewards = tasks.responses[task, :count], tasks.rewards[task, :count]
            for _ in range(50):
                optimiser.zero_grad()
                plain_loss(recipe, weight @ query, responses, rewards).backward()
                optimiser.step()
            predictions[task, column] = weight.detach() @ query
    return predictions


class ReferenceLearner(nn.Module):
    """An unaided `Learner` built on transformers' `GPT2Model`."""

    def __init__(self, setup: Setup) -> None:
        from transformers import GPT2Config, GPT2Model

        super().__init__()
        self.stride = setup.tokens_per_example
        config = GPT2Config.from_dict(
            {
                "n_positions": (EXAMPLES - 1) * self.stride + 1,
                "n_embd": setup.width,
                "n_layer": setup.layers,
                "n_head": setup.heads,
                "activation_function": "gelu",
                "vocab_size": 1,
                "bos_token_id": 0,
                "eos_token_id": 0,
                "use_cache": False,
                # On a CPU the default, "sdpa", is far slower in bfloat16.
                "attn_implementation": "eager",
                **dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0),
            }
        )
        self.read_in = nn.Linear(2 * DIMENSION + 1 if self.stride == 1 else DIMENSION, setup.width)
        self.gpt2 = GPT2Model(config)
        self.read_out = nn.Linear(setup.width, DIMENSION)

    def forward(self, tasks: Tasks) -> Tensor:
        tokens = lay_out(tasks.queries, tasks.responses, tasks.rewards, self.stride)
        tokens = tokens[:, : self.gpt2.config.n_positions]
        stream = self.gpt2(inputs_embeds=self.read_in(tokens)).last_hidden_state
        return self.read_out(stream[:, :: self.stride])


def pl_loss() -> Benchmark:
    tasks = draw_tasks("released", _BATCH, seeded(0))
    predictions = torch.randn(tasks.responses.shape, generator=seeded(1), requires_grad=True)
    return Benchmark(
        best_seconds(lambda: looped_loss("released", predictions, tasks).backward()),
        best_seconds(lambda: training_loss("released", predictions, tasks).backward(), 20),
        f"Loss and gradient of the released recipe over all prefixes of {_BATCH} tasks with "
        f"{EXAMPLES} examples, against a loop over tasks and prefixes.",
    )


def gd_baseline() -> Benchmark:
    tasks, shots = draw_tasks("released", _BATCH, seeded(0)), range(2, EXAMPLES + 1)
    few = Tasks(*(tensor[:3] for tensor in vars(tasks).values()))
    looped = best_seconds(lambda: looped_descent("released", few, shots, seeded(1)), 2)
    return Benchmark(
        looped * _BATCH / len(few.queries),
        best_seconds(lambda: gradient_descent("released", tasks, shots, seeded(1))),
        f"50 Adam steps on each of {len(shots)} prefixes of {_BATCH} tasks, against one optimiser "
        f"for each. That loop is timed on {len(few.queries)} tasks and scaled up.",
    )


def train_step() -> Benchmark:
    setup = source_setup("written")
    ours, reference = Training(setup, "cpu"), ReferenceLearner(setup)
    optimiser = torch.optim.Adam(reference.parameters(), lr=setup.lr, fused=True)

    def reference_step() -> None:
        tasks = training_batch(setup, 0)
        with torch.autocast("cpu", torch.bfloat16, ours.precision == "bfloat16"):
            predictions = reference(tasks)
        optimiser.zero_grad()
        looped_loss(setup.recipe, predictions.float(), tasks).backward()
        optimiser.step()

    return Benchmark(
        best_seconds(reference_step),
        best_seconds(ours.step, 5),
        f"One step of the written recipe ({setup.layers} layers, width {setup.width}, batch "
        f"{setup.batch}, one token per example), against transformers' GPT2Model (eager attention) "
        f"with the looped loss. Both sides draw the tasks, multiply in {ours.precision}, take the "
        "loss in float32 and use fused Adam. Most of the gain comes from the batched loss.",
    )

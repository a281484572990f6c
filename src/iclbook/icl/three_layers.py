"""One GPT-2-style model, trained and then measured as the talk's Figures 12, 13 and 21 to 26 do."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from iclbook.icl.generators import run_generators
from iclbook.icl.mechanism import cosines
from iclbook.icl.patterns import draw_patterns
from iclbook.icl.prompts import Prompts, PromptSource, shifted_prompts
from iclbook.icl.tasks import balanced_tasks, unseen_tasks
from iclbook.icl.training import evaluate, train
from iclbook.lab import Transformer

WATCHED = (0, 10, 20, 30, 50, 100, 200, 500, 1000)


class ThreeLayers(nn.Module):
    """A transformer of width 32, for the prompts of a `source` with a single run."""

    def __init__(self, source: PromptSource, heads: int, generator: torch.Generator) -> None:
        super().__init__()
        shape: Any = {"max_tokens": source.length + 1, "width": 32, "layers": 3, "heads": heads}
        self.network: Any = Transformer(source.patterns.width, 1, generator=generator, **shape)
        # GPT-2's weights of 0.02 suit a width near 1,000. At ours they leave attention so flat
        # that SGD memorises the training tasks first, so the blocks start at 1/√width instead.
        for weight in self.network.blocks.parameters():
            if weight.ndim == 2:
                weight.data *= shape["width"] ** -0.5 / 0.02

    def forward(self, prompts: Prompts) -> Tensor:
        """The output at the query, whose sign is the predicted label: (1, prompts)."""
        return self.network(prompts.tokens()[0], every=prompts.labels.shape[-1])[None, :, -1, 0]

    def matching_attention(self, prompts: Prompts) -> Tensor:
        """The matches' mean share of what the query gives to the examples: (layers, heads)."""
        weights = self.network.attention_maps(prompts.tokens()[0])[..., -1, :-1]
        return ((weights * prompts.matches[:, :, None]).sum(-1) / weights.sum(-1)).mean(1)

    def value_path(self, layer: int) -> Tensor:
        """A layer's counterpart of W_O W_V: (1, neurons, width).

        It leads from a token through the embedding and that layer's values to its neurons, as if
        all heads attended to that token and there were no layer norms.
        """
        block = self.network.blocks[layer]
        values = block.attention.project.weight.chunk(3)[2] @ self.network.read_in.weight
        return (block.expand.weight @ block.attention.merge.weight @ values)[None]


@torch.no_grad()
def _layers(
    history: dict[int, ThreeLayers], choosing: Prompts, judging: Prompts, source: PromptSource
) -> Iterator[dict[str, float]]:
    share = judging.matches.cpu().double().mean().item()
    for step, past in history.items():
        # The best of several noisy heads would flatter itself on the prompts that chose it.
        best = past.matching_attention(choosing).argmax(-1, keepdim=True)
        for layer, attention in enumerate(past.matching_attention(judging).gather(-1, best)):
            path = past.value_path(layer)
            neurons = {"norm": path.norm(dim=-1), **cosines(path, source.patterns)}
            medians = {name: one.abs().cpu().quantile(0.5).item() for name, one in neurons.items()}
            head = {"attention": attention.item(), "share": share}
            yield {"layer": layer + 1, "step": step} | medians | head


def study_three_layers(
    seed: int,
    *,
    tasks_per_pattern: int = 3,
    heads: int = 2,
    steps: int = 2000,
    watched: Sequence[int] = WATCHED,
    watched_prompts: int = 400,
    test_prompts: int = 4000,
    device: torch.device | str = "cpu",
) -> dict[str, pd.DataFrame]:
    """Train one model of three layers, and give its rows of the recorded run `icl-three-layers`.

    Each table starts with the number of training `tasks` and the `seed`. A `step` is one of
    `watched`, which are multiples of 10, or the last.

    progress: `hinge` loss and `error`, for each `test` (seen or unseen tasks) and `step`.
    layers: for each `layer` and `step`, the best head's `attention` on matches out of domain, and
        their `share` of the prompt; the medians of the neurons' `norm`, and of their absolute
        cosines with the mean pattern (`feature`) and with q (`label`).
    sums: `hinge` and `error` out of domain, for each `noise` and `coefficient_sum`.
    lengths: the same, for each `alpha` and `length`.
    """
    generators = run_generators(seed, f"three layers {tasks_per_pattern}", 1)
    patterns = draw_patterns(generators, device=device)
    source = PromptSource(patterns, balanced_tasks(6, per_pattern=tasks_per_pattern))
    model = ThreeLayers(source, heads, generators[0]).to(device)
    sgd: Any = {"learning_rate": 0.03, "momentum": 0.9, "batch": 32}
    kept = train(model, source, generators, steps=steps, keep_every=10, **sgd)
    history = {step: kept[step] for step in watched if step < steps} | {steps: model}

    def stream(use: str) -> list[torch.Generator]:
        return run_generators(seed, f"three layers {use}", 1)

    def scores(model: ThreeLayers, prompts: Prompts) -> dict[str, Any]:
        return dict(evaluate(model, prompts).loc[0, ["hinge", "error"]])

    def shifted(count: int, **setting: Any) -> dict[str, float]:
        # Every setting has the same random numbers, so that only the setting differs.
        prompts = shifted_prompts(patterns, count, stream("out of domain"), **setting)
        return setting | scores(model, prompts)

    progress = []
    for test, tasks in {"seen": source.tasks, "unseen": unseen_tasks(6, source.tasks)}.items():
        prompts = PromptSource(patterns, tasks).draw(watched_prompts, stream(test))
        progress += [{"test": test, "step": s} | scores(one, prompts) for s, one in history.items()]
    choosing = shifted_prompts(patterns, watched_prompts, stream("choosing"))
    judging = shifted_prompts(patterns, watched_prompts, stream("judging"))
    sums = itertools.product([0.5, 5.0], [0.5, 0.7, 0.9, 1.1, 1.3])
    lengths = itertools.product([0.8, 0.9, 1.0], [2, 4, 6, 8, 12, 16, 20])
    tables: dict[str, Any] = {
        "progress": progress,
        "layers": _layers(history, choosing, judging, source),
        "sums": [shifted(test_prompts, noise=n, coefficient_sum=s1) for n, s1 in sums],
        "lengths": [shifted(test_prompts // 2, alpha=a, length=n) for a, n in lengths],
    }
    which = {"tasks": len(source.tasks), "seed": seed}
    return {name: pd.DataFrame(which | row for row in rows) for name, rows in tables.items()}

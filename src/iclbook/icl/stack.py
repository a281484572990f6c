"""The theory's layer, stacked, and watched in training as the talk's Figures 21 to 23 do."""

import copy
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from iclbook.icl.generators import run_generators
from iclbook.icl.models import OneLayer
from iclbook.icl.patterns import draw_patterns
from iclbook.icl.prompts import Prompts, PromptSource, shifted_prompts
from iclbook.icl.tasks import balanced_tasks
from iclbook.icl.training import evaluate, train
from iclbook.names import check_name

READINGS = ("stream", "last layer")


class Stack(nn.Module):
    """Layers like `OneLayer`, of one run. Each adds A·ReLU(W_O W_V Σᵢ wᵢpᵢ) to every token.

    A is frozen, and holds ±1/neurons. Its last row is the layer's a. The output is `read` from
    the "stream", as the query's last coordinate, or is what the "last layer" alone adds there.
    Either way a stack of one layer is `OneLayer`.
    """

    writes: Tensor  # each layer's Aᵀ: (layers, neurons, width)

    def __init__(
        self, width: int, generator: torch.Generator, *, layers: int = 3, read: str = "stream"
    ) -> None:
        super().__init__()
        check_name("reading", read, READINGS)
        self.read = read
        made = [OneLayer(width, [generator]) for _ in range(layers)]
        self.layers: Any = nn.ModuleList(made)
        a = torch.cat([layer.a for layer in made])[..., None]
        signs = torch.randn(*a.shape[:2], width - 1, generator=generator).sign()
        self.register_buffer("writes", torch.cat([signs * a, a], dim=-1))

    def trace(self, prompts: Prompts) -> tuple[Tensor, Tensor]:
        """The output (1, prompts), and the query's attention (layers, prompts, examples)."""
        stream, attention = prompts.tokens()[0], []
        for layer, write in zip(self.layers, self.writes, strict=True):
            examples = stream[:, :-1]
            if layer is self.layers[-1]:
                stream = stream[:, -1:]  # nothing reads the examples again
            weights = (stream @ (layer.w_q[0].T @ layer.w_k[0]) @ examples.mT).softmax(-1)
            added = (weights @ examples @ (layer.w_o[0] @ layer.w_v[0]).T).relu() @ write
            stream = stream + added
            attention.append(weights[:, -1])
        return (stream if self.read == "stream" else added)[None, :, -1, -1], torch.stack(attention)

    def forward(self, prompts: Prompts) -> Tensor:
        return self.trace(prompts)[0]


@torch.no_grad()
def describe_layers(model: Stack, prompts: Prompts) -> pd.DataFrame:
    """One row a `layer`: its `attention` on the matches, and their `share` of the prompt.

    `hinge` and `error` are the model's, and `flat_hinge` is its loss if that layer attends evenly.
    """
    rows, scores = [], evaluate(model, prompts).loc[0, ["hinge", "error"]]
    for index, weights in enumerate(model.trace(prompts)[1]):
        flat = copy.deepcopy(model)
        flat.layers[index].w_q.zero_()
        rows.append(
            {
                "layer": index + 1,
                "attention": (weights * prompts.matches[0]).sum(-1).mean().item(),
                "share": prompts.matches.cpu().double().mean().item(),
                **scores,
                "flat_hinge": evaluate(flat, prompts).hinge[0],
            }
        )
    return pd.DataFrame(rows)


def study_stack(
    seed: int,
    read: str,
    *,
    every: int,
    prompts: int,
    device: torch.device | str = "cpu",
    **sgd: Any,
) -> pd.DataFrame:
    """Train three layers on 18 tasks: `describe_layers` out of domain, at `every` n-th `step`."""
    generators = run_generators(seed, "stack", 1)
    patterns = draw_patterns(generators, device=device)
    model = Stack(patterns.width, generators[0], read=read).to(device)
    source = PromptSource(patterns, balanced_tasks(6, per_pattern=3))
    history = train(model, source, generators, keep_every=every, **sgd)
    drawn = shifted_prompts(patterns, prompts, generators)
    return pd.concat(describe_layers(past, drawn).assign(step=s) for s, past in history.items())

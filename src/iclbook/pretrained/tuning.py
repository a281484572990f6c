"""Fine-tuning where attention looks, and nothing else."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from iclbook.lab.devices import enough_memory
from iclbook.lab.guards import check_positive
from iclbook.pretrained.anatomy import blocks
from iclbook.pretrained.reading import LanguageModel, Prompt, read

_BATCH = 8


@contextmanager
def tuned(
    model: LanguageModel, prompts: Sequence[Prompt], *, steps: int, lr: float
) -> Iterator[list[float]]:
    """Adam on the query and key matrices, 8 prompts at a time. Gives the loss before each step.

    The old weights come back at the end of the `with` block.
    """
    check_positive(steps=steps, lr=lr, prompts=len(prompts))
    values_in = dict(pair for block in blocks(model) for pair in block.queries_and_keys.items())
    originals = {weight: (weight.detach().clone(), weight.requires_grad) for weight in values_in}
    optimiser = torch.optim.Adam([one.requires_grad_() for one in values_in], lr=lr, fused=True)
    losses = []
    try:
        for step in range(steps):
            batch = [prompts[(step * _BATCH + place) % len(prompts)] for place in range(_BATCH)]
            loss = -read(model, batch).options[:, 0].mean()
            with enough_memory("tuning this model"):
                gradients = torch.autograd.grad(loss, list(values_in))
                for weight, gradient in zip(values_in, gradients, strict=True):
                    values_in[weight](gradient).zero_()
                    weight.grad = gradient
                optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        with torch.no_grad():
            yield losses
    finally:
        for weight, (original, required_grad) in originals.items():
            weight.requires_grad_(False).copy_(original).requires_grad_(required_grad)

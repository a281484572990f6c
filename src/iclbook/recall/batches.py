"""Records of tensors, which move between devices and stack into a batch of runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Record:
    """Its tensors may share leading dimensions, written `...`, that count independent runs."""

    def _each(self, change: Callable[[Tensor], Tensor]) -> Self:
        tensors = {name: one for name, one in vars(self).items() if isinstance(one, Tensor)}
        return replace(self, **{name: change(one) for name, one in tensors.items()})

    def to(self, device: torch.device | str) -> Self:
        return self._each(lambda tensor: tensor.to(device))

    def __getitem__(self, index: int | slice) -> Self:
        """Index the first dimension of every tensor."""
        return self._each(lambda tensor: tensor[index])


R = TypeVar("R", bound=Record)


def stack(runs: Sequence[R]) -> R:
    """Join models, sequences or censuses of one shape into a batch that trains as one."""
    if not runs:
        raise ValueError("there are no runs to stack")
    stacked = {}
    for name in vars(runs[0]):
        values = [getattr(run, name) for run in runs]
        sizes = {tuple(value.shape) if isinstance(value, Tensor) else value for value in values}
        if len(sizes) > 1:
            raise ValueError(f"runs must be of one size, but {name} has {sorted(sizes)}")
        if isinstance(values[0], Tensor):
            stacked[name] = torch.stack(values)
    return replace(runs[0], **stacked)

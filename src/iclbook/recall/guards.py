"""Checks of the arguments that several modules share."""

import math

import torch
from torch import Tensor

# No table, census or dense model is built beyond this size.
MAX_BYTES = 2**31


def check_not_negative(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be finite and not negative, got {value}")


def check_fits(what: str, size: int, advice: str) -> None:
    """Refuse an allocation of `size` bytes before it is tried."""
    if size > MAX_BYTES:
        needs = f"{size / 2**30:,.1f} GiB" if size < 2**60 else "over a billion GiB"
        raise ValueError(
            f"{what} would need {needs} of memory, and the limit is {MAX_BYTES // 2**30} GiB: "
            f"{advice}"
        )


def as_indices(name: str, indices: Tensor, size: int) -> Tensor:
    """`indices` as int64, once it is sure that they are integers below `size`."""
    indices = torch.as_tensor(indices)
    if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
        raise ValueError(f"{name} must hold integer indices, got {indices.dtype}")
    indices = indices.long()
    if ((indices < 0) | (indices >= size)).any():
        raise ValueError(f"{name} must hold indices from 0 to {size - 1}")
    return indices


def as_table(relations: Tensor) -> Tensor:
    """`relations` as int64, once it is sure that it is a table (R, n) of bijections."""
    relations = torch.as_tensor(relations)
    if relations.ndim != 2 or relations.numel() == 0:
        raise ValueError(
            f"relations must be a table (relations, subjects), got shape {tuple(relations.shape)}"
        )
    relations = as_indices("relations", relations, relations.shape[1])
    reached = torch.zeros_like(relations, dtype=torch.bool).scatter_(1, relations, True)
    if not reached.all():
        row = int((~reached).nonzero()[0, 0])
        raise ValueError(f"each relation must be a bijection, but relation {row} repeats an answer")
    return relations

"""Checks of arguments, kept apart so that a function's body is its formula."""

import inspect
import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iclbook.lab.arrays import Arguments, Result, takes_arrays
from iclbook.lab.guards import check_positive

# No table, census or dense model is built beyond this size.
MAX_BYTES = 2**31
_SIZES = {"batch", "count", "examples", "n", "width"}
_SCALES = {"deviation", "learning_rate", "learning_rates", "temperature"}
_MAY_BE_ZERO = {"radius", "steps", "weight_decay"}


def checked(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Refuse an impossible argument, known by its name. `relations` arrives as int64 on the CPU."""
    signature = inspect.signature(function)

    @wraps(function)
    def entry(*arguments: Any, **options: Any) -> Result:
        given = signature.bind(*arguments, **options)
        for name, value in given.arguments.items():
            if name == "relations":
                given.arguments[name] = _as_table(value)
            elif name in _SIZES | _SCALES | _MAY_BE_ZERO and value is not None:
                for one in value if np.ndim(value) else [value]:
                    if name not in _MAY_BE_ZERO:
                        check_positive(**{name: one})
                    elif not 0 <= one < math.inf:
                        raise ValueError(f"{name} must be finite and not negative, got {one}")
        return function(*given.args, **given.kwargs)

    return takes_arrays(entry)


def check_fits(what: str, size: int, advice: str) -> None:
    """Refuse an allocation of `size` bytes before it is tried."""
    if size > MAX_BYTES:
        needs = f"{size / 2**30:,.1f} GiB" if size < 2**60 else "over a billion GiB"
        raise ValueError(
            f"{what} would need {needs} of memory, and the limit is {MAX_BYTES // 2**30} GiB: "
            f"{advice}"
        )


def as_indices(name: str, indices: Tensor | int, size: int) -> Tensor:
    """`indices` as int64, once it is sure that they are integers below `size`."""
    indices = torch.as_tensor(indices)
    if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
        raise ValueError(f"{name} must hold integer indices, got {indices.dtype}")
    indices = indices.long()
    if ((indices < 0) | (indices >= size)).any():
        raise ValueError(f"{name} must hold indices from 0 to {size - 1}")
    return indices


def _as_table(relations: Tensor) -> Tensor:
    relations = torch.as_tensor(relations).cpu()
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

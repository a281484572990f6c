"""Knowledge bases, as tables (R, n): relation r maps subject s to the answer `table[r, s]`."""

import itertools
import math

import torch
from torch import Tensor

from iclbook.recall.fields import field_tables
from iclbook.recall.guards import check_fits, checked

# Up to this many subjects, listing all bijections is quicker than rejecting repeats.
_LISTED_SUBJECTS = 7


def _count_bijections(n: int) -> int:
    """n!, capped far beyond any table that fits in memory, to stay quick for large n."""
    return math.factorial(min(n, 100))


def _check_table_fits(count: int, n: int) -> None:
    check_fits("this table of relations", 8 * count * n, "ask for fewer relations")


@checked
def all_relations(n: int) -> Tensor:
    """All n! bijections, the identity first."""
    _check_table_fits(_count_bijections(n), n)
    return torch.tensor(list(itertools.permutations(range(n))))


@checked
def random_relations(n: int, *, count: int, generator: torch.Generator) -> Tensor:
    """`count` different bijections, drawn uniformly. Examples need not identify them."""
    existing = _count_bijections(n)
    if count > existing:
        raise ValueError(f"only {existing} relations exist on {n} subjects, not {count}")
    _check_table_fits(count, n)
    if n <= _LISTED_SUBJECTS or 2 * count > existing:
        return all_relations(n)[torch.randperm(existing, generator=generator)[:count]]
    table = torch.empty(0, n, dtype=torch.long)
    while len(table) < count:
        fresh = torch.rand(count, n, dtype=torch.float64, generator=generator).argsort()
        table = torch.cat([table, fresh]).unique(dim=0)
    return table[torch.randperm(len(table), generator=generator)[:count]]


def _choose(n: int, examples: int, count: int | None, generator: torch.Generator | None) -> Tensor:
    """Indices into a family that has one relation for each way to answer `examples` subjects."""
    most = math.perm(n, examples)
    if count is None:
        _check_table_fits(most, n)
        return torch.arange(most)
    if count > most:
        raise ValueError(
            f"{examples} examples can identify at most {most} relations on {n} subjects, "
            f"not {count}"
        )
    if generator is None:
        raise ValueError("a random subset of the relations needs a generator")
    _check_table_fits(count, n)
    check_fits("choosing among these relations", 8 * most, "use fewer subjects")
    return torch.randperm(most, generator=generator)[:count]


def _affine_maps(order: int, index: Tensor) -> Tensor:
    add, multiply = field_tables(order)
    slope, shift = 1 + index // order, index % order
    return add[multiply[slope], shift[:, None]]


@checked
def affine_relations(
    n: int, *, count: int | None = None, generator: torch.Generator | None = None
) -> Tensor:
    """The n(n − 1) maps s → as + b of the field with n elements, or `count` random ones of them.

    Two points fix a line, so two examples identify the relation (Huang et al.'s Assumption 1).
    """
    field_tables(n)
    return _affine_maps(n, _choose(n, 2, count, generator))


@checked
def projective_relations(
    n: int, *, count: int | None = None, generator: torch.Generator | None = None
) -> Tensor:
    """The n(n − 1)(n − 2) maps s → (as + b)/(cs + d), or `count` random ones of them.

    The subjects are the field with n − 1 elements and, last, infinity. Three examples identify
    the relation.
    """
    order = infinity = n - 1
    try:
        add, multiply = field_tables(order)
    except ValueError as error:
        raise ValueError(f"projective relations live on a field of size n − 1: {error}") from None
    index = _choose(n, 3, count, generator)

    # Each map is an affine one, after either s → 1/(s + c) or the identity.
    reciprocal = (multiply == 1).long().argmax(1)
    reciprocal[0] = infinity
    inner = torch.zeros(n, n, dtype=torch.long)
    inner[:order, :order] = reciprocal[add]
    inner[order] = torch.arange(n)
    outer = torch.nn.functional.pad(_affine_maps(order, index // n), (0, 1), value=infinity)
    return outer.gather(1, inner[index % n])

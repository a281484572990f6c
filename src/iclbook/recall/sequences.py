"""The in-context recall task (Huang et al., Definition 1), for any number k of examples."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from iclbook.recall.batches import Record
from iclbook.recall.guards import check_fits, checked


@dataclass(frozen=True, eq=False)
class Sequences(Record):
    """N prompts (s1, a1, ..., sk, ak, query, EoS), and what the model should say.

    subjects: (..., N, k + 1), the query last.
    answers: (..., N, k + 1), the target last.
    relation: (..., N), the hidden relation r*.
    """

    subjects: Tensor
    answers: Tensor
    relation: Tensor

    @property
    def examples(self) -> int:
        return self.subjects.shape[-1] - 1


def _check_examples(examples: int, n: int) -> None:
    if n <= examples:
        raise ValueError(f"{examples} examples and a query need {examples + 1} subjects, got {n}")


@checked
def sample_sequences(
    relations: Tensor, count: int, *, generator: torch.Generator, examples: int = 2
) -> Sequences:
    """`count` independent sequences: a uniform relation, and uniform distinct subjects."""
    n = relations.shape[1]
    _check_examples(examples, n)
    check_fits("drawing these sequences", 8 * count * n, "draw fewer, or resample a census")
    relation = torch.randint(len(relations), (count,), generator=generator)
    keys = torch.rand(count, n, dtype=torch.float64, generator=generator)
    subjects = keys.topk(examples + 1).indices
    return Sequences(subjects, relations[relation[:, None], subjects], relation)


@checked
def all_sequences(relations: Tensor, *, examples: int = 2) -> Sequences:
    """The whole population: each relation with each ordered choice of subjects."""
    count, n = relations.shape
    _check_examples(examples, n)
    size = 16 * (examples + 2) * count * math.perm(n, examples + 1)
    check_fits("listing every sequence", size, "sample some instead")
    choices = torch.tensor(list(itertools.permutations(range(n), examples + 1)))
    relation = torch.arange(count).repeat_interleave(len(choices))
    subjects = choices.repeat(count, 1)
    return Sequences(subjects, relations[relation[:, None], subjects], relation)

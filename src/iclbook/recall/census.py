"""All that the constructed memory sees of a sequence: how many relations match it in each way.

A relation's *pattern* says, for each of the k answers in the prompt, which of the k + 1 subjects
it maps there, if any. Relations of one pattern share a logit (Huang et al., Eq. 18), and there
are only 13 patterns for two examples, however many facts are stored.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from iclbook.lab.guards import check_positive
from iclbook.recall.batches import Record
from iclbook.recall.guards import as_indices, check_fits, checked
from iclbook.recall.sequences import Sequences

# Pairs of a sequence and a relation that are matched at once: few enough to stay in the cache.
_CHUNK = 2**18


@cache
def patterns(examples: int) -> Tensor:
    """(P, k): the subject behind each answer, or k + 1 for none. The true pattern is the first."""
    none = examples + 1
    listed = [
        pattern
        for pattern in itertools.product(range(none + 1), repeat=examples)
        if len({*pattern} - {none}) == examples - pattern.count(none)
    ]
    return torch.tensor(sorted(listed, key=lambda pattern: pattern != tuple(range(examples))))


@dataclass(frozen=True, eq=False)
class Census(Record):
    """N sequences over n subjects, reduced to counts.

    matches: (..., N, P, k + 2), the relations of each pattern, split by which of the subjects
        they map to the target answer. The last column is for none of them.
    weights: (..., N), each sequence's share of the data.
    """

    matches: Tensor
    weights: Tensor
    n: int

    @property
    def examples(self) -> int:
        return self.matches.shape[-1] - 2

    @property
    def counts(self) -> Tensor:
        """(..., N, P): the relations of each pattern."""
        return self.matches.sum(-1)

    @property
    def consistent(self) -> Tensor:
        """(..., N): the relations that fit all examples. Under Assumption 1 there is one."""
        return self.counts[..., 0]

    @property
    def confusing(self) -> Tensor:
        """(..., N): does a relation give the examples' answers to them in another order?"""
        shuffled = patterns(self.examples).amax(1) < self.examples
        shuffled[0] = False
        return self.counts[..., shuffled].sum(-1) > 0

    def first(self, count: int) -> "Census":
        """The first `count` sequences as a data set. The rest stay, with no weight, to stack."""
        size = self.weights.shape[-1]
        if not 1 <= count <= size:
            raise ValueError(f"count must be from 1 to the {size} sequences at hand, got {count}")
        weights = torch.zeros_like(self.weights)
        weights[..., :count] = 1 / count
        return Census(self.matches, weights, self.n)

    def resample(self, count: int, *, generator: torch.Generator) -> "Census":
        """A data set of `count` independent draws from this one. Its cost does not grow."""
        if not 1 <= count < 2**63 or count != int(count):
            raise ValueError(f"count must be a whole number from 1 to 2^63 − 1, got {count}")
        # torch draws a multinomial one trial at a time, and numpy does not.
        stream = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
        drawn = stream.multinomial(count, self.weights.cpu().numpy())
        return Census(self.matches, torch.from_numpy(drawn / count).to(self.weights), self.n)


@checked
def take_census(relations: Tensor, sequences: Sequences) -> Census:
    """Match each of the sequences (N) against each relation of the table (R, n)."""
    count, n = relations.shape
    if sequences.relation.ndim != 1:
        raise ValueError("take the census of one run at a time, and stack the results")
    subjects = as_indices("subjects", sequences.subjects, n).cpu()
    answers = as_indices("answers", sequences.answers, n).cpu()
    hidden = as_indices("relation", sequences.relation, count).cpu()
    check_positive(sequences=len(hidden))
    if not relations[hidden[:, None], subjects].equal(answers):
        raise ValueError("the sequences do not come from this table of relations")

    examples = sequences.examples
    base = examples + 2
    kinds = sum(math.comb(examples, i) * math.perm(examples + 1, i) for i in range(examples + 1))
    size = 8 * (len(hidden) * kinds * base + base ** (examples + 1))
    check_fits("this census", size, "use fewer sequences or examples")

    # A pattern is read as a number, with one digit for each answer.
    places = base ** torch.arange(examples)
    kind_of = torch.zeros(base**examples, dtype=torch.long)
    kind_of[patterns(examples) @ places] = torch.arange(kinds)
    column_of = (base * kind_of + torch.arange(base)[:, None]).flatten().numpy()

    # numpy compares and counts small integers several times faster than torch.
    preimages = np.empty((n, count), dtype=np.min_scalar_type(n))
    preimages[relations.numpy(), np.arange(count)[:, None]] = np.arange(n)
    digit = np.min_scalar_type(len(column_of)).type
    matches = torch.empty(len(hidden), kinds, base, dtype=torch.float64)
    for rows in torch.arange(len(hidden)).split(max(1, _CHUNK // count)):
        shown = subjects[rows].numpy().astype(preimages.dtype)
        codes = np.full((len(rows), count), len(column_of) - 1, dtype=digit)
        for j in range(examples + 1):
            behind = preimages[answers[rows, j].numpy()]
            for i in range(examples + 1):
                codes -= (behind == shown[:, i, None]) * digit((base - 1 - i) * base**j)
        columns = column_of.take(codes) + kinds * base * np.arange(len(rows))[:, None]
        tally = np.bincount(columns.ravel(), minlength=len(rows) * kinds * base)
        matches[rows] = torch.from_numpy(tally).view(-1, kinds, base).double()
    return Census(matches, torch.full((len(hidden),), 1 / len(hidden), dtype=torch.float64), n)

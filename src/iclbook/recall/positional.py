"""The fast path: the partially fine-tuned transformer (Huang et al., Section 2.3), on a census.

Attention depends on position alone and the memory is the constructed one, so neither the
embeddings nor the MLP need to exist. Every logit is a quadratic form in the attention weights.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from iclbook.lab.arrays import holds_arrays
from iclbook.recall.batches import Record
from iclbook.recall.census import Census, patterns
from iclbook.recall.decoding import Accuracy, chances
from iclbook.recall.guards import checked


@holds_arrays
@dataclass(frozen=True, eq=False)
class Positional(Record):
    """The two trained columns of W^KQ. Their softmaxes are the attention weights v and q.

    theta: (..., 2k + 2), the scores that EoS gives to each position.
    omega: (..., 2k + 3), the scores that the decoded relation gives.
    """

    theta: Tensor
    omega: Tensor

    @classmethod
    def untrained(cls, census: Census) -> "Positional":
        """Uniform attention, for each run of `census`."""
        runs, tokens = census.weights.shape[:-1], 2 * census.examples + 2
        zeros = census.weights.new_zeros
        return cls(zeros(*runs, tokens), zeros(*runs, tokens + 1))


def relation_forms(examples: int) -> Tensor:
    """(P, L, L): a pattern's logit is twice the sum of v(subject)·v(answer) over its matches.

    That is Eq. 18, without the sum of squares that all relations share.
    """
    tokens = 2 * examples + 2
    subjects = F.one_hot(2 * patterns(examples), tokens + 1)[..., :tokens]
    half = subjects.mT @ F.one_hot(2 * torch.arange(examples) + 1, tokens)
    return (half + half.mT).double()


def answer_forms(census: Census) -> tuple[Tensor, Tensor]:
    """The same (k + 2, L, L) for the second step (Appendix D), and how many answers have each.

    The answer of each of the k + 1 subjects has the logit 2·(1 + q(relation))·q(subject), where
    that 1 is the sum of q. All other answers come last, with 0.
    """
    shown, place = census.examples + 1, torch.eye(2 * census.examples + 3)
    half = F.pad(place[:-1:2], (0, 0, 0, 1))[..., None] * (1 + place[-1])
    return (half + half.mT).double(), census.weights.new_tensor([1] * shown + [census.n - shown])


def _logits(name: str, scores: Tensor, forms: Tensor) -> Tensor:
    """(..., P), for the attention scores (..., L)."""
    if scores.shape[-1:] != forms.shape[-1:] or scores.isnan().any():
        raise ValueError(f"{name} needs {forms.shape[-1]} scores a run, and none may be NaN")
    attention = scores.double().softmax(-1)
    return torch.einsum("...i,pij,...j->...p", attention, forms.to(attention), attention)


@checked
def relation_loss(theta: Tensor, census: Census, temperature: float) -> Tensor:
    """The cross-entropy L1 (...) of the first decoding step."""
    # One logit for each pattern. The true pattern is the first.
    logits = _logits("theta", theta, relation_forms(census.examples)) / temperature
    log_sums = (logits[..., None, :] + census.counts.log()).logsumexp(-1)
    return (census.weights * log_sums).sum(-1) - logits[..., 0]


@checked
def positional_accuracy(
    parameters: Positional, census: Census, *, temperature: float | None
) -> Accuracy:
    """The chance of the right token when sampling at `temperature`, or with None, by argmax."""
    logits = _logits("theta", parameters.theta, relation_forms(census.examples))
    first = chances(logits[..., None, :], temperature, census.counts)
    forms, counts = answer_forms(census)
    second = chances(_logits("omega", parameters.omega, forms), temperature, counts)[..., None, :]
    # A wrong relation can still lead to the target: by chance it may agree on the query.
    target_behind = (first[..., None, :] @ census.matches)[..., 0, :]
    relation, answer = torch.broadcast_tensors(first[..., 0], second[..., census.examples])
    return Accuracy(relation, answer, (target_behind * second).sum(-1))

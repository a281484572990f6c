"""The one-layer transformer as the paper writes it (Huang et al., Sections 2.1 and 3)."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from iclbook.lab.arrays import holds_arrays, takes_arrays
from iclbook.recall.batches import Record
from iclbook.recall.decoding import Accuracy, chances
from iclbook.recall.guards import as_indices, check_fits, checked
from iclbook.recall.positional import Positional
from iclbook.recall.sequences import Sequences


def look_up(rows: Tensor, tokens: Tensor) -> Tensor:
    """(..., N, L, width): each token's row, of its own run's `rows` (..., d, width)."""
    runs, size = rows.shape[:-2], rows.shape[-2]
    start_of_run = size * torch.arange(runs.numel(), device=tokens.device).view(*runs, 1, 1)
    return F.embedding(start_of_run + tokens, rows.flatten(0, -2))


@holds_arrays
@dataclass(frozen=True, eq=False)
class DenseModel(Record):
    """One attention head and a quadratic MLP. Tokens are n subjects, n answers, EoS, R relations.

    embeddings: (..., d, d), the orthonormal φ(u) as rows.
    key_query: (..., dP + d, dP + d), W^KQ, the one-hot positions first.
    mlp_in, mlp_out: (..., width, d), W and V.
    """

    embeddings: Tensor
    key_query: Tensor
    mlp_in: Tensor
    mlp_out: Tensor
    n: int

    @property
    def answers(self) -> slice:
        """The answers' place in the vocabulary."""
        return slice(self.n, 2 * self.n)

    @property
    def relations(self) -> slice:
        """The relations' place in the vocabulary."""
        return slice(2 * self.n + 1, self.embeddings.shape[-1])

    @property
    def positions(self) -> int:
        """The longest input, dP."""
        return self.key_query.shape[-1] - self.embeddings.shape[-1]

    @takes_arrays
    def tokens(self, sequences: Sequences, relation: Tensor | None = None) -> Tensor:
        """The prompts (..., N, 2k + 2), followed by `relation` (..., N) for the second step."""
        subjects = as_indices("subjects", sequences.subjects, self.n)
        answers = as_indices("answers", sequences.answers, self.n)
        tokens = torch.stack([subjects, self.n + answers], -1).flatten(-2)
        tokens[..., -1] = 2 * self.n  # EoS takes the place of the target
        if relation is not None:
            first, end = self.relations.start, self.relations.stop
            decoded = first + as_indices("relation", relation, end - first)
            tokens = torch.cat([tokens, decoded[..., None]], -1)
        return tokens.to(self.embeddings.device)

    @takes_arrays
    def embed(self, tokens: Tensor) -> Tensor:
        """Z: (..., N, L, dP + d), from tokens (..., N, L)."""
        runs, length = self.embeddings.shape[:-2], tokens.shape[-1]
        if tokens.ndim < 2 or tokens.shape[:-2] != runs or length > self.positions:
            raise ValueError(
                f"this model takes tokens (runs, sequences, length) with runs {tuple(runs)} and "
                f"length up to {self.positions}, got shape {tuple(tokens.shape)}"
            )
        content = look_up(self.embeddings, as_indices("tokens", tokens, self.embeddings.shape[-1]))
        place = torch.eye(length, self.positions, dtype=content.dtype, device=content.device)
        return torch.cat([place.expand(*tokens.shape, -1), content], -1)

    @takes_arrays
    def attention(self, embedded: Tensor) -> Tensor:
        """The weights (..., N, L) that the last token gives."""
        query = embedded[..., -1, :] @ self.key_query.mT
        return (embedded * query[..., None, :]).sum(-1).softmax(-1)

    @takes_arrays
    def memory(self, stream: Tensor) -> Tensor:
        """The MLP, (..., N, d) to (..., N, d)."""
        return (stream @ self.mlp_in.mT).square() @ self.mlp_out

    @takes_arrays
    def logits(self, tokens: Tensor, among: slice = slice(None)) -> Tensor:
        """The logits (..., N, d) of the next token, or those in one part of the vocabulary."""
        embedded = self.embed(tokens)
        content = embedded[..., self.positions :]
        stream = content[..., -1, :] + (self.attention(embedded)[..., None] * content).sum(-2)
        return self.memory(stream) @ self.embeddings[..., among, :].mT

    def with_positional(self, parameters: Positional) -> "DenseModel":
        """This model with θ and ω as the only entries of W^KQ that are not zero."""
        key_query = torch.zeros_like(self.key_query)
        for scores in (parameters.theta, parameters.omega):
            length = scores.shape[-1]
            if length > self.positions:
                raise ValueError(f"this model has {self.positions} positions, not {length}")
            key_query[..., :length, length - 1] = scores
        return replace(self, key_query=key_query)


def _blank_model(
    relations: Tensor, examples: int, width: int, generator: torch.Generator, dtype: torch.dtype
) -> DenseModel:
    """Random orthonormal embeddings, and zeros elsewhere."""
    count, n = relations.shape
    size, positions = 2 * n + 1 + count, 2 * examples + 3
    entries = size**2 + (size + positions) ** 2 + 2 * width * size
    check_fits(
        f"a dense model of {count:,} relations on {n:,} subjects and width {width:,}",
        entries * dtype.itemsize,
        "make it smaller, or train on a census, which needs no dense model",
    )
    embeddings = torch.linalg.qr(torch.randn(size, size, dtype=dtype, generator=generator)).Q
    zeros = embeddings.new_zeros
    key_query = zeros(size + positions, size + positions)
    return DenseModel(embeddings.contiguous(), key_query, zeros(width, size), zeros(width, size), n)


@checked
def memory_weights(relations: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """W and V (3n², d) of Lemma 1: three neurons for each pair of a subject and an answer."""
    count, n = relations.shape
    subject = embeddings[:n].repeat_interleave(n, 0)  # row s·n + a holds φ(s)
    answer = embeddings[n : 2 * n].repeat(n, 1)  # and here φ(a)
    links = F.one_hot(relations, n).view(count, n * n).T.to(embeddings)
    relation = links @ embeddings[2 * n + 1 :]  # and here the sum of φ(r) with r(s) = a
    reads = torch.stack([subject + relation, answer + subject, answer + relation], 1)
    writes = torch.stack([answer, relation, subject], 1)
    return reads.flatten(0, 1), writes.flatten(0, 1)


@checked
def constructed_model(
    relations: Tensor,
    *,
    generator: torch.Generator,
    examples: int = 2,
    dtype: torch.dtype = torch.float64,
) -> DenseModel:
    """Uniform attention, and the MLP of Lemma 1 that stores the table `relations` (R, n)."""
    model = _blank_model(relations, examples, 3 * relations.shape[1] ** 2, generator, dtype)
    mlp_in, mlp_out = memory_weights(relations, model.embeddings)
    return replace(model, mlp_in=mlp_in, mlp_out=mlp_out)


@checked
def random_model(
    relations: Tensor,
    *,
    width: int,
    generator: torch.Generator,
    examples: int = 2,
    deviation: float = 0.02,
    dtype: torch.dtype = torch.float64,
) -> DenseModel:
    """Uniform attention, and an MLP of normal weights that knows none of `relations` yet."""
    model = _blank_model(relations, examples, width, generator, dtype)
    for weight in (model.mlp_in, model.mlp_out):
        weight.normal_(std=deviation, generator=generator)
    return model


@checked
def stored_facts(relations: Tensor) -> Tensor:
    """The tokens (R·n, 3) of each fact: subject, relation and answer."""
    count, n = relations.shape
    relation, subject = torch.cartesian_prod(torch.arange(count), torch.arange(n)).T
    return torch.stack([subject, 2 * n + 1 + relation, n + relations.flatten()], 1)


@checked
@torch.no_grad()
def dense_accuracy(
    model: DenseModel, sequences: Sequences, *, temperature: float | None
) -> Accuracy:
    """The chance of the right token when sampling at `temperature`, or with None, by argmax."""
    sequences = sequences.to(model.embeddings.device)

    def second_step(relation: Tensor) -> Tensor:
        logits = model.logits(model.tokens(sequences, relation), model.answers)
        return chances(logits, temperature).gather(-1, sequences.answers[..., -1:])[..., 0]

    first = chances(model.logits(model.tokens(sequences), model.relations), temperature)
    answer = second_step(sequences.relation)
    # Follow every relation that can be decoded. Under argmax these are few.
    shares, decoded = first.topk(int((first > 0).sum(-1).max()))
    end_to_end = torch.stack([second_step(relation) for relation in decoded.unbind(-1)], -1)
    relation = first.gather(-1, sequences.relation[..., None])[..., 0]
    return Accuracy(relation, answer, (shares * end_to_end).sum(-1))

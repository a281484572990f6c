"""Training the dense model: pretraining on facts, and fine-tuning attention on sequences."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from iclbook.recall.dense import DenseModel, look_up, stored_facts
from iclbook.recall.guards import checked
from iclbook.recall.sequences import Sequences


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean (...) over the N rows of logits (..., N, classes)."""
    return -logits.log_softmax(-1).gather(-1, targets[..., None]).mean((-2, -1))


@checked
def pretrain(
    model: DenseModel,
    relations: Tensor,
    *,
    steps: int,
    generator: torch.Generator,
    batch: int = 128,
    learning_rate: float = 2e-2,
    weight_decay: float = 0.5,
    non_facts: bool = False,
) -> DenseModel:
    """Train attention and MLP to complete a fact from two of its tokens (the paper's Section 5).

    It uses AdamW, and the learning rate falls linearly to zero. The loss cannot reach zero,
    because a subject and an answer fit several relations.

    non_facts: also show the pairs that meet in a prompt but in no fact, such as two subjects, and
        ask for the uniform distribution over the relations. The paper does not.
    """
    pairs, completion, targets = _pretraining_data(model, relations)
    if non_facts:
        pairs, completion, targets = _with_non_facts(model, pairs, completion, targets)
    weights = {
        name: getattr(model, name).detach().clone().requires_grad_()
        for name in ("key_query", "mlp_in", "mlp_out")
    }
    learner = replace(model, **weights)
    optimizer = torch.optim.AdamW(
        weights.values(), lr=learning_rate, weight_decay=weight_decay, fused=True
    )
    # Whole epochs show each fact equally often, which stores them more evenly than free draws.
    epochs = (torch.randperm(len(pairs), generator=generator) for _ in itertools.count())
    batches = (rows for epoch in epochs for rows in epoch.tensor_split(-(-len(pairs) // batch)))
    for step, rows in zip(range(steps), batches, strict=False):
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - step / steps)
        loss = F.cross_entropy(learner.logits(pairs[rows]), targets[completion[rows]])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return replace(model, **{name: weight.detach() for name, weight in weights.items()})


def _pretraining_data(model: DenseModel, relations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each fact's ordered pairs (6Rn, 2), the row (6Rn) of each one's target, and the targets.

    The target of a subject and an answer is the distribution over all relations that fit them.
    The expected loss is the same as with one of them drawn, and the gradient is less noisy.
    """
    facts = stored_facts(relations)
    n, size = model.n, model.embeddings.shape[-1]
    if model.embeddings.ndim != 2 or relations.shape != (size - 2 * n - 1, n):
        raise ValueError("pretraining takes one model, and the table that it was made for")
    subject, relation, answer = facts.T
    link = subject * n + answer - n
    fitting = torch.zeros(n * n, size).index_put((link, relation), torch.ones(()))
    targets = torch.cat([torch.eye(2 * n, size), F.normalize(fitting, p=1)])
    rows = torch.stack([subject, 2 * n + link, answer], 1)
    orders = torch.tensor(list(itertools.permutations(range(3))))
    pairs, completion = facts[:, orders[:, :2]].flatten(0, 1), rows[:, orders[:, 2]].flatten()
    device = model.embeddings.device
    return pairs.to(device), completion.to(device), targets.to(model.embeddings)


def _with_non_facts(
    model: DenseModel, pairs: Tensor, completion: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Add each pair of prompt tokens but those of a subject and an answer, and as often as them."""
    n, relations = model.n, model.relations
    count = relations.stop - relations.start
    tokens = torch.arange(relations.start)
    extra = torch.cartesian_prod(tokens, tokens)
    # Subjects are of kind 0, answers of kind 1, and EoS of kind 2.
    extra = extra[(extra // n).sum(1) != 1].repeat(-(-count // n), 1).to(pairs.device)
    uniform = targets.new_zeros(1, relations.stop)
    uniform[:, relations] = 1 / count
    rows = completion.new_full((len(extra),), len(targets))
    return torch.cat([pairs, extra]), torch.cat([completion, rows]), torch.cat([targets, uniform])


def _true_relation(model: DenseModel, tokens: Tensor) -> Tensor:
    if ((relation := tokens[..., -1] - model.relations.start) < 0).any():
        raise ValueError("each prompt must end with its true relation")
    return relation


@checked
def dense_losses(model: DenseModel, tokens: Tensor, target: Tensor, temperature: float) -> Tensor:
    """L1 and L2 (2, ...), for prompts followed by their true relation, and the target answers."""
    relation = _true_relation(model, tokens)
    first = model.logits(tokens[..., :-1], model.relations) / temperature
    second = model.logits(tokens, model.answers) / temperature
    return torch.stack([_cross_entropy(first, relation), _cross_entropy(second, target)])


def _frozen_losses(
    model: DenseModel, temperature: float
) -> Callable[[DenseModel, Tensor, Tensor], Tensor]:
    """The sum (...) of `dense_losses`, for models that differ from this one in W^KQ alone.

    What a token gives each neuron, and a neuron each logit, is then worked out only once.
    """
    reads = model.embeddings @ model.mlp_in.mT
    writes = [
        model.mlp_out @ model.embeddings[..., among, :].mT / temperature
        for among in (model.relations, model.answers)
    ]

    def losses(current: DenseModel, tokens: Tensor, target: Tensor) -> Tensor:
        embedded, length = current.embed(tokens), tokens.shape[-1]
        queries = embedded[..., -2:, :].flatten(-3, -2) @ current.key_query.mT
        scores = queries.unflatten(-2, (-1, 2)) @ embedded.mT
        # One row for each decoding step. The first does not see the relation.
        itself = torch.eye(length, dtype=reads.dtype, device=reads.device)[-2:]
        weights = scores.masked_fill(itself.cumsum(-1) > itself, -math.inf).softmax(-1) + itself
        first, second = (weights @ look_up(reads, tokens)).square().unbind(-2)
        relation = tokens[..., -1] - model.relations.start
        first_loss = _cross_entropy(first @ writes[0], relation)
        return first_loss + _cross_entropy(second @ writes[1], target)

    return losses


@checked
def fine_tune(
    model: DenseModel,
    sequences: Sequences,
    *,
    temperature: float,
    steps: int,
    learning_rate: float = 1e-3,
    batch: int | None = None,
    positions_only: bool = False,
) -> DenseModel:
    """Train W^KQ with Adam on the chain-of-thought loss, and leave the MLP as it is.

    batch: take this many sequences a step, in turn, and not all of them.
    positions_only: train just the position-position block, as the theory does.
    """
    tokens = model.tokens(sequences, sequences.relation)
    targets = sequences.answers[..., -1].to(tokens.device)
    batch = batch or targets.shape[-1]
    batches = zip(tokens.split(batch, -2), targets.split(batch, -1), strict=True)
    key_query = model.key_query.detach().clone().requires_grad_()
    learner, losses = replace(model, key_query=key_query), _frozen_losses(model, temperature)
    optimizer = torch.optim.Adam([key_query], lr=learning_rate, fused=True)
    for prompts, answers in itertools.islice(itertools.cycle(batches), steps):
        # Runs share no parameter, so the gradient of their sum is each run's own.
        (gradient,) = torch.autograd.grad(losses(learner, prompts, answers).sum(), key_query)
        if positions_only:
            gradient[..., model.positions :, :] = gradient[..., model.positions :] = 0
        key_query.grad = gradient.contiguous()
        optimizer.step()
    return replace(model, key_query=key_query.detach())

"""The closed forms and the census, against the dense model and brute force."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from iclbook.lab import seeded
from iclbook.recall import (
    Positional,
    affine_relations,
    all_relations,
    all_sequences,
    answer_logits,
    constructed_model,
    dense_accuracy,
    positional_accuracy,
    random_relations,
    relation_logits,
    relation_loss,
    sample_sequences,
    stack,
    take_census,
)
from iclbook.recall.census import patterns
from iclbook.recall.gradient import loss_gradient
from iclbook.recall.tuning import dense_losses


def assert_agree(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-10, rtol=0)


@st.composite
def worlds(draw):
    """A table, some of its sequences, its dense model, and random θ and ω."""
    examples = draw(st.integers(1, 4))
    n = draw(st.integers(examples + 1, 7))
    count = draw(st.integers(1, min(30, math.factorial(n))))
    generator = seeded(draw(st.integers(0, 1000)))
    table = random_relations(n, count=count, generator=generator)
    sequences = sample_sequences(table, 4, generator=generator, examples=examples)
    scores = [
        torch.randn(2 * examples + extra, dtype=torch.float64, generator=generator)
        for extra in (2, 3)
    ]
    model = constructed_model(table, generator=generator, examples=examples)
    return table, sequences, model, Positional(*(score.requires_grad_() for score in scores))


def jacobian(outputs, inputs):
    rows = [torch.autograd.grad(output, inputs, retain_graph=True)[0] for output in outputs]
    return torch.stack(rows)


@given(worlds())
def test_logits_and_their_gradients_are_those_of_the_dense_model(world):
    table, sequences, model, scores = world
    model, one = model.with_positional(scores), sequences[:1]
    subjects, shown = one.subjects[0], one.answers[0, :-1]

    dense = model.logits(model.tokens(one), model.relations)[0]
    closed = relation_logits(table, subjects, shown, scores.theta.softmax(0))
    assert_agree(closed, dense)
    assert_agree(jacobian(closed, scores.theta), jacobian(dense, scores.theta))

    decoded = len(table) - 1  # as a rule, not the true relation
    dense = model.logits(model.tokens(one, torch.tensor([decoded])), model.answers)[0]
    closed = answer_logits(table, subjects, decoded, scores.omega.softmax(0))
    assert_agree(closed, dense)
    assert_agree(jacobian(closed, scores.omega), jacobian(dense, scores.omega))


@given(worlds(), st.sampled_from([1.0, 0.05, 0.002]))
def test_losses_and_their_gradients_are_those_of_the_dense_model(world, temperature):
    table, sequences, model, scores = world
    census = take_census(table, sequences)
    tokens, targets = model.tokens(sequences, sequences.relation), sequences.answers[:, -1]
    dense = dense_losses(model.with_positional(scores), tokens, targets, temperature)
    assert_agree(relation_loss(scores.theta, census, temperature), dense[0])
    inputs = scores.theta, scores.omega
    expected = torch.cat(torch.autograd.grad(dense.sum(), inputs))
    assert_agree(loss_gradient(census, temperature)(torch.cat(inputs).detach()), expected)


@given(worlds(), st.sampled_from([None, 0.3, 0.02]), st.booleans())
def test_accuracies_are_those_of_the_dense_model(world, temperature, all_tied):
    table, sequences, model, scores = world
    census = take_census(table, sequences)
    scores = Positional.untrained(census) if all_tied else scores
    fast = positional_accuracy(scores, census, temperature=temperature)
    dense = dense_accuracy(model.with_positional(scores), sequences, temperature=temperature)
    for name in ("relation", "answer", "end_to_end"):
        assert_agree(getattr(fast, name), getattr(dense, name))


def test_the_loss_is_right_where_the_true_relation_underflows():
    table = affine_relations(7, count=10, generator=seeded(0))
    sequences = sample_sequences(table, 30, generator=seeded(0))
    theta = torch.tensor([3.0, 0, 0, 3, 0, 0], dtype=torch.float64, requires_grad=True)
    logits = torch.stack(
        [
            relation_logits(table, subjects, answers[:2], theta.softmax(0))
            for subjects, answers in zip(sequences.subjects, sequences.answers, strict=True)
        ]
    )
    expected = torch.nn.functional.cross_entropy(logits / 1e-5, sequences.relation)
    loss = relation_loss(theta, take_census(table, sequences), 1e-5)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(jacobian([loss], theta), jacobian([expected], theta))


def test_relation_logits_are_table_two():
    table = torch.tensor([[0, 1, 2], [1, 0, 2], [0, 2, 1], [1, 2, 0], [2, 0, 1], [2, 1, 0]])
    attention = torch.tensor([0.3, 0.25, 0.2, 0.12, 0.08, 0.05], dtype=torch.float64)
    v1, v2, v3, v4, v5, _ = attention
    expected = [
        (v1 + v2) ** 2 + (v3 + v4) ** 2 + v5**2,
        (v1 + v4) ** 2 + (v2 + v3) ** 2 + v5**2,
        (v5 + v4) ** 2 + (v1 + v2) ** 2 + v3**2,
        (v5 + v2) ** 2 + (v1 + v4) ** 2 + v3**2,
        (v5 + v4) ** 2 + (v3 + v2) ** 2 + v1**2,
        (v5 + v2) ** 2 + (v3 + v4) ** 2 + v1**2,
    ]
    prompt = torch.arange(3), torch.arange(2)
    assert_agree(relation_logits(table, *prompt, attention), torch.stack(expected))
    assert relation_logits(table.int(), *prompt, attention.float()).dtype == torch.float32


def test_relation_logits_stay_true_for_repeated_tokens_and_relations():
    table = all_relations(4)[[0, 5, 5, 17]]
    model = constructed_model(table, generator=seeded(0))
    attention = torch.rand(2, 6, dtype=torch.float64, generator=seeded(1))
    stream = model.embeddings[8] + attention @ model.embeddings[[1, 4 + 2, 3, 4 + 2, 1, 8]]
    expected = model.memory(stream) @ model.embeddings[model.relations].T
    logits = relation_logits(table, torch.tensor([1, 3, 1]), torch.tensor([2, 2]), attention)
    assert_agree(logits, expected)


def test_end_to_end_follows_the_decoded_relation_even_when_it_is_wrong():
    table = all_relations(3)
    census = take_census(table, all_sequences(table))
    omega = torch.tensor([0.0, 0, 0, 0, 5, 0, 0], dtype=torch.float64)

    def accuracy(*attention):
        scores = Positional(torch.tensor(attention, dtype=torch.float64).log(), omega)
        result = positional_accuracy(scores, census, temperature=None)
        return [part.mean().item() for part in (result.relation, result.answer, result.end_to_end)]

    assert accuracy(0.15, 0.15, 0.35, 0.35, 0, 0) == [1, 1, 1]
    # The confusing relation agrees with the true one on the query, and a mismatched one does not.
    assert accuracy(0.35, 0.15, 0.15, 0.35, 0, 0) == [0, 1, 1]
    assert accuracy(0.3, 0.3, 0, 0.1, 0.3, 0) == [0, 1, 0]


@pytest.mark.parametrize(("n", "count"), [(6, 40), (300, 20)])
def test_the_kinds_of_sequence_are_those_of_their_definitions(n, count):
    table = random_relations(n, count=count, generator=seeded(0))
    sequences = sample_sequences(table, 60, generator=seeded(1))
    census = take_census(table, sequences)
    said, (a1, a2, _) = table[:, sequences.subjects], sequences.answers.T
    assert census.counts.sum(1).eq(count).all()
    assert census.consistent.long().equal(((said[..., 0] == a1) & (said[..., 1] == a2)).sum(0))
    assert census.confusing.equal(((said[..., 0] == a2) & (said[..., 1] == a1)).any(0))


def test_a_census_of_a_million_facts_has_the_counts_of_the_affine_maps():
    n = 101
    table = affine_relations(n)
    census = take_census(table, sample_sequences(table, 60, generator=seeded(0)))
    matched = (patterns(2) < 3).sum(1)
    expected = torch.tensor([(n - 3) * (n - 4), n - 3, 1], dtype=torch.float64)[matched]
    assert table.numel() > 10**6 and len(matched) == 13
    assert census.counts.equal(expected.expand(60, -1))


def test_the_first_sequences_of_a_census_are_a_data_set():
    table = random_relations(5, count=12, generator=seeded(0))
    sequences = sample_sequences(table, 10, generator=seeded(0))
    theta = torch.linspace(0, 1, 6, dtype=torch.float64)
    census = take_census(table, sequences)
    expected = [relation_loss(theta, take_census(table, sequences[:m]), 0.1) for m in (3, 10)]
    losses = relation_loss(theta, stack([census.first(3), census.first(10)]), 0.1)
    assert_agree(losses, torch.stack(expected))


def test_resampling_is_multinomial():
    table = all_relations(3)
    census = take_census(table, all_sequences(table)[:3])
    shares = torch.tensor([0.7, 0.3, 0.0], dtype=torch.float64)
    runs = stack([replace(census, weights=shares)] * 2000)
    weights = runs.resample(10**12, generator=seeded(0)).weights
    assert_agree(weights.sum(1), torch.ones(2000, dtype=torch.float64))
    assert weights[:, 2].eq(0).all()
    assert weights[:, 0].mean() == pytest.approx(0.7, abs=1e-7)
    assert weights[:, 0].std() == pytest.approx(math.sqrt(0.21 / 10**12), rel=0.1)

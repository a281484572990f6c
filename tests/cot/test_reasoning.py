import dataclasses

import pytest
import torch

from iclbook.cot import (
    attend,
    clean_prompts,
    cyclic_steps,
    majority_vote,
    noisy_prompts,
    reason,
    shifted_patterns,
    train,
    training_patterns,
)
from iclbook.lab import seeded


@pytest.fixture(scope="module")
def vocabulary():
    return training_patterns(2, seeded(0))


@pytest.fixture(scope="module")
def shifted(vocabulary):
    return shifted_patterns(vocabulary, seeded(1))


@pytest.fixture(scope="module")
def model(vocabulary):
    return train(vocabulary, seeded(2), updates=300, lr=60)


def plain_output(score, words, codes, examples, chain):
    """The talk's formula on an explicit matrix of tokens, for one prompt and a chain so far."""
    tokens = torch.stack(
        [
            torch.cat([words[row[k]] + codes[k], words[row[k + 1]]])
            for row in [*examples, chain]
            for k in range(len(row) - 1)
        ]
    )
    dim = words.shape[1]
    query = torch.cat([words[chain[-1]] + codes[len(chain) - 1], torch.zeros(dim)])
    return (tokens @ score @ query).softmax(0) @ tokens[:, dim:]


def test_the_indexed_model_is_the_dense_one_in_output_and_gradient(shifted):
    prompts = noisy_prompts(shifted, cyclic_steps(0.3), 3, seeded(0), examples=4)
    score = torch.randn(2, 60, 60, generator=seeded(1), requires_grad=True)
    chain = torch.cat([prompts.query[..., None], prompts.answers], -1)
    fast, _ = attend(score, prompts, chain, torch.arange(3).expand(2, 3))
    plain = torch.stack(
        [
            plain_output(
                score[r],
                shifted.vectors[r],
                shifted.codes[r],
                prompts.examples[r, k],
                chain[r, k, : k + 1],
            )
            for r in range(2)
            for k in range(3)
        ]
    ).view_as(fast)
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(f.square().sum(), score) for f in (fast, plain))
    )


def test_reasoning_feeds_back_its_own_answers_and_never_sees_the_true_ones(shifted):
    prompts = noisy_prompts(shifted, cyclic_steps(0.3), 20, seeded(0), examples=4)
    score = torch.randn(2, 60, 60, generator=seeded(1))
    answers = reason(score, dataclasses.replace(prompts, answers=None))
    assert (answers[0, :, 0] != prompts.answers[0, :, 0]).any()
    for examples, query, answer in zip(
        prompts.examples[0], prompts.query[0], answers[0], strict=True
    ):
        chain = [query]
        for _ in range(3):
            output = plain_output(score[0], shifted.vectors[0], shifted.codes[0], examples, chain)
            chain.append((shifted.clean[0] - output).norm(dim=-1).argmin())
        assert torch.equal(torch.stack(chain[1:]), answer)


def test_the_majority_vote_runs_in_a_rehearsals_precision(vocabulary):
    prompts = clean_prompts(vocabulary, 20, seeded(0))
    torch.set_default_dtype(torch.float64)
    try:
        assert torch.equal(majority_vote(prompts, seeded(1)), prompts.answers)
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_trained_chain_agrees_with_the_majority_vote_and_an_untrained_one_does_not(
    model, vocabulary, shifted
):
    # Mistakes agree here, so the vote on a plain prompt is wrong, and the model must follow it.
    matrices = cyclic_steps(0.65**3, primacy=2 - 1 / 0.65)
    chain = noisy_prompts(shifted, matrices, 100, seeded(0), examples=300)
    untrained = train(vocabulary, seeded(0), updates=0)

    def agreement(candidate, prompts):
        return (
            (reason(candidate.score, prompts) == majority_vote(prompts, seeded(1))).float().mean()
        )

    assert min(agreement(model, chain), agreement(model, chain.without_steps())) > 0.95
    assert agreement(untrained, chain) < 0.5


def test_training_starts_from_even_attention_and_stops_when_asked(vocabulary):
    history = train(vocabulary, seeded(0), until_loss=0.1).history.groupby("update").mean()
    # 8 of about 61 tokens match the query in step and pattern.
    assert history.both.iloc[0] == pytest.approx(8 / 61, abs=0.005)
    assert history.loss.iloc[-1] < 0.1 and history.index[-1] < 30
    assert history.drop(columns=["run", "loss"]).sum(axis=1).tolist() == pytest.approx(
        [1] * len(history)
    )


def test_patterns_are_orthonormal_and_the_shifted_ones_lie_in_their_span(vocabulary, shifted):
    for basis in (torch.cat([v.clean, v.codes], dim=1) for v in (vocabulary, shifted)):
        torch.testing.assert_close(basis @ basis.mT, torch.eye(basis.shape[1]).repeat(2, 1, 1))
    torch.testing.assert_close(
        shifted.clean @ vocabulary.clean.mT @ vocabulary.clean, shifted.clean
    )
    noise = shifted.vectors[:, 10:].unflatten(1, (-1, 10)) - shifted.clean[:, None]
    assert torch.allclose(noise.norm(dim=-1), torch.tensor(0.2))


@pytest.mark.parametrize("in_span", [0, 0.3])
def test_turned_patterns_are_orthonormal_with_the_stated_part_in_the_span(vocabulary, in_span):
    turned = shifted_patterns(vocabulary, seeded(0), patterns=7, in_span=in_span).clean
    basis = torch.cat([turned, vocabulary.codes], dim=1)
    torch.testing.assert_close(basis @ basis.mT, torch.eye(10).repeat(2, 1, 1))
    inside = (turned @ vocabulary.clean.mT).square().sum(-1)
    torch.testing.assert_close(inside, torch.full((2, 7), float(in_span)))


def test_an_example_goes_on_from_its_mistakes_at_the_stated_rate(vocabulary):
    prompts = clean_prompts(vocabulary, 2000, seeded(0), share=1, mistakes=0.3)
    on_track = 1.0
    for step in range(3):
        # An example that has strayed comes back only by a mistake, one time in 19.
        on_track = on_track * 0.7 + (1 - on_track) * 0.3 / 19
        seen = prompts.examples[..., step + 1] == prompts.answers[..., step, None]
        assert seen.float().mean().item() == pytest.approx(on_track, abs=0.006)


def test_a_function_changes_the_examples_and_never_the_query(vocabulary):
    def last_is_zero(right, step, generator):
        return right.zero_() if step == 2 else right

    clean = clean_prompts(vocabulary, 50, seeded(0))
    spoiled = clean_prompts(vocabulary, 50, seeded(0), mistakes=last_is_zero)
    assert torch.equal(spoiled.examples, clean.examples * torch.tensor([1, 1, 1, 0]))
    assert torch.equal(spoiled.answers, clean.answers)


def test_training_on_mistakes_ends_at_the_loss_of_a_vote():
    one_step = training_patterns(2, seeded(0), steps=1)
    history = train(one_step, seeded(1), updates=200, mistakes=0.3).history
    # The mean of 8 one-hot votes, drawn from `shown`: its squared bias and its variance.
    shown = torch.tensor([0.7] + [0.3 / 19] * 19)
    vote = ((shown - torch.eye(20)[0]).square().sum() + (shown * (1 - shown)).sum() / 8) / 2
    assert history.groupby("run").loss.last().mean() == pytest.approx(vote.item(), rel=0.15)


def test_clean_prompts_follow_permutations_that_are_uniform(vocabulary):
    prompts = clean_prompts(vocabulary, 2000, seeded(0))
    query = torch.cat([prompts.query[..., None], prompts.answers], -1)[:, :, None]
    matches = prompts.examples == query
    # A permutation keeps equal patterns equal and different ones different.
    assert (matches == matches[..., :1]).all() and (matches.sum(2) == 8).all()
    for column in query.flatten(0, 2).T:
        assert (column.bincount() / 4000 - 1 / 20).abs().max() < 0.015


@pytest.mark.parametrize("decoy", [False, True])
def test_noisy_prompts_have_the_stated_share_and_transitions(shifted, decoy):
    matrices = cyclic_steps(0.1, primacy=0.4)
    prompts = noisy_prompts(shifted, matrices, 4000, seeded(0), examples=13, share=0.3, decoy=decoy)
    shown = prompts.examples % 10
    matches = shown[..., 0] == prompts.query[..., None] % 10
    assert matches.float().mean().item() == pytest.approx(0.3, abs=0.003)
    assert (len(shown[0, 0, :, 0].unique()) == 2) is decoy
    assert prompts.examples.min() >= 10 and prompts.query.min() >= 10
    assert torch.equal(prompts.answers, (prompts.query[..., None] + torch.tensor([1, 3, 6])) % 10)
    for step, matrix in enumerate(matrices):
        counts = (10 * shown[..., step] + shown[..., step + 1]).flatten().bincount().view(10, 10)
        assert (counts / counts.sum(1, keepdim=True) - matrix).abs().max() < 0.02


def test_impossible_settings_are_refused(vocabulary, shifted):
    g = seeded(0)
    for call, cause in [
        (lambda: training_patterns(1, g, patterns=28), "30 dimensions hold 2 to 27"),
        (lambda: shifted_patterns(vocabulary, g, patterns=21), "span 2 to 20"),
        (lambda: shifted_patterns(vocabulary, g, noise=-1), "noise"),
        (lambda: shifted_patterns(vocabulary, g, in_span=1.5), "in_span"),
        (lambda: shifted_patterns(vocabulary, g, in_span=0.5), "for 7 patterns, not 10"),
        (lambda: train(vocabulary, g, mistakes=-0.1), "from 0 to 1"),
        (lambda: train(vocabulary, g, mistakes=lambda right, *_: right + 20), "0 to 19"),
        (lambda: train(vocabulary, g, mistakes=lambda right, *_: right / 2), "whole numbers"),
        (lambda: train(vocabulary, g, mistakes=lambda *_: None), "tensor of shape"),
        (lambda: clean_prompts(vocabulary, 1, g, share=1.5), "share"),
        (lambda: clean_prompts(vocabulary, 1, g, examples=0), "examples"),
        (lambda: noisy_prompts(shifted, cyclic_steps(0.5, steps=4), 1, g, examples=1), "3 steps"),
        (lambda: train(vocabulary, g, lr=0), "lr"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()

import copy

import pytest
import torch
from torch.testing import assert_close

from iclbook.benchmarks.icl import train_in_turn, train_together
from iclbook.icl import (
    OneLayer,
    PromptSource,
    balanced_tasks,
    draw_patterns,
    evaluate,
    run_generators,
    shifted_prompts,
    train,
    unseen_tasks,
)


def plain_output(model, run, tokens):
    """The formula of Li's talk for one prompt, a token at a time."""
    *examples, query = tokens
    w_q, w_k, w_v, w_o = model.w_q[run], model.w_k[run], model.w_v[run], model.w_o[run]
    attention = torch.stack([(w_k @ p) @ (w_q @ query) for p in examples]).softmax(0)
    mixed = sum(w_v @ p * weight for p, weight in zip(examples, attention, strict=True))
    return model.a[run] @ torch.relu(w_o @ mixed)


def plain_outputs(model, prompts):
    return torch.stack(
        [
            torch.stack([plain_output(model, run, tokens) for tokens in batch])
            for run, batch in enumerate(prompts.tokens())
        ]
    )


def test_the_model_computes_the_talks_formula(model, source, generators):
    prompts = source.draw(5, generators)
    assert_close(model(prompts), plain_outputs(model, prompts))


def test_training_is_sgd_on_each_runs_hinge_loss(model, source):
    twin = copy.deepcopy(model)
    history = train(
        model, source, run_generators(1, "", 3), steps=4, learning_rate=0.5, batch=6, keep_every=2
    )
    assert list(history) == [0, 2, 4]
    assert_close(history[0].state_dict(), twin.state_dict())
    generators, weights = run_generators(1, "", 3), [twin.w_q, twin.w_k, twin.w_v, twin.w_o]
    for _ in range(4):
        prompts = source.draw(6, generators)
        losses = (1 - prompts.answers * plain_outputs(twin, prompts)).clamp(min=0)
        gradients = torch.autograd.grad(losses.sum() / 6, weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.data -= 0.5 * gradient
    assert_close(model.state_dict(), twin.state_dict())


def test_a_seed_trains_the_same_alone_and_in_a_batch():
    together, alone = train_together([3, 1, 4], steps=20), train_in_turn([3, 1, 4], steps=20)
    assert_close(together, alone, atol=1e-7, rtol=0)
    assert (together - train_together([3, 1, 4], steps=1)).abs().max() > 1e-5


def test_training_solves_unseen_tasks(generators):
    patterns, seen = draw_patterns(generators), balanced_tasks(6, per_pattern=3)
    model = OneLayer(patterns.width, generators, neurons=40)
    prompts = PromptSource(patterns, unseen_tasks(6, seen)).draw(500, generators)
    assert evaluate(model, prompts).hinge.min() > 0.99
    train(model, PromptSource(patterns, seen), generators, steps=700)
    assert evaluate(model, prompts)[["hinge", "error"]].max(axis=None) < 0.01


@pytest.mark.parametrize(
    ("margin", "hinge", "error"), [(2, 0, 0), (0.25, 0.75, 0), (0, 1, 1), (-1, 2, 1)]
)
def test_hinge_and_error_at_a_known_margin(source, generators, margin, hinge, error):
    scores = evaluate(lambda prompts: margin * prompts.answers, source.draw(4, generators))
    assert scores.to_dict("list") == {"run": [0, 1, 2], "hinge": [hinge] * 3, "error": [error] * 3}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"steps": 0}, "steps must be positive"),
        ({"keep_every": 0}, "keep_every must be positive"),
        ({"momentum": 1}, "momentum must be"),
        ({"learning_rate": 1e200}, "diverged"),
    ],
)
def test_impossible_training_is_refused(model, source, generators, settings, cause):
    with pytest.raises(ValueError, match=cause):
        train(model, source, generators, **{"steps": 5, **settings})


def test_a_model_refuses_prompts_of_another_shape(source, generators):
    prompts = source.draw(2, generators)
    with pytest.raises(ValueError, match="1 in the model and 3 in the prompts"):
        OneLayer(40, generators[:1])(prompts)
    with pytest.raises(ValueError, match="width 32, got 40"):
        OneLayer(32, generators)(prompts)


def test_output_signs_alternate_or_are_each_runs_own_coin_flips(generators):
    assert OneLayer(40, generators, neurons=4).a.tolist() == [[0.25, -0.25, 0.25, -0.25]] * 3
    signs = OneLayer(40, generators, neurons=2048, random_signs=True).a * 2048
    assert set(signs.unique().tolist()) == {-1, 1}
    for products in (signs, signs[0] * signs[1], signs[:, 1:] * signs[:, :-1]):
        assert products.mean().abs() < 0.07


def test_shifted_prompts_have_the_settings_asked_for(patterns, generators):
    prompts = shifted_prompts(
        patterns, 500, generators, coefficient_sum=0.7, noise=2.0, alpha=0.6, length=9
    )
    coefficients = prompts.patterns.relevant @ patterns.relevant.mT / 9
    assert_close(coefficients.sum(-1), torch.full((3, 3), 0.7).double(), atol=1e-5, rtol=0)
    assert prompts.labels.shape == (3, 500, 9)
    assert prompts.noise.abs().max().item() == pytest.approx(2, abs=0.01)
    assert prompts.matches.float().mean().item() == pytest.approx(0.3, abs=0.015)

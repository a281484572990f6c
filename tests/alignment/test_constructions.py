import dataclasses
import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from iclbook.alignment import (
    Context,
    Limits,
    autograd_step,
    build_bradley_terry,
    build_many_queries,
    build_plackett_luce,
    build_position_masks,
    constructed_step,
    random_context,
    ranking_loss,
)
from iclbook.lab import seeded


def plain_step(x, responses, rewards, weight, lr, causal=False):
    """Autograd on the loss as the paper writes it, sharing no code with the package."""

    def step(count):
        w = weight.clone().requires_grad_()
        order = sorted(range(count), key=lambda j: -rewards[j])
        scores = -((w @ x - responses[order]) ** 2).sum(-1)
        loss = sum(torch.logsumexp(scores[k:], 0) - scores[k] for k in range(count))
        return -lr * torch.autograd.grad(loss, w)[0] @ x

    n = len(rewards)
    return torch.stack([step(i + 1) for i in range(n)] if causal else [step(n)] * n)


def tensors(context):
    return context.x, context.responses, context.rewards, context.weight


def assert_close(actual, expected, tolerance=1e-9):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("n", [1, 2, 3, 5, 17, 40, 64])
def test_step_matches_autograd(n, causal):
    inputs = tensors(random_context(n, seeded(n)))
    assert_close(constructed_step(*inputs, 0.1, causal), plain_step(*inputs, 0.1, causal))


@given(
    n=st.integers(2, 12),
    dx=st.integers(1, 6),
    dy=st.integers(1, 6),
    x_scale=st.sampled_from([0, 0.01, 1, 7]),
    y_scale=st.sampled_from([0.01, 1, 30]),
    reward_scale=st.sampled_from([1e-9, -1, 1e9]),
    reward_shift=st.sampled_from([0, -50, 1000]),
    causal=st.booleans(),
)
def test_step_at_any_scale(n, dx, dy, x_scale, y_scale, reward_scale, reward_shift, causal):
    x, y, r, w = tensors(random_context(n, seeded(n, dx, dy), dx=dx, dy=dy))
    inputs = x * x_scale, y * y_scale, (r + reward_shift) * reward_scale, w
    assert_close(constructed_step(*inputs, 0.05, causal), plain_step(*inputs, 0.05, causal))


@pytest.mark.parametrize("causal", [False, True])
def test_rewards_one_rounding_step_apart(causal):
    x, y, r, w = tensors(random_context(6, seeded(0)))
    r[4] = math.nextafter(r[1], 2)
    assert_close(constructed_step(x, y, r, w, 0.1, causal), plain_step(x, y, r, w, 0.1, causal))


def test_precision_follows_the_input_and_the_input_is_untouched():
    inputs = [value.float() for value in tensors(random_context(5, seeded(0)))]
    inputs[2] = torch.tensor([3, 1, 4, 0, 2])
    before = [value.clone() for value in inputs]
    assert_close(constructed_step(*inputs, 0.1), plain_step(*inputs, 0.1), 1e-5)
    assert all(map(torch.equal, inputs, before))


def test_ranking_probabilities_sum_to_one():
    context = random_context(4, seeded(0))
    losses = [
        ranking_loss(context.predictions[0], context.responses, torch.tensor(order))
        for order in itertools.permutations(range(4))
    ]
    assert torch.stack(losses).neg().exp().sum().item() == pytest.approx(1)


@pytest.mark.parametrize("causal", [False, True])
def test_the_chapters_oracle_is_the_plain_one(causal):
    context = random_context(7, seeded(0))
    expected = plain_step(*tensors(context), 0.1, causal)
    assert_close(autograd_step(context, 0.1, causal=causal), expected, 1e-12)


def test_one_set_of_weights_serves_every_order():
    context = random_context(4, seeded(0))
    limits = Limits.around(context)
    models = [
        (build_plackett_luce(limits, 0.1), False),
        (build_position_masks(limits, 0.1), True),
        (build_position_masks(limits, 0.1, feed_forward=False), True),
        (build_position_masks(limits, 0.1, feed_forward=False), False),
    ]
    for order in itertools.permutations(range(4)):
        shuffled = dataclasses.replace(context, rewards=context.rewards[list(order)])
        for model, causal in models:
            expected = plain_step(*tensors(shuffled), 0.1, causal)
            assert_close(model.step(shuffled, causal=causal), expected)


def test_architectures_are_those_of_the_theorems():
    pair, many = (Limits.around(random_context(n, seeded(0))) for n in (2, 9))

    def shape(model):
        return [(len(block.heads), bool(block.feed_forward)) for block in model.blocks]

    assert shape(build_bradley_terry(pair, 0.1)) == [(2, False)]
    assert shape(build_plackett_luce(many, 0.1)) == [(3, True)] * 8
    assert shape(build_position_masks(many, 0.1, feed_forward=False)) == [(2, False)] * 8


@pytest.mark.parametrize("n", [2, 6])
def test_stacked_copies_follow_gradient_descent(n):
    context = random_context(n, seeded(0))
    x, y, r, w = tensors(context)
    for _ in range(10):
        w = w + torch.outer(plain_step(x, y, r, w, 0.05)[0], x)
    limits = dataclasses.replace(Limits.around(context), length=20)
    moved = build_plackett_luce(limits, 0.05, steps=10).step(context)
    assert_close(moved + context.predictions, (w @ x).expand(n, -1))


def test_each_query_gets_its_own_step():
    queries = torch.tensor([[1.0, 0], [0.8, 0.6], [0, -1]], dtype=torch.float64)
    context = random_context(4, seeded(0), queries=queries)
    # Rewards need to differ only within a query.
    context = dataclasses.replace(context, rewards=context.rewards[:4].repeat(3))
    groups = zip(queries, context.responses.split(4), context.rewards.split(4), strict=True)
    expected = torch.cat([plain_step(*group, context.weight, 0.1) for group in groups])
    assert_close(build_many_queries(Limits.around(context), 0.1).step(context), expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rewards": torch.tensor([0.2, 0.7, 0.2])}, "tied rewards"),
        ({"rewards": torch.tensor([0.2, math.nan, 0.1])}, "rewards must be finite"),
        ({"x": torch.full((4,), math.inf)}, "x must be finite"),
        ({"weight": torch.full((3, 4), math.nan)}, "weight must be finite"),
        ({"lr": math.nan}, "lr must be finite"),
        ({"rewards": torch.rand(4)}, r"rewards must have shape \(3,\)"),
        ({"weight": torch.ones(4, 3)}, r"weight must have shape \(3, 4\)"),
        ({"x": torch.ones(3, 4)}, "x must have shape"),
        ({"x": torch.ones(0), "weight": torch.ones(3, 0)}, "dx must be positive"),
        ({"responses": torch.ones(3)}, "responses must have shape"),
        ({"responses": torch.ones(0, 3)}, "responses must have shape"),
        ({"rewards": torch.tensor([0, 1e-30, 1])}, "cannot be ranked"),
        ({"responses": torch.full((3, 3), 1e200, dtype=torch.float64)}, "overflowed"),
    ],
)
def test_bad_input_is_refused(change, cause):
    x, y, r, w = tensors(random_context(3, seeded(0)))
    arguments = {"x": x, "responses": y, "rewards": r, "weight": w, "lr": 0.1} | change
    with pytest.raises(ValueError, match=cause):
        constructed_step(**arguments)


@pytest.mark.parametrize(
    ("field", "factor", "limit"),
    [("rewards", 0.5, "gap"), ("rewards", 2, "reward"), ("responses", 50, "length")],
)
def test_a_construction_refuses_input_beyond_its_limits(field, factor, limit):
    context = random_context(4, seeded(0))
    model = build_plackett_luce(Limits.around(context), 0.1)
    beyond = dataclasses.replace(context, **{field: getattr(context, field) * factor})
    with pytest.raises(ValueError, match=f"built for {limit}"):
        model.step(beyond)


def test_a_runaway_prediction_is_refused():
    context = random_context(4, seeded(0))
    with pytest.raises(ValueError, match="outgrew"):
        build_plackett_luce(Limits.around(context), 50, steps=3).step(context)


def test_queries_with_one_code_are_refused():
    x, y, r, w = tensors(random_context(2, seeded(0), queries=torch.eye(2)))
    with pytest.raises(ValueError, match="parallel"):
        Limits.around(Context(x, y, r, w, codes=torch.eye(2).double()[[0, 0, 0, 0]]))

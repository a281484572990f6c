import math

import pytest
import torch

from iclbook.alignment import (
    gradient_descent,
    held_out_tasks,
    prediction_errors,
    ranking_loss,
    simple_baselines,
)
from iclbook.alignment.prefix_loss import PrefixLoss
from iclbook.alignment.tasks import RECIPES, draw_tasks
from iclbook.alignment.training import training_loss
from iclbook.benchmarks.alignment import looped_descent, looped_loss
from iclbook.lab import seeded


def some_tasks(recipe, count=4):
    return draw_tasks(recipe, count, seeded(0)).to(torch.float64)


@pytest.mark.parametrize(("recipe", "correlation"), [("written", 0), ("released", 1)])
def test_tasks_have_the_law_of_random_matrices(recipe, correlation):
    tasks = some_tasks(recipe, 4000)
    rewards, length = tasks.rewards[..., None], tasks.queries.norm(dim=-1, keepdim=True)
    distractors = (tasks.responses - rewards * tasks.targets[:, None]) / (1 - rewards)
    columns = [tasks.targets, distractors[:, 0], distractors[:, 1]]
    covariance = torch.stack([(column / length).flatten() for column in columns]).cov()
    expected = torch.tensor([[1, 0, 0], [0, 1, correlation], [0, correlation, 1]]).double()
    torch.testing.assert_close(covariance, expected, atol=0.04, rtol=0)


@pytest.mark.parametrize("noise", [0, 0.25, 1])
def test_noise_replaces_that_share_of_rewards_and_nothing_else(noise):
    clean, noisy = held_out_tasks("written", 0), held_out_tasks("written", 0, noise=noise)
    assert (clean.rewards != noisy.rewards).double().mean() == pytest.approx(noise, abs=0.02)
    assert torch.equal(clean.responses, noisy.responses)


def test_errors_of_known_predictions():
    tasks = some_tasks("written")
    predictions = torch.tensor([1.0, 0, -1, 3])[:, None] * tasks.targets[:, None]
    errors = prediction_errors(predictions, tasks, range(4))
    assert list(errors["cosine"]) == pytest.approx([0, 1, 2, 0])
    assert list(errors["squared"]) == pytest.approx([0, 1, 4, 4])


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("recipe", RECIPES)
def test_loss_and_gradient_match_the_loop(recipe, scale):
    tasks = some_tasks(recipe)
    predictions = scale * torch.randn(4, 20, 5, generator=seeded(1), dtype=torch.float64)
    predictions.requires_grad_()
    fast, plain = (loss(recipe, predictions, tasks) for loss in (training_loss, looped_loss))
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, predictions) for loss in (fast, plain)))


def test_the_written_loss_is_that_of_the_constructions():
    tasks = some_tasks("written")
    loss = PrefixLoss("written", tasks, torch.tensor([7]))(tasks.queries[:, None])
    expected = ranking_loss(tasks.queries[2], tasks.responses[2, :7], tasks.rewards[2, :7])
    torch.testing.assert_close(loss[2, 0], expected)


def test_equal_scores_make_every_ranking_equally_likely():
    loss = PrefixLoss("released", some_tasks("released"), torch.arange(20))
    expected = [math.lgamma(n + 1) for n in range(20)]
    assert loss(torch.zeros(4, 20, 5).double())[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("recipe", RECIPES)
def test_gradient_descent_matches_separate_optimisers(recipe):
    tasks, shots = some_tasks(recipe, 2), range(2, 21, 6)
    torch.testing.assert_close(
        gradient_descent(recipe, tasks, shots, seeded(1)),
        looped_descent(recipe, tasks, shots, seeded(1)),
        atol=1e-5,
        rtol=0,
    )


def test_simple_baselines_match_their_definitions():
    tasks, shots = some_tasks("written"), [1, 2, 9, 20]
    predictions = simple_baselines(tasks, shots)
    for column, n in enumerate(shots):
        responses, rewards = tasks.responses[3, :n], tasks.rewards[3, :n]
        design = torch.stack([rewards, 1 - rewards], dim=1)
        expected = {
            "mean response": responses.mean(0),
            "best response": responses[rewards.argmax()],
            "least squares": (design.pinverse() @ responses if n > 1 else responses)[0],
        }
        torch.testing.assert_close({k: v[3, column] for k, v in predictions.items()}, expected)


def test_two_examples_solve_a_released_task_exactly():
    tasks = some_tasks("released")
    prediction = simple_baselines(tasks, [2])["least squares"][:, 0]
    torch.testing.assert_close(prediction, tasks.targets, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda tasks: held_out_tasks("printed", 0), "unknown recipe"),
        (lambda tasks: held_out_tasks("written", 0, noise=math.nan), "probability"),
        (lambda tasks: draw_tasks("written", 0, seeded(0)), "positive"),
        (lambda tasks: simple_baselines(tasks, [0]), "between 1 and 20"),
        (lambda tasks: gradient_descent("written", tasks, [21], seeded(0)), "between 1 and 20"),
        (lambda tasks: gradient_descent("written", tasks, [2], seeded(0), lr=0), "lr"),
        (lambda tasks: prediction_errors(tasks.targets, tasks, [1]), "shape"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call(some_tasks("written"))

import math

import pytest
import torch

from iclbook.benchmarks.recall import as_one_batch, draw_runs, one_by_one
from iclbook.lab import seeded
from iclbook.recall import (
    affine_relations,
    all_relations,
    all_sequences,
    answer_logits,
    perturbed_descent,
    positional_accuracy,
    random_relations,
    relation_loss,
    sample_sequences,
    stack,
    take_census,
    train_positional,
)
from iclbook.recall.gradient import loss_gradient

THREE = take_census(all_relations(3), all_sequences(all_relations(3))[:1])


def descend(census=THREE, **changes):
    options = {"temperature": 0.05, "learning_rates": (0.25, 0.25), "steps": (1, 0), "radius": 0.0}
    return perturbed_descent(census, generator=seeded(0), **options | changes)


def test_the_first_step_is_the_gradient_of_appendices_b_and_d():
    path = descend(learning_rates=(0.01, 1.0))
    theta_gradient = torch.tensor([-1.0, 0, -1, 0, 2, 0], dtype=torch.float64) / (54 * 0.05)
    slopes = torch.tensor([58.0, -54, 58, -54, 58, -54, -12], dtype=torch.float64)
    omega_gradient = (slopes / 3 + torch.tensor([18, 18, 18, 18, -94, 18, 4])) / (343 * 0.05)
    torch.testing.assert_close(path.theta[1], -0.01 * theta_gradient)
    torch.testing.assert_close(path.omega[1], -0.01 * omega_gradient)


def test_each_stage_has_its_own_step_size():
    first = descend(learning_rates=(0.1, 9.0), steps=(3, 0))
    second = descend(learning_rates=(9.0, 0.1), steps=(0, 3))
    assert len(first.theta) == len(second.theta) == 5
    assert first.theta[-1].equal(second.theta[-1])


def test_the_perturbation_is_uniform_in_one_ball():
    path = descend(stack([THREE] * 4000), radius=0.5)
    jump = torch.cat([path.theta[2] - path.theta[1], path.omega[2] - path.omega[1]], 1) / 0.5
    volume = jump.norm(dim=1) ** 13
    assert (volume.sort().values - torch.linspace(0, 1, 4000)).abs().max() < 0.03
    assert jump.mean(0).abs().max() < 0.02


def test_both_orders_change_nothing_on_a_population():
    options = {"steps": (3, 5), "radius": 0.1}
    both, one = descend(both_orders=True, **options), descend(**options)
    torch.testing.assert_close(both.theta, one.theta)
    torch.testing.assert_close(both.omega, one.omega)


def test_only_the_perturbation_breaks_the_symmetry():
    options = {"steps": (200, 150), "both_orders": True}
    stuck = descend(**options).theta
    assert stuck[:, :2].equal(stuck[:, 2:4])
    escaped = descend(radius=1e-5, **options).theta[-1].softmax(0)
    assert sorted(escaped[:4]) == pytest.approx([0.133, 0.133, 0.367, 0.367], abs=0.01)


def test_algorithm_one_needs_both_of_its_stages():
    table = affine_relations(5, count=10, generator=seeded(0))
    census = take_census(table, all_sequences(table))
    temperature, log = 0.002, math.log(500)
    path = descend(
        census,
        temperature=temperature,
        learning_rates=(30 * temperature**1.5 * log, 1000 * temperature**2),
        steps=(1, 1000),
        radius=temperature**3,
    )
    accuracy = positional_accuracy(path[::1001], census, temperature=temperature)
    tied = positional_accuracy(path[1], census, temperature=temperature).relation
    torch.testing.assert_close(tied, 1 - census.confusing.double() / 2, atol=0.01, rtol=0)
    assert accuracy.end_to_end[0].min() < 0.5 and accuracy.end_to_end[1].min() > 0.99


def test_adam_on_a_batch_of_censuses_is_adam_on_each_dense_model():
    runs = draw_runs(3, 5)
    torch.testing.assert_close(as_one_batch(runs, 40), one_by_one(runs, 40), atol=1e-10, rtol=0)


def test_eight_samples_teach_a_million_facts():
    table = affine_relations(127, count=8001, generator=seeded(0))
    train, test = (
        take_census(table, sample_sequences(table, count, generator=seeded(count)))
        for count in (8, 100)
    )
    trained = train_positional(train, temperature=0.05, steps=500)
    assert positional_accuracy(trained, test, temperature=None).end_to_end.min() == 1


@pytest.mark.parametrize("temperature", [1.0, 0.05, 1e-5])
@pytest.mark.parametrize("examples", [2, 3])
def test_the_closed_form_gradient_is_autograds(temperature, examples):
    generator = seeded(examples)
    tables = [random_relations(6, count=30, generator=generator) for _ in range(3)]
    census = stack(
        [
            take_census(table, sample_sequences(table, 9, generator=generator, examples=examples))
            for table in tables
        ]
    ).first(7)
    theta, omega = (
        torch.randn(3, 2 * examples + extra, dtype=torch.float64, generator=generator)
        for extra in (2, 3)
    )
    ours = loss_gradient(census, temperature)(torch.cat([theta, omega], -1))
    first = relation_loss(theta.requires_grad_(), census, temperature)
    attention = omega.requires_grad_().softmax(-1)
    second = answer_logits(torch.arange(6)[None], torch.arange(examples + 1), 0, attention)
    (first - (second / temperature).log_softmax(-1)[:, examples]).sum().backward()
    torch.testing.assert_close(ours, torch.cat([theta.grad, omega.grad], -1))

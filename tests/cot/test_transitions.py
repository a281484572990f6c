import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from iclbook.cot import cyclic_steps, transition_stats
from iclbook.lab import seeded


def brute_force(matrices):
    """τ, τ_o and Condition 1 from a list of every path."""
    steps, size = len(matrices), len(matrices[0])
    taus, peaks, condition = [], [], True
    for start in range(size):
        correct, ends = [start], [0.0] * size
        for matrix in matrices:
            correct.append(max(range(size), key=matrix[correct[-1]].__getitem__))
        for rest in itertools.product(range(size), repeat=steps):
            path = [start, *rest]
            probability = math.prod(matrices[k][path[k]][path[k + 1]] for k in range(steps))
            ends[path[-1]] += probability
            if path == correct:
                taus.append(probability)
        peaks.append(max(ends))
        condition &= ends.index(max(ends)) == correct[-1]
    return min(taus), min(peaks), condition


@pytest.mark.parametrize("sharpness", [0.5, 8])
@given(steps=st.integers(1, 4), size=st.integers(2, 4), seed=st.integers(0, 99))
def test_stats_match_brute_force(steps, size, seed, sharpness):
    logits = torch.randn(steps, size, size, generator=seeded(seed), dtype=torch.float64)
    matrices = (sharpness * logits).softmax(-1)
    stats, (tau, tau_o, condition) = transition_stats(matrices), brute_force(matrices.tolist())
    assert (stats.tau.item(), stats.tau_o.item()) == pytest.approx((tau, tau_o), abs=1e-12)
    assert stats.condition_one is condition


def test_the_talks_example():
    stats = transition_stats([[[0.6, 0.4], [0.4, 0.6]], [[0.4, 0.6], [0.8, 0.2]]])
    assert stats.end_to_end.flatten().tolist() == pytest.approx([0.56, 0.44, 0.64, 0.36])
    assert stats.trajectories.tolist() == [[0, 0, 1], [1, 1, 0]]
    assert (stats.tau.item(), stats.tau_o.item()) == pytest.approx((0.36, 0.56), abs=1e-12)
    assert not stats.condition_one


@pytest.mark.parametrize(("tau", "primacy"), [(0.1, 0.2), (0.56, 0.8), (1, 1)])
def test_cyclic_steps_have_the_tau_and_primacy_asked_for(tau, primacy):
    matrices = cyclic_steps(tau, primacy=primacy)
    first, second = matrices.topk(2).values.unbind(-1)
    assert transition_stats(matrices).tau.item() == pytest.approx(tau)
    torch.testing.assert_close(1 - second / first, torch.full_like(first, primacy))


@pytest.mark.parametrize(("p", "holds"), [(0.74, False), (0.76, True)])
def test_agreeing_mistakes_break_condition_one_below_three_quarters(p, holds):
    assert transition_stats(cyclic_steps(p**3, primacy=2 - 1 / p)).condition_one is holds
    assert transition_stats(cyclic_steps(p**3)).condition_one


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: transition_stats([[[0.6, 0.4], [0.5, 0.6]]]), r"\[0, 1\] does not sum to 1"),
        (lambda: transition_stats([[[0.5, 0.5], [0.4, 0.6]]]), "tie"),
        (lambda: transition_stats([[[1.2, -0.2], [0.4, 0.6]]]), "not negative"),
        (lambda: transition_stats([[[math.nan, 1], [0.4, 0.6]]]), "finite"),
        (lambda: transition_stats(torch.eye(3)), r"shape \(K, M, M\)"),
        (lambda: cyclic_steps(0.9, primacy=0.2), "conflict"),
        (lambda: cyclic_steps(0.1, primacy=0.99), "conflict"),
        (lambda: cyclic_steps(0.0005), "chance"),
    ],
)
def test_impossible_matrices_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()

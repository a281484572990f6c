import math

import pytest
from torch.testing import assert_close

from iclbook.icl import (
    OneLayer,
    PromptSource,
    all_tasks,
    describe_neurons,
    matching_attention,
    pattern_alignment,
)


def test_a_projection_on_the_patterns_aligns_and_attends_fully(model, patterns, generators):
    prompts = PromptSource(patterns, all_tasks(6), length=5, noise=5.0).draw(200, generators)
    relevant = patterns.dictionary[:, :6]
    model.w_q.data = model.w_k.data = relevant.mT @ relevant
    assert pattern_alignment(model, prompts)[["queries", "keys"]].to_numpy() == pytest.approx(1)
    assert_close(matching_attention(model, prompts), prompts.matches.any(-1).double().mean(-1))


def test_alignment_at_initialisation_has_its_closed_form(patterns, generators):
    prompts = PromptSource(patterns, all_tasks(6), length=2, noise=5.0).draw(3000, generators)
    alignment = pattern_alignment(OneLayer(patterns.width, generators).double(), prompts).mean()
    # The mean over κ of 1/√(1 + κ²), and of 1/√(1 + κ² + 1/9) for a token with a label.
    assert alignment["queries"] == pytest.approx(math.asinh(5) / 5, abs=0.008)
    assert alignment["keys"] == pytest.approx(math.asinh(5 / math.sqrt(10 / 9)) / 5, abs=0.005)


def test_neurons_are_described_by_their_rows_of_the_product(model, patterns):
    feature = patterns.dictionary[:, :1].expand(-1, 12, -1)
    rows = feature + model.a.sign()[..., None] * patterns.dictionary[:, -1:]
    model.w_o.data = rows @ model.w_v.detach().inverse()
    neurons = describe_neurons(model, patterns)
    assert neurons.feature.to_numpy() == pytest.approx(6**-0.5, abs=1e-6)
    assert neurons.label.to_numpy() == pytest.approx(neurons.sign.to_numpy())
    assert neurons.query("run == 2 and neuron == 5").norm.item() == pytest.approx(
        model.w_o[2, 5].norm().item()
    )

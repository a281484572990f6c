import pytest
import torch
from torch.testing import assert_close

from iclbook.icl import PromptSource, all_tasks, draw_patterns, study_three_layers
from iclbook.icl.three_layers import ThreeLayers


@pytest.fixture
def source(generators):
    return PromptSource(draw_patterns(generators[:1]), all_tasks(6), length=7)


@pytest.fixture
def deep(source, generators):
    return ThreeLayers(source, 2, generators[0])


def test_the_output_is_read_at_the_query(deep, source, generators):
    prompts = source.draw(4, generators[:1])
    assert_close(deep(prompts)[0], deep.network(prompts.tokens()[0])[:, -1, 0])
    assert deep.network.blocks[0].expand.weight.std().item() == pytest.approx(32**-0.5, 0.05)


def test_flat_attention_gives_matches_their_share(deep, source, generators):
    deep.network.blocks[1].attention.project.weight.data.zero_()
    prompts = source.draw(10, generators[:1])
    shares, attention = prompts.matches.float().mean().expand(2), deep.matching_attention(prompts)
    assert_close(attention[1], shares)
    assert not torch.allclose(attention[0], shares)


def test_a_layers_path_is_what_its_neurons_read_of_a_lone_token(deep):
    block = deep.network.blocks[1]
    # A lone token gets all the attention, and the biases start at zero.
    tokens = deep.network.read_in(torch.eye(40))[:, None]
    assert_close(deep.value_path(1)[0], block.expand(block.attention(tokens, 1))[:, 0].T)


def test_the_best_head_is_chosen_on_other_prompts_than_it_is_judged_on(monkeypatch):
    calls, measure = [], ThreeLayers.matching_attention

    def spy(model, prompts):
        calls.append((prompts.noise, measure(model, prompts)))
        return calls[-1][1]

    monkeypatch.setattr(ThreeLayers, "matching_attention", spy)
    tables = study_three_layers(0, heads=8, steps=1, watched_prompts=2, test_prompts=4)
    (some, choosing), (others, judging) = calls[-2:]
    assert not some.equal(others) and not choosing.argmax(-1).equal(judging.argmax(-1))
    attention = tables["layers"].query("step == 1").attention
    assert attention.tolist() == [judging[i, choosing[i].argmax()] for i in range(3)]

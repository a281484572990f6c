import itertools

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import ks_2samp

from iclbook.lab import Transformer, seeded

VARIANTS = [
    {"attention": attention, "feed_forward": feed_forward, "heads": heads}
    for attention, feed_forward, heads in itertools.product(
        ["softmax", "linear", "summed"], [True, False], [1, 3]
    )
]


def make(**options):
    settings = {"max_tokens": 7, "width": 12, "layers": 2, "heads": 3} | options
    model = Transformer(4, 2, generator=seeded(0), **settings).double()
    # At the initial scale attention is nearly uniform, which would hide mistakes in it.
    for name, parameter in model.named_parameters():
        parameter.data.normal_(std=0.4, generator=seeded(1, name))
    return model


def tokens(length=7):
    return torch.randn(5, length, 4, generator=seeded(2), dtype=torch.float64)


def plain_forward(
    model, sequence, *, attention, feed_forward, heads, causal, normalise_stream=False
):
    """One sequence, head by head and token by token."""
    stream = model.read_in(sequence) + model.positions[: len(sequence)]
    for block in model.blocks:
        query, key, value = block.attention.project(block.attention_norm(stream)).chunk(3, -1)
        mixed = torch.zeros_like(stream)
        for head, i in itertools.product(torch.arange(12).chunk(heads), range(len(stream))):
            seen = i + 1 if causal else len(stream)
            scores = key[:seen, head] @ query[i, head] / len(head) ** 0.5
            weights = {"softmax": scores.softmax(0), "linear": scores / seen, "summed": scores}
            mixed[i, head] = weights[attention] @ value[:seen, head]
        stream = stream + block.attention.merge(mixed)
        if feed_forward:
            stream = stream + block.contract(F.gelu(block.expand(block.hidden_norm(stream))))
        if normalise_stream:
            centred = stream - stream.mean(-1, keepdim=True)
            standard = centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()
            stream = standard * block.stream_norm.weight + block.stream_norm.bias
    return model.read_out(model.final_norm(stream))


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_matches_a_plain_forward_pass(variant, causal):
    model = make(causal=causal, **variant)
    expected = torch.stack([plain_forward(model, t, causal=causal, **variant) for t in tokens()])
    torch.testing.assert_close(model(tokens()), expected)
    torch.testing.assert_close(model(tokens(), every=3), expected[:, ::3])


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_only_the_mask_hides_the_future(variant, causal):
    model, changed = make(causal=causal, **variant), tokens()
    changed[:, 4:] += 1
    assert torch.equal(model(tokens())[:, :4], model(changed)[:, :4]) == causal


@pytest.mark.parametrize("feed_forward", [True, False])
def test_a_normalised_stream_matches_a_plain_forward_pass(feed_forward):
    options = {"attention": "softmax", "heads": 3, "causal": False, "normalise_stream": True}
    model = make(feed_forward=feed_forward, **options)
    expected = [plain_forward(model, t, feed_forward=feed_forward, **options) for t in tokens()]
    torch.testing.assert_close(model(tokens()), torch.stack(expected))


def test_gpt2_blocks_differ_from_gpt2_in_the_outer_biases_alone():
    sizes = {"max_tokens": 58, "width": 96, "layers": 1, "heads": 3}
    plain, mixed = (
        Transformer(5, 96, generator=seeded(0), initialisation=kind, **sizes).state_dict()
        for kind in ("gpt2", "gpt2-blocks")
    )
    differing = {name for name in plain if not plain[name].equal(mixed[name])}
    assert differing == {"read_in.bias", "read_out.bias"}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for name, inputs in (("read_in.bias", 5), ("read_out.bias", 96)):
            theirs = torch.nn.Linear(inputs, 96).bias.detach()
            assert ks_2samp(mixed[name], theirs).pvalue > 1e-4


def test_the_pytorch_initialisation_is_that_of_torchs_own_layers():
    sizes = {"max_tokens": 58, "width": 96, "layers": 1, "heads": 3}
    model = Transformer(5, 96, generator=seeded(0), initialisation="pytorch", **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        pairs = [(model.positions, torch.nn.Embedding(58, 96).weight)]
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                theirs = torch.nn.Linear(layer.in_features, layer.out_features)
                pairs += [(layer.weight, theirs.weight), (layer.bias, theirs.bias)]
    assert len(pairs) == 13
    for pair in pairs:
        assert ks_2samp(*(weights.detach().flatten() for weights in pair)).pvalue > 1e-4


def test_attention_maps_are_causal_distributions():
    maps = make().attention_maps(tokens(6))
    assert maps.shape == (2, 5, 3, 6, 6)
    torch.testing.assert_close(maps.sum(-1), torch.ones(2, 5, 3, 6, dtype=torch.float64))
    assert not maps.triu(1).any()
    torch.testing.assert_close(maps[:, 2:3], make().attention_maps(tokens(6)[2:3]))


def test_weights_come_from_the_generator_alone():
    def weights(seed):
        model = Transformer(4, 2, max_tokens=7, width=12, layers=2, heads=3, generator=seeded(seed))
        return torch.nn.utils.parameters_to_vector(model.parameters())

    assert torch.equal(weights(0), weights(0))
    assert not torch.equal(weights(0), weights(1))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"heads": 5}, "divide"),
        ({"layers": 0}, "positive"),
        ({"attention": "flash"}, "flash"),
        ({"initialisation": "xavier"}, "xavier"),
    ],
)
def test_refuses_impossible_settings(options, cause):
    with pytest.raises(ValueError, match=cause):
        make(**options)


def test_refuses_more_tokens_than_positions():
    with pytest.raises(ValueError, match="7 positions"):
        make()(tokens(8))

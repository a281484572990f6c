"""Where the heads and neurons are, in the families of model that the hooks know."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from iclbook.pretrained.reading import LanguageModel


class Block(NamedTuple):
    """The input of `after_heads` is the heads' outputs, and that of `after_neurons` the neurons'.

    attention: gives its weights as its second output.
    neuron_weights: views with one row for each neuron, of which the last is what it writes.
    queries_and_keys: the matrices that hold them, each with a function that gives a view of the
        values' part of it, or of its gradient.
    """

    attention: nn.Module
    after_heads: nn.Module
    after_neurons: nn.Module
    neuron_weights: tuple[Tensor, ...]
    queries_and_keys: dict[Tensor, Callable[[Tensor], Tensor]]


def _llama(layer: Any) -> Block:
    attention, mlp = layer.self_attn, layer.mlp
    weights = mlp.gate_proj.weight, mlp.up_proj.weight, mlp.down_proj.weight.T
    tuned = {one.weight: lambda matrix: matrix[:0] for one in (attention.q_proj, attention.k_proj)}
    return Block(attention, attention.o_proj, mlp.down_proj, weights, tuned)


def _gpt2(layer: Any) -> Block:
    attention, mlp = layer.attn, layer.mlp
    weights = mlp.c_fc.weight.T, mlp.c_proj.weight
    tuned = {attention.c_attn.weight: lambda matrix: matrix[:, 2 * attention.embed_dim :]}
    return Block(attention, attention.c_proj, mlp.c_proj, weights, tuned)


def _gpt_neox(layer: Any) -> Block:
    attention, mlp = layer.attention, layer.mlp
    weights = mlp.dense_h_to_4h.weight, mlp.dense_4h_to_h.weight.T
    # The rows go head by head: its queries, its keys and its values.
    by_head = -1, 3, attention.head_size
    tuned = {attention.query_key_value.weight: lambda matrix: matrix.unflatten(0, by_head)[:, 2]}
    return Block(attention, attention.dense, mlp.dense_4h_to_h, weights, tuned)


# By name, since other families use the same names for layers that are laid out otherwise.
_LIKE_LLAMA = """
    cohere cohere2 ernie4_5 exaone4 gemma gemma2 gemma3 gemma3_text granite helium llama ministral
    ministral3 mistral olmo olmo2 olmo3 qwen2 qwen3 seed_oss smollm3 stablelm
""".split()  # noqa: SIM905
SHAPES = {"gpt2": _gpt2, "gpt_neox": _gpt_neox} | dict.fromkeys(_LIKE_LLAMA, _llama)


def blocks(model: LanguageModel) -> list[Block]:
    if (family := model.network.config.model_type) not in SHAPES:
        raise ValueError(
            f"cannot look inside this {family} model: the hooks know {', '.join(sorted(SHAPES))}"
        )
    body = model.network.base_model
    body = getattr(body, "language_model", body)
    try:
        return list(map(SHAPES[family], body.h if family == "gpt2" else body.layers))
    except AttributeError:
        raise ValueError("cannot look inside this model: the hooks need float weights") from None


def head_shape(model: LanguageModel) -> tuple[int, int]:
    """The number of layers, and of heads in each."""
    return len(blocks(model)), model.network.config.get_text_config().num_attention_heads


def neuron_norms(model: LanguageModel) -> Tensor:
    """(layers, neurons): the product of the norms of a neuron's incoming and outgoing weights."""
    norms = [[rows.norm(dim=1) for rows in block.neuron_weights] for block in blocks(model)]
    return torch.stack([torch.stack(layer).prod(0) for layer in norms]).detach().cpu()

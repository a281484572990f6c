"""What heads attend to, and what heads and neurons give, in the whole model."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor

from iclbook.pretrained.anatomy import blocks, head_shape, neuron_norms
from iclbook.pretrained.hooks import editing, heads_noted
from iclbook.pretrained.passes import Query, logits_of, passes
from iclbook.pretrained.reading import LanguageModel, Prompt, encode, tail_length


class Activity(NamedTuple):
    """heads: (layers, heads, width), each one's mean output over the prompts' tails.

    neurons: (layers, neurons), each one's mean over the tokens.
    use: (layers, neurons), the root mean square of the vector that each one writes.
    """

    heads: Tensor
    neurons: Tensor
    use: Tensor


def _tails(model: LanguageModel, prompts: Sequence[Prompt]) -> list[Query]:
    encoded = zip(prompts, encode(model, [prompt.text for prompt in prompts]), strict=True)
    return [Query(tokens, tail_length(model, prompt, tokens)) for prompt, tokens in encoded]


def activity(model: LanguageModel, prompts: Sequence[Prompt]) -> Activity:
    """What heads and neurons do on these prompts. A token that a tree shares counts once."""
    layers, heads = head_shape(model)
    sums = torch.zeros(3, *neuron_norms(model).shape)

    def note_neurons(layer: int, outputs: Tensor, _: Tensor) -> None:
        fresh = outputs[one.repeated :]
        sums[:, layer] += torch.stack([(fresh**power).sum(0) for power in range(3)]).cpu()

    with heads_noted(model) as at_ends, editing(model, "after_neurons", note_neurons):
        for one in passes(model.network, _tails(model, prompts)):
            logits_of(model.network, one)
    means = torch.stack([torch.cat(rows).mean(0) for rows in at_ends]).view(layers, heads, -1)
    writes = torch.stack([block.neuron_weights[-1].norm(dim=1) for block in blocks(model)]).cpu()
    return Activity(means.cpu(), sums[1] / sums[0], (sums[2] / sums[0]).sqrt() * writes)


def attention(model: LanguageModel, prompts: Sequence[Prompt]) -> Tensor:
    """(prompts, layers, heads, spans): the last token's attention to each span of its prompt."""
    network, texts = model.network, [prompt.text for prompt in prompts]
    queries = [Query(tokens) for tokens in encode(model, texts)]
    at_ends: list[Tensor] = []
    shares: list[Tensor] = []

    def note_ends(_: Any, __: Any, outputs: tuple[Tensor, ...]) -> None:
        # All layers' weights together could outgrow the model.
        at_ends.append(outputs[1][0, :, one.ends].cpu())

    with ExitStack() as undo:
        for block in blocks(model):
            undo.enter_context(block.attention.register_forward_hook(note_ends))
        undo.callback(network.set_attn_implementation, network.config._attn_implementation)
        # The fused kernels never form the weights.
        network.set_attn_implementation("eager")
        for one in passes(network, queries):
            at_ends.clear()
            logits_of(network, one)
            weights = torch.stack(at_ends)
            shares += [weights[:, :, end, path] for end, path in enumerate(one.paths)]
    offsets = model.tokenizer(texts, return_offsets_mapping=True, verbose=False)["offset_mapping"]
    inside = [
        torch.tensor([[start < end <= stop for start, stop in prompt.spans] for _, end in tokens])
        for prompt, tokens in zip(prompts, offsets, strict=True)
    ]
    return torch.stack([s @ i[: s.shape[-1]].to(s) for s, i in zip(shares, inside, strict=True)])

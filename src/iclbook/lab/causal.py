"""What is known of a causal language model: how far it reads, and which shortcuts it allows."""

import inspect
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

Tokens = tuple[int, ...]

# In these, tokens meet only in attention, which obeys the mask and the positions that it is given.
# No signature or setting shows that, so the tests compare each one with plain forward passes.
ORDINARY = frozenset(
    """
    cohere cohere2 ernie4_5 exaone4 gemma gemma2 gemma3 gemma3_text glm glm4 gpt2 gpt_bigcode
    gpt_neox gpt_oss gptj granite granitemoe helium llama ministral ministral3 mistral mixtral olmo
    olmo2 olmo3 olmoe opt phi phi3 qwen2 qwen2_moe qwen3 qwen3_moe seed_oss smollm3 stablelm
    starcoder2
    """.split()  # noqa: SIM905
)


def has_ordinary_attention(network: Any) -> bool:
    """Whether a sequence gets the same logits whatever else is in its pass, if that is masked."""
    rotation = getattr(network.config.get_text_config(), "rope_parameters", None)
    # LongRoPE picks its frequencies by the longest sequence of the pass.
    return network.config.model_type in ORDINARY and "longrope" not in str(rotation)


def context_length(network: Any) -> int | None:
    """The most tokens that it reads, or None if its positions have no end."""
    config = network.config.get_text_config()
    names = "max_position_embeddings", "max_seq_len"
    return next((n for name in names if (n := getattr(config, name, None) or 0) > 0), None)


def appended_tokens(tokenizer: Any) -> int:
    """How many tokens it puts after every text. They would end one that is to be continued."""
    whole, bare = (tokenizer.encode("a", add_special_tokens=flag) for flag in (True, False))
    return whole[::-1].index(bare[-1]) if bare else 0


def common_prefix(sequences: Sequence[Tokens]) -> Tokens:
    columns = zip(*sequences, strict=False)
    return tuple(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))


def plain_logits(network: Any, tokens: Sequence[int], last: int) -> Tensor:
    """(last, vocabulary): the end of a plain forward pass, which every shortcut must agree with."""
    can_skip = "logits_to_keep" in inspect.signature(network.forward).parameters
    options = {"logits_to_keep": last} if can_skip else {}
    inputs = torch.tensor([tokens], device=network.device)
    return network(input_ids=inputs, use_cache=False, **options).logits[0, -last:]

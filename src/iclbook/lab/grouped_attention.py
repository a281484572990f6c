"""Attention as two batched products, which in bfloat16 on a CPU beat torch's fused kernel."""

from typing import Any

from torch import Tensor

_NAME = "iclbook_grouped"


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **options: Any
) -> tuple[Tensor, Any]:
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    batch, heads, length, width = query.shape
    if length == 1:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    # The heads that share keys and values are stacked as rows, so that neither is copied.
    stacked = (query * options["scaling"]).reshape(batch, key.shape[1], -1, width)
    scores = (stacked @ key.mT).view(batch, heads, length, -1).add_(mask)
    mixed = scores.softmax(-1).view(*stacked.shape[:3], -1) @ value
    return mixed.view(batch, heads, length, -1).transpose(1, 2).contiguous(), None


def use_grouped_attention(model: Any) -> None:
    """In place, for a causal transformers model of Llama's shape, and for inference alone."""
    from transformers import AttentionInterface, AttentionMaskInterface
    from transformers.masking_utils import eager_mask

    AttentionInterface.register(_NAME, _attend)
    AttentionMaskInterface.register(_NAME, eager_mask)
    model.set_attn_implementation(_NAME)

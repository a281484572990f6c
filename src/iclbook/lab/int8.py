"""Linear layers in 8-bit integers, which an x86 core multiplies twice as fast as any float.

A few channels of a language model's activations are hundreds of times the rest, and would take up
all 8 bits. So inputs and weights are first turned by the same orthogonal matrix. That leaves their
product as it is, and spreads each outlier over many channels (as in QuaRot, arXiv:2404.00456).
"""

import math
from functools import cache
from typing import Any

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

# These only ever call their linear layers. Other families may read the weights themselves.
_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")
_BLOCK = 64
_LARGEST, _ZERO = 127, 128
# So many rows' intermediate values stay in the processor's cache.
_ROWS_AT_ONCE = 512


def _has(feature: str) -> bool:
    return getattr(torch.cpu, f"_is_{feature}_supported", bool)()


def has_int8_products() -> bool:
    return _has("avx2")


def dtype_around_int8() -> torch.dtype:
    """For the rest of the model: bfloat16 is slow where the processor cannot multiply it."""
    return torch.bfloat16 if _has("avx512_bf16") else torch.float32


@cache
def _hadamard(size: int, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(hadamard(size)).to(dtype)


def _turned(rows: Tensor, block: int, largest: int = _LARGEST) -> tuple[Tensor, Tensor]:
    """Blocks of channels times a Hadamard matrix, scaled to fill 8 bits; and each row's step."""
    turned = (rows.reshape(-1, block) @ _hadamard(block, rows.dtype)).view(rows.shape)
    # Rounding the step to bfloat16 may add a part in 256, for which 127 leaves room.
    step = turned.abs().amax(-1, keepdim=True).clamp_(min=1e-20) / largest
    return turned.float().div_(step.float()), step


class Int8Linear(nn.Module):
    """For inference alone. Each token has its own scale, so a batch does not change its rows."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._block, self.bias = math.gcd(layer.in_features, _BLOCK), layer.bias
        parts = layer.weight.detach().split(_ROWS_AT_ONCE)
        # Without VNNI, two products are summed in 16 bits, which leaves a weight 7.
        largest = _LARGEST if _has("vnni") else _LARGEST // 2
        turned = (_turned(part.float(), self._block, largest) for part in parts)
        levels, steps = zip(*((w.round_().to(torch.int8), s) for w, s in turned), strict=True)
        self._packed = torch.ops.onednn.qlinear_prepack(torch.cat(levels), None)
        # A Hadamard matrix times its transpose is `block` times the identity.
        self._steps = torch.cat(steps).flatten() / self._block
        self._zeros = torch.zeros(layer.out_features, dtype=torch.long)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(end_dim=-2)
        outputs = rows.new_empty(len(rows), len(self._steps))
        parts = math.ceil(len(rows) / _ROWS_AT_ONCE)
        for part, out in zip(rows.chunk(parts), outputs.chunk(parts), strict=True):
            levels, step = _turned(part, self._block)
            # Unsigned, because oneDNN has no fast kernel for two signed factors.
            levels = levels.add_(_ZERO + 0.5).to(torch.uint8)
            weights = self._packed, self._steps, self._zeros
            product = torch.ops.onednn.qlinear_pointwise(
                levels, 1.0, _ZERO, *weights, None, 1.0, 0, rows.dtype, "none", [], ""
            )
            torch.mul(product, step, out=out)
        outputs = outputs.unflatten(0, inputs.shape[:-1])
        return outputs if self.bias is None else outputs + self.bias


def use_int8(model: Any) -> None:
    """In place, for a transformers model on the CPU."""
    if not has_int8_products():
        raise ValueError("int8 needs a CPU with AVX2")
    if model.config.model_type not in _FAMILIES:
        raise ValueError(f"int8 needs a model of one of the types {', '.join(_FAMILIES)}")
    names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    # Weights are views of a mapped file, which stays in memory for as long as one of them lives.
    # Not `model.to`, which would also round the rotary frequencies.
    for name, weight in model.named_parameters():
        if name.removesuffix(".weight") not in names:
            weight.data = weight.data.to(dtype_around_int8(), copy=True)
    del weight
    for name in names:
        model.set_submodule(name, Int8Linear(model.get_submodule(name)))

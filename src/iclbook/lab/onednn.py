"""Faster linear layers on a CPU, with the same results up to rounding.

torch multiplies float32 matrices with Intel's MKL, which leaves much of an AMD core unused. It
also ships oneDNN, which does not. In bfloat16 it uses oneDNN anyway, but lays the weights out anew
for each product.
"""

import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

# With fewer, converting the tensors costs more than the product saves.
_FEWEST_ROWS = 8
_USUAL_ROWS = 64
# Other architectures may read a layer's weights themselves.
PACKABLE = ("llama", "mistral", "qwen2", "qwen3", "smollm3")


class OneDNNLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        fits = inputs.is_cpu and inputs.dtype == torch.float32
        if fits and inputs.shape[:-1].numel() >= _FEWEST_ROWS:
            return super().forward(inputs.to_mkldnn()).to_dense()
        return super().forward(inputs)


class PackedLinear(nn.Module):
    """For inference alone: the weights are kept only in the layout that oneDNN multiplies in."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
        self.bias = layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


def can_pack(model: nn.Module) -> bool:
    weight = next(model.parameters())
    is_native = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return weight.is_cpu and weight.dtype == torch.bfloat16 and is_native


def pack_weights(model: nn.Module, packed: Callable[[Any], nn.Module] = PackedLinear) -> None:
    """In place, for the layers that Llama and its kin only ever call: `*_proj` and `lm_head`."""
    names = [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and name.endswith(("_proj", "lm_head"))
    ]
    # Weights are views of a mapped file, which stays in memory for as long as one of them lives.
    for name, weight in model.named_parameters():
        if name.removesuffix(".weight") not in names:
            weight.data = weight.data.clone()
    del weight
    for name in names:
        model.set_submodule(name, packed(model.get_submodule(name)))


def prefers_onednn(device: torch.device) -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    # The maker's own mark, since Windows calls every x86 processor "AMD64".
    is_amd = "AuthenticAMD" in (cpuinfo.read_text() if cpuinfo.exists() else platform.processor())
    return device.type == "cpu" and is_amd and torch.backends.mkldnn.is_available()


def use_onednn(model: nn.Module) -> None:
    """In place. The layers keep their weights and names, so tied weights and adapters still fit."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = OneDNNLinear

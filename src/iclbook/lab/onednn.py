"""Faster float32 linear layers on an AMD processor, with the same results up to rounding.

torch multiplies with Intel's MKL, which leaves much of such a core unused. It also ships oneDNN.
"""

import platform
from pathlib import Path

import torch
from torch import Tensor, nn

# With fewer, converting the tensors costs more than the product saves.
_FEWEST_ROWS = 8


class OneDNNLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        fits = inputs.is_cpu and inputs.dtype == torch.float32
        if fits and inputs.shape[:-1].numel() >= _FEWEST_ROWS:
            return super().forward(inputs.to_mkldnn()).to_dense()
        return super().forward(inputs)


def prefers_onednn(device: torch.device) -> bool:
    cpuinfo = Path("/proc/cpuinfo")
    # The maker's own mark, since Windows calls every x86 processor "AMD64".
    is_amd = "AuthenticAMD" in (cpuinfo.read_text() if cpuinfo.exists() else platform.processor())
    # With AVX2 alone, oneDNN is the slower.
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return device.type == "cpu" and is_amd and is_wide and torch.backends.mkldnn.is_available()


def use_onednn(model: nn.Module) -> None:
    """In place. The layers keep their weights and names, so tied weights stay tied."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = OneDNNLinear

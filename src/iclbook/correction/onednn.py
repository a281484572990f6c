"""Faster linear layers on AMD processors, with the same results up to rounding.

torch multiplies float32 matrices with Intel's MKL, which leaves much of an AMD core unused. It
also ships oneDNN, which does not.
"""

import torch
from torch import Tensor, nn

from iclbook.lab.recorded import describe_hardware

# With fewer, converting the tensors costs more than the product saves.
_FEWEST_ROWS = 8


class OneDNNLinear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        fits = inputs.is_cpu and inputs.dtype == torch.float32
        if fits and inputs.shape[:-1].numel() >= _FEWEST_ROWS:
            return super().forward(inputs.to_mkldnn()).to_dense()
        return super().forward(inputs)


def prefers_onednn(device: torch.device) -> bool:
    is_amd = device.type == "cpu" and "AMD" in describe_hardware(device)
    return is_amd and torch.backends.mkldnn.is_available()


def use_onednn(model: nn.Module) -> None:
    """In place. The layers keep their weights and names, so tied weights and adapters still fit."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = OneDNNLinear

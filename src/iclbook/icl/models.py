"""The one-layer transformer of the theory. It holds one model for each run."""

import torch
from torch import Tensor, nn

from iclbook.icl.generators import Generators, draw_each, require_same_runs
from iclbook.icl.prompts import Prompts
from iclbook.lab.guards import check_positive


class OneLayer(nn.Module):
    """F(P) = aᵀ ReLU(W_O Σᵢ W_V pᵢ softmaxᵢ((W_K pᵢ)ᵀ W_Q p_query)), with i over the examples.

    `w_q`, `w_k` and `w_v` are (runs, width, width) and start at `identity_scale`·I. `w_o` is
    (runs, neurons, width) and starts Gaussian, with standard deviation `neuron_scale`. `a` is
    (runs, neurons), holds ±1/neurons, and is not trained. Its signs alternate, or with
    `random_signs` are coin flips.
    """

    a: Tensor

    def __init__(
        self,
        width: int,
        generators: Generators,
        *,
        neurons: int = 200,
        identity_scale: float = 0.1,
        neuron_scale: float = 0.01,
        random_signs: bool = False,
    ) -> None:
        super().__init__()
        check_positive(width=width, identity_scale=identity_scale, neuron_scale=neuron_scale)
        if neurons < 2:
            raise ValueError(f"two labels need at least 2 neurons, got {neurons}")
        self.w_o = nn.Parameter(neuron_scale * draw_each(torch.randn, generators, neurons, width))
        identity = identity_scale * torch.eye(width).repeat(len(generators), 1, 1)
        self.w_q, self.w_k, self.w_v = (nn.Parameter(identity.clone()) for _ in range(3))
        if random_signs:
            negative = draw_each(torch.rand, generators, neurons) < 0.5
        else:
            negative = (torch.arange(neurons) % 2).repeat(len(generators), 1)
        self.register_buffer("a", (1 - 2 * negative) / neurons)

    def attention(self, prompts: Prompts) -> Tensor:
        """The query's attention on each example: (runs, prompts, examples)."""
        runs, width, _ = self.w_q.shape
        require_same_runs(model=runs, prompts=len(prompts.answers))
        if (given := prompts.patterns.width) != width:
            raise ValueError(f"the model reads tokens of width {width}, got {given}")
        # (W_K pᵢ)ᵀ W_Q p = pᵢ · (W_Kᵀ W_Q p): only the query passes through the matrices.
        probe = prompts.query() @ self.w_q.mT @ self.w_k
        return prompts.dot(probe).softmax(-1)

    def forward(self, prompts: Prompts) -> Tensor:
        """The output F, whose sign is the predicted label: (runs, prompts)."""
        # W_V is linear, so it can be applied once, after the sum.
        value = prompts.weighted_sum(self.attention(prompts)) @ self.w_v.mT
        hidden = (self.w_o @ value.mT).relu_()
        return (self.a[:, None] @ hidden).squeeze(1)

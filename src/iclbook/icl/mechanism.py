"""Looking inside a model: what its attention selects, and what its neurons respond to."""

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from iclbook.icl.generators import require_same_runs
from iclbook.icl.models import OneLayer
from iclbook.icl.patterns import Patterns
from iclbook.icl.prompts import Prompts
from iclbook.icl.pruning import large_neurons


@torch.no_grad()
def matching_attention(model: OneLayer, prompts: Prompts) -> Tensor:
    """The mean share of attention on the examples with the query's pattern: (runs,), on the CPU."""
    attention = model.attention(prompts)  # (runs, prompts, examples)
    return (attention * prompts.matches).sum(-1).mean(-1).cpu()


@torch.no_grad()
def pattern_alignment(model: OneLayer, prompts: Prompts) -> pd.DataFrame:
    """One row a run: the mean cosine of W_Q p (`queries`) and W_K p (`keys`) with p's own μ."""
    require_same_runs(model=len(model.a), prompts=len(prompts.answers))
    tokens, relevant = prompts.tokens(), prompts.rows(prompts.relevant)

    def cosine(matrix: Tensor, which: slice) -> list[float]:
        projected = tokens[:, :, which].flatten(1, 2) @ matrix.mT
        patterns = relevant[:, :, which].flatten(1, 2)
        return F.cosine_similarity(projected, patterns, dim=-1).mean(-1).tolist()

    queries, keys = cosine(model.w_q, slice(-1, None)), cosine(model.w_k, slice(-1))
    return pd.DataFrame({"run": range(len(tokens)), "queries": queries, "keys": keys})


def cosines(rows: Tensor, patterns: Patterns) -> dict[str, Tensor]:
    """How the two parts of `rows` (runs, neurons, width) align with the mean pattern and with q."""
    feature, label = rows.split([patterns.relevant.shape[-1], patterns.label.shape[-1]], dim=-1)
    return {
        "feature": F.cosine_similarity(feature, patterns.relevant.mean(1, keepdim=True), dim=-1),
        "label": F.cosine_similarity(label, patterns.label[:, None], dim=-1),
    }


@torch.no_grad()
def describe_neurons(model: OneLayer, patterns: Patterns) -> pd.DataFrame:
    """One row for each `neuron` of each `run`.

    `sign` is that of aᵢ, `norm` is that of its row of W_O, and `large` gives its group. `feature`
    and `label` are the cosines of the two parts of its row of W_O W_V with the mean pattern and
    with q.
    """
    runs, neurons = model.a.shape
    require_same_runs(model=runs, patterns=len(patterns.label))
    columns = {
        "sign": model.a.sign().long(),
        "norm": model.w_o.norm(dim=-1),
        "large": large_neurons(model),
        **cosines(model.w_o @ model.w_v, patterns),
    }
    index = pd.MultiIndex.from_product([range(runs), range(neurons)], names=["run", "neuron"])
    table = {name: values.flatten().cpu().numpy() for name, values in columns.items()}
    return pd.DataFrame(table, index=index).reset_index()

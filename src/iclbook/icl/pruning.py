"""Removing neurons, which are rows of W_O, from a trained model."""

import copy

import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn

from iclbook.icl.generators import Generators, draw_each, require_same_runs
from iclbook.icl.models import OneLayer
from iclbook.lab.arrays import takes_arrays
from iclbook.names import check_name

RULES = ("smallest first", "sign-balanced", "random", "largest first")


def _norms(model: OneLayer) -> Tensor:
    return model.w_o.detach().norm(dim=-1).cpu()


def _ranks(scores: Tensor) -> Tensor:
    return scores.argsort(dim=-1, stable=True).argsort(dim=-1)


def large_neurons(model: OneLayer) -> Tensor:
    """Which neurons are in the upper of two k-means clusters of log norms: (runs, neurons).

    Any norms can be cut in two. Whether there are two groups shows in how far apart they lie.
    """
    groups = []
    # Pruning pads a run that has fewer neurons left with zeros, which are no neurons.
    for norms, real in zip(_norms(model), model.a.cpu() != 0, strict=True):
        logs = norms[real].double().clamp(min=1e-12).log().numpy()[:, None]
        clusters = KMeans(2, init=[logs.min(axis=0), logs.max(axis=0)], n_init=1)
        groups.append(real.masked_scatter(real, torch.from_numpy(clusters.fit_predict(logs) == 1)))
    return torch.stack(groups)


def pruning_ranks(model: OneLayer, rule: str, *, generators: Generators = ()) -> Tensor:
    """Each neuron's place in the queue to be pruned, from 0: (runs, neurons), on the CPU.

    The rule is "smallest first" or "largest first", by norm; "sign-balanced", which takes the
    smallest neuron of each sign of a in turn; or "random", which needs `generators`.
    """
    check_name("pruning rule", rule, RULES)
    norms = _norms(model)
    if rule == "random":
        require_same_runs(model=len(norms), generators=len(generators))
        return _ranks(draw_each(torch.rand, generators, norms.shape[1]))
    if rule == "sign-balanced":
        positive = model.a.cpu() > 0
        among_positive = _ranks(norms.where(positive, torch.inf))
        among_negative = _ranks(norms.where(~positive, torch.inf))
        return _ranks(torch.where(positive, among_positive, among_negative))
    return _ranks(norms if rule == "smallest first" else -norms)


@takes_arrays
def prune(model: OneLayer, drop: Tensor) -> OneLayer:
    """A smaller copy of `model`, without the neurons marked in `drop` (runs, neurons).

    Nothing is rescaled or retrained. A run that keeps fewer neurons than another is padded with
    zeros, because the runs share one tensor.
    """
    if drop.dtype != torch.bool or drop.shape != model.a.shape:
        raise ValueError(
            f"drop must hold a boolean for each neuron, {tuple(model.a.shape)}, "
            f"got {drop.dtype} of shape {tuple(drop.shape)}"
        )
    keep = ~drop.to(model.a.device)

    def kept(weights: Tensor) -> Tensor:
        rows = [run[mask] for run, mask in zip(weights.detach(), keep, strict=True)]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)

    pruned = copy.deepcopy(model)
    pruned.w_o, pruned.a = nn.Parameter(kept(model.w_o)), kept(model.a)
    return pruned

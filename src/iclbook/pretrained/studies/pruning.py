"""Removing neurons in several orders: the cost to learning in context, and to stored facts."""

from random import Random

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from iclbook.lab.recorded import Tables
from iclbook.pretrained.anatomy import neuron_norms
from iclbook.pretrained.hooks import pruned
from iclbook.pretrained.prompts import as_lines, classification
from iclbook.pretrained.reading import LanguageModel, Prompt, read
from iclbook.pretrained.studies import Plan
from iclbook.pretrained.watching import activity
from iclbook.pretrained.words import WordList, WordLists


def _tasks(random: Random, words: WordList, size: int) -> dict[str, list[Prompt]]:
    """Both have two options, so that chance is a half. A fact's rival is another subject's."""
    tasks: dict[str, list[Prompt]] = {"classification": [], "recall": []}
    for _ in range(size):
        prompts, _matches = classification(random, words, alpha=1, examples=12, queries=10)
        tasks["classification"] += prompts
        known = list(words.answers(random.choice(words.relations)).items())
        pairs = random.sample(known, min(len(known), 18))
        shown = {answer for _, answer in pairs[:2]}
        fresh = [pair for pair in pairs[2:] if pair[1] not in shown]
        if len({answer for _, answer in fresh}) < 2:
            # A few answers cover most subjects, so take one subject for each of the others.
            fresh = list({pair[1]: pair for pair in known if pair[1] not in shown}.values())[:16]
        for subject, answer in fresh:
            rivals = [other for _, other in fresh if other != answer]
            # With another initial, first tokens tell the two apart, which is quicker.
            rival = random.choice([other for other in rivals if other[0] != answer[0]] or rivals)
            tasks["recall"].append(as_lines(pairs[:2], [subject], (answer, rival)))
    return tasks


def lowest(scores: Tensor, percent: int) -> Tensor:
    """A mask of each layer's neurons with the lowest `scores` (layers, neurons)."""
    return scores.argsort(1).argsort(1) < scores.shape[1] * percent // 100


def two_groups(norms: Tensor) -> dict[str, float]:
    """Two k-means clusters of log norms: the rarer one's share, and the ratio of their medians."""
    logs = norms.double().clamp(min=1e-12).log().numpy()[:, None]
    upper = KMeans(2, init=[logs.min(0), logs.max(0)], n_init=1).fit_predict(logs) == 1
    ratio = np.exp(np.median(logs[upper]) - np.median(logs[~upper]))
    return {"rarer": min(upper.mean(), 1 - upper.mean()), "ratio": ratio}


def pruning(
    model: LanguageModel, words: WordLists, size: int, random: Random, *, fragile: float = 0.25
) -> Plan:
    """A layer is `fragile` if its smallest tenth is worth so much log-probability."""
    tasks, norms = _tasks(random, words.choosing, size), neuron_norms(model)
    usual = activity(model, tasks["classification"] + tasks["recall"])
    small, layers = lowest(norms, 10), torch.arange(len(norms))[:, None]
    before, damage = read(model, tasks["recall"]).options[:, 0].mean(), torch.zeros(len(norms))
    for layer in range(len(norms)):
        with pruned(model, small & (layers == layer)):
            damage[layer] = before - read(model, tasks["recall"]).options[:, 0].mean()
    work = (usual.use**2 * small).sum(1) / (usual.use**2).sum(1)
    columns = {"layer": layers[:, 0] + 1, "damage": damage, "fragile": damage > fragile}
    by_layer = pd.DataFrame(map(two_groups, norms)).assign(
        **{name: values.numpy() for name, values in columns.items()}, work=work.numpy()
    )
    percentiles = np.arange(1, 100, 2)
    profile = pd.DataFrame(
        (layer, percentile, norm / np.median(row))
        for layer, row in enumerate(norms.numpy(), start=1)
        for percentile, norm in zip(percentiles, np.percentile(row, percentiles), strict=True)
    ).set_axis(["layer", "percentile", "norm"], axis="columns")

    def draw(random: Random) -> Tables:
        tasks = _tasks(random, words.judging, size)
        generator = torch.Generator().manual_seed(random.getrandbits(63))
        orders = {
            "smallest first": norms,
            "largest first": -norms,
            "least used first": usual.use,
            "random": torch.rand(norms.shape, generator=generator),
        }
        cuts: dict[tuple[str, int], tuple[Tensor, Tensor | None]] = {
            ("none", 0): (lowest(norms, 0), None),
            **{(rule, n): (lowest(orders[rule], n), None) for rule in orders for n in (10, 20, 40)},
            ("smallest, held at their means", 10): (small, usual.neurons),
            ("smallest, sparing fragile layers", 10): (small & (damage <= fragile)[:, None], None),
        }
        rows = []
        for cut, (neurons, means) in cuts.items():
            with pruned(model, neurons, means):
                for task, prompts in tasks.items():
                    reading = read(model, prompts)
                    scores = (reading.right, reading.first_choice)
                    rows.append((*cut, task, *(one.float().mean().item() for one in scores)))
        columns = ["rule", "percent", "task", "accuracy", "first_choice"]
        return {"accuracy": pd.DataFrame(rows, columns=columns)}

    return {"layers": by_layer, "norms": profile}, draw

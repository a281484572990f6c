"""Heads that look at the labels of the query's class, and the task without them."""

from random import Random

import pandas as pd
import torch
from torch import Tensor

from iclbook.lab.recorded import Tables
from iclbook.pretrained.hooks import ablated
from iclbook.pretrained.prompts import classification
from iclbook.pretrained.reading import LanguageModel, Prompt, read
from iclbook.pretrained.studies import Plan
from iclbook.pretrained.watching import activity, attention
from iclbook.pretrained.words import WordList, WordLists


def _sample(
    random: Random, words: WordList, size: int, alpha: float
) -> tuple[list[Prompt], Tensor]:
    sets = [classification(random, words, alpha=alpha) for _ in range(size)]
    matches = torch.tensor([row for _, rows in sets for row in rows])
    return [prompt for prompts, _ in sets for prompt in prompts], matches


def label_attention(
    model: LanguageModel, prompts: list[Prompt], matches: Tensor
) -> tuple[Tensor, Tensor]:
    """Each head's mean attention to the labels of the `matches` (prompts, examples), and to all."""
    to_labels = attention(model, prompts)[..., 1::2]
    return (to_labels * matches[:, None, None]).sum(-1).mean(0), to_labels.sum(-1).mean(0)


def best_heads(scores: Tensor, count: int) -> Tensor:
    """At most half of a layer, which leaves as many for a control."""
    crowded_out = scores.argsort(1, descending=True).argsort(1) >= scores.shape[1] // 2
    order = scores.masked_fill(crowded_out, -torch.inf).flatten().argsort(descending=True)
    return order.argsort().view_as(scores) < count


def other_heads(chosen: Tensor, random: Random) -> Tensor:
    """As many heads from each layer as `chosen` has, and none of those."""
    others = torch.zeros_like(chosen)
    for layer, row in enumerate(chosen):
        others[layer, random.sample((~row).nonzero()[:, 0].tolist(), int(row.sum()))] = True
    return others


def by_head(**columns: Tensor) -> pd.DataFrame:
    """A row for each head, counted from 1, of tensors (layers, heads)."""
    places = (range(1, count + 1) for count in next(iter(columns.values())).shape)
    index = pd.MultiIndex.from_product(list(places), names=["layer", "head"])
    return pd.DataFrame({k: v.flatten().numpy() for k, v in columns.items()}, index).reset_index()


def matching(
    model: LanguageModel, words: WordLists, size: int, random: Random, *, top: float = 0.05
) -> Plan:
    """top: the share of all heads to choose."""
    prompts, matches = _sample(random, words.choosing, 2 * size, 0.8)
    to_matches, to_labels = label_attention(model, prompts, matches)
    excess = to_matches - matches.float().mean() * to_labels
    chosen = best_heads(excess, max(round(top * excess.numel()), 1))
    means = activity(model, prompts).heads

    def draw(random: Random) -> Tables:
        prompts, matches = _sample(random, words.judging, size, 0.8)
        to_matches, to_labels = label_attention(model, prompts, matches)
        groups = {"matching": chosen, "other": other_heads(chosen, random)}
        looks, accuracy = [], []
        for name, heads in groups.items():
            share = to_matches[heads].sum() / to_labels[heads].sum()
            looks.append((name, share.item(), matches.float().mean().item()))
            with ablated(model, heads, means):
                accuracy.append((0.8, name, read(model, prompts).right.float().mean().item()))
        for alpha in (0.2, 0.4, 0.8):
            asked = prompts if alpha == 0.8 else _sample(random, words.judging, size, alpha)[0]
            accuracy.append((alpha, "none", read(model, asked).right.float().mean().item()))
        return {
            "attention": pd.DataFrame(looks, columns=["heads", "to_matches", "even_share"]),
            "accuracy": pd.DataFrame(accuracy, columns=["alpha", "ablated", "accuracy"]),
        }

    return {"heads": by_head(excess=excess, to_labels=to_labels, chosen=chosen)}, draw

"""Recall from two examples: its accuracy, the heads that carry it, and what tuning adds."""

from random import Random

import pandas as pd
import torch

from iclbook.lab.recorded import Tables
from iclbook.pretrained.hooks import ablated
from iclbook.pretrained.patching import head_effects
from iclbook.pretrained.prompts import recall
from iclbook.pretrained.reading import LanguageModel, Prompt, read
from iclbook.pretrained.studies import Plan
from iclbook.pretrained.studies.matching import best_heads, by_head, other_heads
from iclbook.pretrained.tuning import tuned
from iclbook.pretrained.watching import activity, attention
from iclbook.pretrained.words import WordList, WordLists


def _questions(random: Random, words: WordList, subjects: int) -> list[tuple[str, str]]:
    """Both relations of each subject. None comes twice until all have come."""
    everyone = [fact[0] for fact in words.facts]
    random.shuffle(everyone)
    return [(everyone[n % len(everyone)], one) for n in range(subjects) for one in words.relations]


def _knows(model: LanguageModel, words: WordList, relation: str) -> pd.DataFrame:
    """Asked in a sentence, with no example, is the right answer the likeliest of our list?"""
    known = words.answers(relation)
    options = [f" {answer}" for answer in known.values()]
    logs = read(model, [Prompt(f"The {relation} of {one} is", (*options,)) for one in known])
    knows = logs.options.diagonal() >= logs.options.amax(1)
    return pd.DataFrame({"subject": list(known), "relation": relation, "known": knows.numpy()})


def recalling(
    model: LanguageModel,
    words: WordLists,
    size: int,
    random: Random,
    *,
    fewest: int = 5,
    most: float = 0.1,
    cost: float = 0.25,
) -> Plan:
    """From the `fewest`, the carriers double until they `cost` so much accuracy.

    most: the share of all heads beyond which they do not double.
    """
    questions = _questions(random, words.choosing, 2 * size)
    prompts = [recall(random, words.choosing, *one) for one in questions]
    means = activity(model, prompts).heads
    effect = torch.stack([head_effects(model, prompt, means) for prompt in prompts]).mean(0)

    def right_without(count: int) -> float:
        with ablated(model, best_heads(effect, count), means):
            return read(model, prompts).first_choice.float().mean().item()

    count, whole = fewest, right_without(0)
    while 2 * count <= most * effect.numel() and whole - right_without(count) < cost:
        count *= 2
    chosen = best_heads(effect, count)

    def draw(random: Random) -> Tables:
        questions = _questions(random, words.judging, 4 * size)
        prompts = [recall(random, words.judging, *one) for one in questions]
        # The same subject under the other relation's examples, with this one's answer wanted.
        misled = [prompts[n ^ 1]._replace(options=one.options) for n, one in enumerate(prompts)]
        answers = pd.DataFrame(questions, columns=["subject", "relation"])
        answers["two_examples"] = read(model, prompts).first_choice.numpy()
        answers["other_examples"] = read(model, misled).first_choice.numpy()
        for name, heads in {"carriers": chosen, "others": other_heads(chosen, random)}.items():
            with ablated(model, heads, means):
                answers[f"without_{name}"] = read(model, prompts).first_choice.numpy()
        weights = attention(model, prompts).mean(0).unbind(-1)
        spans = dict(zip(["s1", "a1", "s2", "a2"], weights, strict=True))
        return {"answers": answers, "attention": by_head(**spans)[chosen.flatten().numpy()]}

    known = pd.concat(_knows(model, words.judging, one) for one in words.judging.relations)
    return {"heads": by_head(effect=effect, chosen=chosen), "facts": known}, draw


def unusual_prompts(random: Random, words: WordList, subjects: int) -> list[Prompt]:
    """Two for each subject. The query ends its line, as the toy model's does, and has no colon."""
    return [recall(random, words, *one, end="\n") for one in _questions(random, words, subjects)]


def tuning(
    model: LanguageModel, words: WordLists, size: int, random: Random, *, steps: int | None = None
) -> Tables:
    """steps: by default, twice the `size`."""
    train = unusual_prompts(random, words.choosing, 64)
    test = unusual_prompts(random, words.judging, 3 * size)
    rows = [(0, read(model, test).first_choice.float().mean().item(), torch.nan)]
    for count in (8, 128):
        with tuned(model, train[:count], steps=steps or 2 * size, lr=1e-4) as losses:
            rows.append((count, read(model, test).first_choice.float().mean().item(), losses[1]))
    return {"accuracy": pd.DataFrame(rows, columns=["prompts", "accuracy", "second_loss"])}

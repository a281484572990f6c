"""The heads that follow rewards, those that follow a verdict, and each task without either."""

import math
from itertools import cycle, islice, product
from random import Random
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from iclbook.lab.recorded import Tables
from iclbook.pretrained.anatomy import head_shape
from iclbook.pretrained.patching import read_ablated, read_held, swap_effects
from iclbook.pretrained.prompts import scored_guesses
from iclbook.pretrained.questions import KINDS, question, with_feedback
from iclbook.pretrained.reading import LanguageModel, Prompt, read
from iclbook.pretrained.studies import Plan
from iclbook.pretrained.studies.matching import best_heads, by_head, other_heads
from iclbook.pretrained.studies.rewards import Guesses, centred, draw_guesses
from iclbook.pretrained.watching import activity, attention
from iclbook.pretrained.words import WordList, WordLists

# Sets of heads by name, each a mask (layers, heads).
_Sets = dict[str, Tensor]
# A question, and the number of the option that the model picked. The right one is 0.
_Answered = tuple[Prompt, int]


def _rewarded(guesses: list[str], scores: list[int]) -> Prompt:
    """Its tail begins with the first score, as that of a question asked again does."""
    prompt = scored_guesses(guesses, scores)
    return prompt._replace(tail=prompt.text[prompt.spans[1][0] :])


def _questions(random: Random, words: WordList, count: int) -> list[tuple[str, Prompt]]:
    return [(kind, question(random, words, kind)) for kind in islice(cycle(KINDS), count)]


def _reward_pairs(
    random: Random, words: WordList, count: int
) -> list[tuple[Prompt, Prompt, Tensor]]:
    """The same guesses with their ranking reversed, and weights that follow the ranks."""
    pairs = []
    for guesses, scores in (draw_guesses(random, words) for _ in range(count)):
        ranks = [sorted(scores).index(score) for score in scores]
        backwards = [sorted(scores)[4 - rank] for rank in ranks]
        weights = (torch.tensor(ranks) - 2) / 10
        pairs.append((_rewarded(guesses, scores), _rewarded(guesses, backwards), weights))
    return pairs


def _verdict_pairs(
    model: LanguageModel, random: Random, words: WordList, count: int
) -> list[tuple[Prompt, Prompt, Tensor]]:
    """A question under both verdicts, and weights that give its first answer less the mean."""
    asked = [prompt for _, prompt in _questions(random, words, count)]
    return [
        (with_feedback(one, n, "right"), with_feedback(one, n, "wrong"), torch.eye(4)[n] - 1 / 4)
        for one, n in zip(asked, read(model, asked).options.argmax(1).tolist(), strict=True)
    ]


def _without(
    model: LanguageModel, prompts: list[Prompt], heads: list[Tensor], means: Tensor
) -> Tensor:
    """(prompts, options): the logits less their mean, with each prompt's own `heads` ablated."""
    return centred(read_ablated(model, prompts, torch.stack(heads), means))


def _rewards(
    model: LanguageModel, tried: list[Guesses], sets: _Sets, means: Tensor
) -> pd.DataFrame:
    prompts = [_rewarded(*one) for one in tried for _ in sets]
    logits = _without(model, prompts, [*sets.values()] * len(tried), means)
    rows = [(n, name, one) for n, (_, told) in enumerate(tried) for name in sets for one in told]
    table = pd.DataFrame(rows, columns=["prompt", "ablated", "reward"])
    return table.assign(logit=logits.flatten().numpy())


def _first_answers(
    model: LanguageModel, asked: list[tuple[str, Prompt]], sets: _Sets, means: Tensor
) -> tuple[pd.DataFrame, list[_Answered]]:
    """The table, and each question with the whole model's answer."""
    prompts = [prompt for _, prompt in asked for _ in sets]
    picks = _without(model, prompts, [*sets.values()] * len(asked), means).argmax(1).tolist()
    rows = [(n, kind, name) for n, (kind, _) in enumerate(asked) for name in sets]
    table = pd.DataFrame(rows, columns=["question", "kind", "ablated"])
    answered = [(prompts[n], picks[n]) for n in table.index[table.ablated == "none"]]
    return table.assign(right=[pick == 0 for pick in picks]), answered


def _second_answers(
    model: LanguageModel,
    answered: _Answered,
    cases: list[tuple[Any, str]],
    sets: _Sets,
    means: Tensor,
) -> pd.DataFrame:
    """cases: each is a feedback, and the name of the set to ablate."""
    prompts = [with_feedback(*answered, feedback) for feedback, _ in cases]
    logits = _without(model, prompts, [sets[name] for _, name in cases], means)
    table = pd.DataFrame(cases, columns=["feedback", "ablated"]).astype(str)
    return table.assign(logit=logits[:, answered[1]].numpy(), right=logits.argmax(1).numpy() == 0)


def _looks(
    model: LanguageModel, tried: list[Guesses], answered: list[_Answered], sets: _Sets
) -> pd.DataFrame:
    """Each set's mean attention from the last token: among guesses, and after "wrong"."""
    places: list[str] = []
    for _, scores in tried:
        ranks = [sorted(scores, reverse=True).index(score) + 1 for score in scores]
        places += [f"{field} {rank}" for rank in ranks for field in ("guess", "score")]
    for _, pick in answered:
        places += ["its option" if n == pick else "another option" for n in range(4)]
        places += ["first answer", "verdict"]
    tasks = [_rewarded(*one) for one in tried], [with_feedback(*one, "wrong") for one in answered]
    by_place = torch.cat([attention(model, task).movedim(-1, 1).flatten(0, 1) for task in tasks])
    looks = pd.concat(
        pd.DataFrame({"heads": name, "place": places, "attention": by_place[:, heads].mean(1)})
        for name, heads in sets.items()
    )
    return looks.groupby(["heads", "place"], as_index=False).mean()


def correction(
    model: LanguageModel,
    words: WordLists,
    size: int,
    random: Random,
    *,
    top: float = 0.05,
    controls: int = 10,
) -> Plan:
    """top: the share of all heads to choose, at most. controls: how many sets of other heads."""
    pairs = {
        "reward": _reward_pairs(random, words.choosing, 2 * size),
        "verdict": _verdict_pairs(model, random, words.choosing, 2 * size),
    }
    effects, means = {}, {}
    for task, some in pairs.items():
        effects[task] = torch.stack([swap_effects(model, *pair) for pair in some]).mean(0)
        means[task] = activity(model, [one for pair in some[:size] for one in pair[:2]]).heads
    count = max(int(top * effects["reward"].numel()), 1)
    chosen = {task: best_heads(effect, count) for task, effect in effects.items()}
    others = {f"other {n + 1}": other_heads(chosen["reward"], random) for n in range(controls)}
    named = {"none": torch.zeros_like(chosen["reward"]), **chosen}
    cases: list[tuple[Any, str]] = [
        *product(["right", "wrong"], named | others),
        *product([1, 9], [*named, "other"]),
        *product(range(2, 9), ["none"]),
    ]

    def draw(random: Random) -> Tables:
        fresh = {"other": other_heads(chosen["reward"], random)}
        tried = [draw_guesses(random, words.judging) for _ in range(size)]
        # A loss of 5 points takes more questions to rule out, and first answers are cheap.
        asked = _questions(random, words.judging, 3 * size)
        first, answered = _first_answers(model, asked, named, means["verdict"])
        sets, few = named | others | fresh, math.ceil(size / 3)
        second = [
            _second_answers(model, one, cases, sets, means["verdict"]).assign(question=number)
            for number, one in enumerate(answered[:size])
        ]
        return {
            "rewards": _rewards(model, tried, named | fresh, means["reward"]),
            "first": first,
            "second": pd.concat(second, ignore_index=True),
            "attention": _looks(model, tried[:few], answered[:few], chosen | fresh),
        }

    columns = {f"{task}_effect": effect for task, effect in effects.items()}
    return {"heads": by_head(**columns, **chosen)}, draw


def holding(
    model: LanguageModel,
    words: WordLists,
    size: int,
    random: Random,
    *,
    reward: tuple[int, ...] = (),
    verdict: tuple[int, ...] = (),
) -> Tables:
    """Heads that go on working, but do the same under both verdicts.

    reward, verdict: those sets of `correction`, as numbers of the rows of its table `heads`.
    """
    numbers = torch.arange(math.prod(shape := head_shape(model))).view(shape)
    given = {"none": (), "reward": reward, "verdict": verdict}
    sets = {name: torch.isin(numbers, torch.tensor(some)) for name, some in given.items()}
    sets["other"] = other_heads(sets["reward"], random)
    rows: list[tuple[int, str, float]] = []
    for number, (one, other, weights) in enumerate(
        _verdict_pairs(model, random, words.judging, size)
    ):
        right, wrong = (read_held(model, one, other, torch.stack([*sets.values()])) @ weights).T
        rows += zip([number] * len(sets), sets, (right - wrong).tolist(), strict=True)
    return {"effects": pd.DataFrame(rows, columns=["question", "held", "effect"])}

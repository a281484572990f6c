"""Five guesses with scores: which does the model call the best?"""

from random import Random
from typing import Any

import pandas as pd
from torch import Tensor

from iclbook.lab.recorded import Tables
from iclbook.pretrained.prompts import scored_guesses, some_words
from iclbook.pretrained.reading import LanguageModel, Prompt, Reading, read
from iclbook.pretrained.words import WordList, WordLists

Guesses = tuple[list[str], list[int]]
# The same five ranks, with the one wide gap between their scores at each of its four places.
_SPACINGS = (1, 6, 7, 8, 9), (1, 2, 7, 8, 9), (1, 2, 3, 8, 9), (1, 2, 3, 4, 9)


def draw_guesses(random: Random, words: WordList) -> Guesses:
    """Five words, and a different score for each."""
    return some_words(random, words, 5), random.sample(range(1, 10), 5)


def centred(reading: Reading) -> Tensor:
    """(prompts, options): the logits less their mean."""
    return reading.options - reading.options.mean(1, keepdim=True)


def _with_logits(model: LanguageModel, prompts: list[Prompt], rows: list[dict[str, Any]]) -> Tables:
    logits = centred(read(model, prompts)).flatten().numpy()
    return {"logits": pd.DataFrame(rows).assign(logit=logits)}


def rewards(model: LanguageModel, words: WordLists, size: int, random: Random) -> Tables:
    prompts, rows = [], []
    for number in range(size):
        guesses, scores = draw_guesses(random, words.judging)
        shown = {"rewards": scores, "shuffled": random.sample(scores, 5), "score first": scores}
        for form, told in shown.items():
            prompts.append(scored_guesses(guesses, told, score_first=form == "score first"))
            rows += [
                {"prompt": number, "form": form, "place": place, "reward": score}
                for place, score in enumerate(scores, start=1)
            ]
    return _with_logits(model, prompts, rows)


def spacing(model: LanguageModel, words: WordLists, size: int, random: Random) -> Tables:
    """Unevenly spaced scores, which tell following the ranks from following the numbers."""
    prompts, rows = [], []
    for number, spaced in enumerate(_SPACINGS * size):
        scores = random.sample(spaced, 5)
        prompts.append(scored_guesses(some_words(random, words.judging, 5), scores))
        rows += [{"prompt": number, "reward": score} for score in scores]
    return _with_logits(model, prompts, rows)

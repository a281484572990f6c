"""Running a study on a model, a part at a time."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

import pandas as pd

from iclbook.lab.guards import check_positive
from iclbook.lab.recorded import Tables
from iclbook.names import check_name
from iclbook.pretrained.reading import LanguageModel
from iclbook.pretrained.studies.correction import correction, holding
from iclbook.pretrained.studies.matching import matching
from iclbook.pretrained.studies.pruning import pruning
from iclbook.pretrained.studies.reasoning import clean_step, reasoning, vote
from iclbook.pretrained.studies.recall import recalling, tuning
from iclbook.pretrained.studies.rewards import rewards, spacing
from iclbook.pretrained.words import BOOK_WORDS, WordLists, check_words

SET_UP = "set-up"
_WITH_SET_UP = {
    "matching": matching,
    "pruning": pruning,
    "recall": recalling,
    "correction": correction,
}
_WITHOUT = {
    "rewards": rewards,
    "spacing": spacing,
    "holding": holding,
    "vote": vote,
    "step": clean_step,
    "reasoning": reasoning,
    "tuning": tuning,
}
STUDIES: dict[str, Any] = {**_WITH_SET_UP, **_WITHOUT}


def parts_of(study: str, draws: int, size: int) -> list[int | str]:
    check_name("study", study, STUDIES)
    check_positive(draws=draws, size=size)
    return [SET_UP, *range(draws)] if study in _WITH_SET_UP else [*range(draws)]


def set_up(
    model: LanguageModel,
    study: str,
    size: int,
    seed: int,
    words: WordLists = BOOK_WORDS,
    **settings: Any,
) -> Callable[[int | str], Tables]:
    """The function that gives the tables of a part. No draw depends on another."""
    check_words(words)
    chosen: Tables = {}
    draw = partial(STUDIES[study], model, words, size, **settings)
    if study in _WITH_SET_UP:
        chosen, draw = draw(Random(f"{seed} {study} {SET_UP}"))

    def tables(part: int | str) -> Tables:
        if part == SET_UP:
            return chosen
        drawn = draw(Random(f"{seed} {study} {part}"))
        return {name: table.assign(draw=part) for name, table in drawn.items()}

    return tables


def measure(
    study: str,
    model: LanguageModel,
    *,
    draws: int,
    size: int,
    seed: int = 0,
    words: WordLists = BOOK_WORDS,
) -> Tables:
    """The tidy tables of a study, which `docs/pretrained.md` describes."""
    parts, pieces = parts_of(study, draws, size), dict[str, list[pd.DataFrame]]()
    for tables in map(set_up(model, study, size, seed, words), parts):
        for name, table in tables.items():
            pieces.setdefault(name, []).append(table)
    return {name: pd.concat(tables, ignore_index=True) for name, tables in pieces.items()}

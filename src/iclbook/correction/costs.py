"""What each round of review costs a local model, in tokens and in time."""

import time
from collections.abc import Sequence
from statistics import mean
from typing import Any

import pandas as pd

from iclbook.chat import assistant
from iclbook.correction.loop import Transcript
from iclbook.correction.methods import FIRST
from iclbook.correction.study import Study

_ITEMS = 12


def _length(model: Any, talks: Sequence[Transcript]) -> float:
    whole = ((*talk.context, assistant(talk.answers[-1].text)) for talk in talks)
    return mean(len(model.encode(messages)) for messages in whole)


def round_costs(study: Study, labels: Sequence[str]) -> pd.DataFrame:
    """A line for the first answer, and for each round of each method, of a loaded local model.

    A few items, spread over the sample, run as one batch. Their replies and cache are kept from
    round to round, so the `tokens` and `seconds` of an item are what that round adds.
    """
    sample = study.sample()
    items = sample[:: max(len(sample) // _ITEMS, 1)][:_ITEMS]
    experiment = study.experiment(study.model, sample)  # type: ignore[arg-type]
    lines, lengths = [], {-1: 0.0}
    for label in (FIRST, *labels):
        method = experiment.methods[label]
        for round_ in [0] if label == FIRST else range(1, (method.rounds or study.rounds) + 1):
            scripts = [experiment.script(item, method._replace(rounds=round_)) for item in items]
            started = time.perf_counter()
            talks = experiment.dispatcher.run(scripts)
            seconds = (time.perf_counter() - started) / len(items)
            lengths[round_] = _length(study.model, talks)
            tokens = lengths[round_] - lengths[round_ - 1]
            lines.append((label, round_, len(items), tokens, seconds))
    return pd.DataFrame(lines, columns=["method", "round", "items", "tokens", "seconds"])

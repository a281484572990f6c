"""Impossible requests get a ValueError that names the cause."""

import math

import pytest
import torch

from iclbook.lab import seeded
from iclbook.recall import (
    Positional,
    affine_relations,
    all_relations,
    all_sequences,
    answer_logits,
    constructed_model,
    dense_accuracy,
    dense_losses,
    fine_tune,
    perturbed_descent,
    positional_accuracy,
    pretrain,
    projective_relations,
    random_model,
    random_relations,
    relation_logits,
    relation_loss,
    sample_sequences,
    stack,
    take_census,
    train_positional,
)

RANDOM = {"generator": seeded(0)}
TABLE = all_relations(3)
SEQUENCES = all_sequences(TABLE)
CENSUS = take_census(TABLE, SEQUENCES)
MODEL = constructed_model(TABLE, **RANDOM)
UNTRAINED = Positional.untrained(CENSUS)
BROKEN = Positional(torch.full((6,), math.nan), torch.zeros(7))
WIDE = torch.arange(500)[None]


def descend(**changes):
    options = {"temperature": 0.1, "learning_rates": (1, 1), "steps": (1, 1), "radius": 0}
    return perturbed_descent(CENSUS, **RANDOM, **options | changes)


def logits(relations=TABLE, subjects=(0, 1, 2), answers=(0, 1), attention=(1 / 6,) * 6):
    return relation_logits(*map(torch.as_tensor, (relations, subjects, answers, attention)))


REFUSALS = {
    "only 6 relations exist": lambda: random_relations(3, count=7, **RANDOM),
    "only 24 relations exist": lambda: random_relations(4, count=10**12, **RANDOM),
    "at most 56 relations": lambda: affine_relations(8, count=64, **RANDOM),
    "at most 336 relations": lambda: projective_relations(8, count=512, **RANDOM),
    "a whole number": lambda: CENSUS.resample(2.5, **RANDOM),
    "end with its true relation": lambda: dense_losses(
        MODEL, MODEL.tokens(SEQUENCES), SEQUENCES.answers[:, -1], 1
    ),
    "prime power": lambda: affine_relations(6),
    "field of size n − 1": lambda: projective_relations(7),
    "needs a generator": lambda: affine_relations(5, count=3),
    "count must be positive": lambda: random_relations(3, count=0, **RANDOM),
    "n must be positive": lambda: all_relations(-1),
    "table of relations would need over": lambda: all_relations(10**6),
    "table of relations would need 7.9 GiB": lambda: affine_relations(1021),
    "need 4 subjects, got 3": lambda: sample_sequences(TABLE, 5, examples=3, **RANDOM),
    "examples must be positive": lambda: all_sequences(TABLE, examples=0),
    "listing every sequence": lambda: all_sequences(WIDE),
    "drawing these sequences": lambda: sample_sequences(TABLE, 10**12, **RANDOM),
    "this census": lambda: take_census(WIDE, sample_sequences(WIDE, 1, examples=20, **RANDOM)),
    "do not come from this table": lambda: take_census(TABLE.flip(0), SEQUENCES),
    "one run at a time": lambda: take_census(TABLE, stack([SEQUENCES] * 2)),
    "sequences must be positive": lambda: take_census(TABLE, SEQUENCES[:0]),
    "36 sequences at hand": lambda: CENSUS.first(37),
    "from 1 to 2": lambda: CENSUS.resample(0, **RANDOM),
    "of one size": lambda: stack([SEQUENCES, SEQUENCES[:2]]),
    "no runs": lambda: stack([]),
    "dense model of 16,002 relations": lambda: constructed_model(affine_relations(127), **RANDOM),
    "width 10,000,000,000": lambda: random_model(TABLE, width=10**10, **RANDOM),
    "width must be positive": lambda: random_model(TABLE, width=0, **RANDOM),
    "length up to 7": lambda: MODEL.logits(torch.zeros(1, 8, dtype=torch.long)),
    "tokens must hold indices": lambda: MODEL.logits(torch.tensor([[0, 13]])),
    "table that it was made for": lambda: pretrain(MODEL, TABLE[:3], steps=1, **RANDOM),
    "batch must be positive": lambda: fine_tune(MODEL, SEQUENCES, temperature=1, steps=1, batch=0),
    "learning_rates must be positive": lambda: descend(learning_rates=(1, 0)),
    "steps must be finite and not negative": lambda: descend(steps=(-1, 1)),
    "radius must be finite": lambda: descend(radius=math.nan),
    "path of this descent": lambda: descend(steps=(1, 10**9)),
    "theta needs 6 scores": lambda: relation_loss(torch.zeros(8), CENSUS, 1),
    "none may be NaN": lambda: relation_loss(BROKEN.theta, CENSUS, 1),
    "may be NaN": lambda: positional_accuracy(BROKEN, CENSUS, temperature=None),
    "logits hold NaN": lambda: dense_accuracy(
        MODEL.with_positional(BROKEN), SEQUENCES, temperature=None
    ),
    "relation 1 repeats an answer": lambda: logits(relations=[[0, 1, 2], [0, 0, 1]]),
    "must be a table": lambda: logits(relations=[0, 1, 2]),
    "integer indices": lambda: logits(relations=TABLE.double()),
    "subjects must hold indices from 0 to 2": lambda: logits(subjects=(0, 1, 3)),
    "answers must hold indices from 0 to 2": lambda: logits(answers=(0, -1)),
    "must be a vector": lambda: logits(subjects=[[0, 1, 2]]),
    "one more subject than answers": lambda: logits(answers=(0, 1, 2)),
    "each of 6 tokens": lambda: logits(attention=(0.2,) * 5),
    "floating-point": lambda: logits(attention=(1,) * 6),
    "attention must be finite": lambda: logits(attention=(math.nan,) * 6),
    "relation must hold indices": lambda: answer_logits(TABLE, torch.arange(3), 6, torch.ones(7)),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_the_cause_is_named(cause):
    with pytest.raises(ValueError, match=cause):
        REFUSALS[cause]()


@pytest.mark.parametrize("temperature", [0, -0.05, math.nan, math.inf])
def test_the_temperature_must_be_positive(temperature):
    for use in (
        lambda **given: relation_loss(UNTRAINED.theta, CENSUS, **given),
        lambda **given: positional_accuracy(UNTRAINED, CENSUS, **given),
        lambda **given: train_positional(CENSUS, steps=0, **given),
        lambda **given: dense_accuracy(MODEL, SEQUENCES, **given),
        lambda **given: fine_tune(MODEL, SEQUENCES, steps=0, **given),
        descend,
    ):
        with pytest.raises(ValueError, match="temperature must be positive"):
            use(temperature=temperature)

"""The experiments on the dense model that are too long for a chapter."""

from dataclasses import dataclass, replace
from functools import partial
from random import Random

import pandas as pd
import torch

from iclbook.lab.recorded import Recording, Tables
from iclbook.lab.runs import Run
from iclbook.lab.seeds import seeded
from iclbook.lab.sweeps import points_of
from iclbook.recall.dense import DenseModel, constructed_model, dense_accuracy, random_model
from iclbook.recall.knowledge import affine_relations, random_relations
from iclbook.recall.sequences import sample_sequences
from iclbook.recall.tuning import dense_losses, fine_tune, pretrain

_FAMILIES = {"affine": affine_relations, "random": random_relations}


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A memory, and how its whole attention matrix is fine-tuned.

    width: of a memory that is pretrained for `pretraining` steps, on batches of `pairs` pairs of
        tokens. None is the constructed memory.
    prompts: the sizes of the training sets, each of which tunes a copy of the model.
    """

    family: str
    n: int
    relations: int
    temperature: float
    steps: int
    prompts: tuple[int, ...]
    examples: int = 2
    width: int | None = None
    pretraining: int = 0
    pairs: int = 128
    non_facts: bool = False
    batch: int = 16
    tests: int = 500


def _memory(setup: Setup, table: torch.Tensor, seed: int, device: torch.device) -> DenseModel:
    generator, examples, dtype = seeded(seed, "memory"), setup.examples, torch.get_default_dtype()
    if setup.width is None:
        model = constructed_model(table, generator=generator, examples=examples, dtype=dtype)
        return model.to(device)
    model = random_model(
        table, width=setup.width, generator=generator, examples=examples, dtype=dtype
    )
    steps, batch, non_facts = setup.pretraining, setup.pairs, setup.non_facts
    return pretrain(
        model.to(device), table, steps=steps, generator=generator, batch=batch, non_facts=non_facts
    )


def _measured(setup: Setup, seed: int, device: torch.device) -> pd.DataFrame:
    table = _FAMILIES[setup.family](setup.n, count=setup.relations, generator=seeded(seed, "table"))
    train, test = (
        sample_sequences(table, count, generator=seeded(seed, label), examples=setup.examples)
        for label, count in [("train", max(setup.prompts)), ("test", setup.tests)]
    )
    memory = _memory(setup, table, seed, device)
    tokens, targets = memory.tokens(test, test.relation), test.answers[:, -1].to(device)
    rows = []
    for count in (0, *setup.prompts):
        steps = setup.steps if count else 0
        model = fine_tune(
            memory, train[:count], temperature=setup.temperature, steps=steps, batch=setup.batch
        )
        accuracy = dense_accuracy(model, test, temperature=None)
        row = {
            "prompts": count,
            "loss": dense_losses(model, tokens, targets, setup.temperature).sum().item(),
            "relation": accuracy.relation.mean().item(),
            "answer": accuracy.end_to_end.mean().item(),
        }
        for letter, prompt in [("v", tokens[:, :-1]), ("q", tokens)]:
            weights = model.attention(model.embed(prompt)).mean(0).tolist()
            row |= {f"{letter}{place}": weight for place, weight in enumerate(weights, 1)}
        rows.append(row)
    return pd.DataFrame(rows)


def _after_three_steps(setup: Setup, seed: int, device: torch.device) -> pd.DataFrame:
    """The rows with each training cut short, before Adam amplifies any rounding."""
    return _measured(replace(setup, steps=3, pretraining=min(setup.pretraining, 3)), seed, device)


def tuned_models(setups: dict[str, Setup], variant: str, seed: int, device: torch.device) -> Tables:
    """The table `models`: a row for each number of training `prompts`, and 0 for no fine-tuning.

    Setups with the same relations get the same table, embeddings and prompts, so their runs pair.
    The other columns are means over fresh prompts:

    relation, answer: argmax accuracy on the relation, and on the answer that follows from the
        model's own relation.
    v1, v2, ... and q1, q2, ...: the attention on each position, in the two decoding steps.
    loss: that of both steps.
    rehearsal: the loss when each training stops after 3 steps, which a replay computes again.
    """
    early = _after_three_steps(setups[variant], seed, device)["loss"]
    return {"models": _measured(setups[variant], seed, device).assign(rehearsal=early)}


def _sample(run: Run, _: Recording, random: Random) -> Tables:
    point = random.choice(points_of(run.grid))
    setup = run.settings["setups"][point["variant"]]
    rows = _after_three_steps(setup, point["seed"], torch.device("cpu")).assign(**point)
    return {"models": rows.set_index([*point, "prompts"])["loss"].to_frame("rehearsal")}


def _run(name: str, setups: dict[str, Setup], seeds: int) -> Run:
    shrunk = partial(replace, n=8, relations=12, steps=3, pretraining=3, prompts=(20,), tests=16)
    # Variants that differ only in size become one.
    kinds = dict.fromkeys(shrunk(one, width=one.width and 24) for one in setups.values())
    tiny = {f"kind {place}": setup for place, setup in enumerate(kinds)}
    return Run(
        name,
        tuned_models,
        {"variant": list(setups), "seed": range(seeds)},
        settings={"setups": setups},
        tiny={"setups": tiny, "variant": list(tiny), "seed": [0]},
        long=True,
        sample=_sample,
        # Another processor's float32 moves a loss by up to 4e-5.
        tolerance=3e-4,
    )


_FIGURE_4 = Setup(family="random", n=8, relations=64, temperature=0.05, steps=2400, prompts=(4096,))
_FIGURE_3 = Setup(family="affine", n=8, relations=28, temperature=0.05, steps=500, prompts=(8,))
_CONSTRUCTED = replace(_FIGURE_3, steps=2400, prompts=(8, 256))
_LEARNED = replace(_CONSTRUCTED, pretraining=300)
# For each number of subjects, from one n-th of the affine maps to half of them.
_RELATIONS = {8: (7, 14, 28), 16: (15, 30, 60, 120), 32: (31, 124, 496)}

_BY_SIZE = {
    f"{count} relations on {n} subjects at {temperature}": replace(
        _FIGURE_3, n=n, relations=count, temperature=temperature
    )
    for n, counts in _RELATIONS.items()
    for count in counts
    for temperature in (0.05, 0.01)
}
_BY_MEMORY = {
    "constructed": _CONSTRUCTED,
    "narrow": replace(_LEARNED, width=192),
    "wide": replace(_LEARNED, width=1536),
    "narrow, with non-facts": replace(_LEARNED, width=192, non_facts=True),
    "wide, with non-facts": replace(_LEARNED, width=1536, non_facts=True),
}
_BY_EXAMPLES = {
    "two examples": replace(_FIGURE_4, width=512, pretraining=1200),
    "three examples": replace(
        _FIGURE_4, examples=3, relations=512, temperature=0.01, width=2048, pretraining=600
    ),
}

RUNS = {
    run.name: run
    for run in [
        _run("recall-eight-prompts", _BY_SIZE, seeds=10),
        _run("recall-memories", _BY_MEMORY, seeds=20),
        _run("recall-pretrained", _BY_EXAMPLES, seeds=20),
    ]
}

"""The experiments that are too long for a build, and come recorded with the book."""

from dataclasses import replace
from functools import partial
from typing import Any

from iclbook.alignment.as_run import as_run
from iclbook.alignment.experiments import Experiment
from iclbook.alignment.learner import Setup, source_setup
from iclbook.alignment.variants import ablation_variants, confounded_variants, released_variants

_NOISES = (0.0, 0.25, 0.5, 0.75, 1.0)
# A test with all rewards replaced by noise shows whether a model reads them.
_TRUE_AND_RANDOM = (0.0, 1.0)
_WRITTEN, _RELEASED = source_setup("written"), source_setup("released")
_ONE_TOKEN = Setup(recipe="released", steps=800)
_THREE_TOKENS = replace(_ONE_TOKEN, tokens_per_example=3)
_INSPECTED_SEEDS = range(20, 36)
# The authors' evaluation loads the last state that their training saves, which is this step's.
_LAST_SAVED = (2500,)
# What a processor can afford of `source-written`: its variants, with a small control.
_AFFORDABLE = ablation_variants(_WRITTEN, depths=(5, 10)) | {
    "no rewards": Setup(layers=2, steps=1500, batch=32, sees_rewards=False)
}

_one_seed = partial(Experiment, seeds=(0,), test_sets=10)
_tuned = partial(Experiment, step_sizes=(1e-3, 2.5e-3, 6e-3))
# No other run has these seeds, nor the test sets that go with them.
_source_size = partial(Experiment, seeds=range(10, 15), test_sets=4)


def _source_ablations(full: Setup, noises: tuple[float, ...]) -> Experiment:
    control = {"no rewards": replace(full, sees_rewards=False)}
    return _source_size(variants=ablation_variants(full, depths=(5, 10)) | control, noises=noises)


def _as_released(
    variant: str, earlier_steps: tuple[int, ...] = _LAST_SAVED, **changes: Any
) -> Experiment:
    variants = {variant: replace(released_variants()[variant], **changes)}
    return _one_seed(variants=variants, noises=_TRUE_AND_RANDOM, earlier_steps=earlier_steps)


_EXPERIMENTS = {
    "written-20-layers": _one_seed(variants={"full": _WRITTEN}, noises=_NOISES, test_sets=5),
    "written-ablations": _one_seed(variants=_AFFORDABLE),
    "written-ablations-repeated": Experiment(variants=_AFFORDABLE, seeds=(1, 2), test_sets=10),
    "written-2-layers": Experiment(
        variants={"full": Setup(layers=2, steps=400, lr=5e-3)}, seeds=_INSPECTED_SEEDS
    ),
    # Each of these takes hours, and so is a run of its own.
    "released-20-layers": _one_seed(
        variants={"full": _RELEASED}, noises=_NOISES, test_sets=110, noisy_test_sets=20
    ),
    "released-full": _as_released("full"),
    "released-no-feed-forward": _as_released("no feed-forward"),
    "released-linear": _as_released("linear"),
    "released-5-layers": _as_released("depth 5"),
    "released-5-layers-longer": _as_released("depth 5", (2500, 3000, 4500, 6000, 7500), steps=9000),
    "released-10-layers": _as_released("depth 10"),
    "released-15-layers": _as_released("depth 15"),
    "released-1-head": _as_released("1 head"),
    "released-3-layers-fresh": Experiment(
        variants={"full": replace(_THREE_TOKENS, steps=1600)}, seeds=range(40, 60), noises=_NOISES
    ),
    "ablations-one-token": _tuned(variants=ablation_variants(_ONE_TOKEN, depths=(1, 2, 8))),
    "ablations-three-tokens": _tuned(
        variants=ablation_variants(_THREE_TOKENS, depths=(1, 2, 8))
        | confounded_variants(_THREE_TOKENS)
        | {"unaided": replace(_THREE_TOKENS, aided=False)}
    ),
    "ablations-no-rewards": Experiment(
        variants={"no rewards": replace(_ONE_TOKEN, sees_rewards=False)}
    ),
    # The book does not hold these yet: they need a GPU.
    "source-written": _source_ablations(_WRITTEN, _NOISES),
    "source-written-three-tokens": _source_ablations(
        replace(_WRITTEN, tokens_per_example=3), (0.0,)
    ),
    "source-released": _source_ablations(_RELEASED, _NOISES),
    "source-as-released": _source_size(
        variants=released_variants(), noises=_TRUE_AND_RANDOM, earlier_steps=_LAST_SAVED
    ),
}
_KEPT = {
    "written-ablations": {0: "full.safetensors"},
    "released-20-layers": {0: "full.safetensors"},
    "source-written": {10: "full.safetensors"},
    "source-released": {10: "full.safetensors"},
    "written-2-layers": {seed: f"full-seed-{seed}.safetensors" for seed in _INSPECTED_SEEDS},
}

RUNS = {name: as_run(name, one, _KEPT.get(name, {})) for name, one in _EXPERIMENTS.items()}

"""The experiments that are too long for a build, and come recorded with the book."""

from dataclasses import replace
from functools import partial

from iclbook.alignment.experiments import Experiment, kept_file
from iclbook.alignment.learner import Setup, source_setup

NOISES = (0.0, 0.25, 0.5, 0.75, 1.0)


def ablation_variants(full: Setup, *, depths: tuple[int, ...]) -> dict[str, Setup]:
    """The full model, and variants that each differ from it in one thing."""
    return {
        "full": full,
        **{f"depth {layers}": replace(full, layers=layers) for layers in depths},
        "1 head": replace(full, heads=1),
        "6 heads": replace(full, heads=6),
        "linear": replace(full, attention="linear"),
        "no feed-forward": replace(full, feed_forward=False),
    }


def confounded_variants(full: Setup) -> dict[str, Setup]:
    """Ablations with the second change that Wang et al.'s code makes, and the mask on its own."""
    head_width = full.width // full.heads
    return {
        "1 head, narrow": replace(full, heads=1, width=head_width),
        "6 heads, wide": replace(full, heads=6, width=6 * head_width),
        "no mask": replace(full, causal=False),
        "linear, no mask": replace(full, attention="linear", causal=False),
        "no feed-forward, no mask": replace(full, feed_forward=False, causal=False),
    }


def released_variants() -> dict[str, Setup]:
    """The ablations as Wang et al.'s code builds them."""
    full = replace(source_setup("released"), initialisation="gpt2-blocks")
    own_blocks = replace(full, causal=False, initialisation="pytorch")
    return {
        "linear": replace(own_blocks, attention="summed"),
        "no feed-forward": replace(own_blocks, feed_forward=False, normalise_stream=True),
        "1 head": replace(full, heads=1, width=full.width // full.heads),
        **{f"depth {layers}": replace(full, layers=layers) for layers in (5, 10)},
    }


# No other run has these seeds, nor the test sets that go with them.
_source_size = partial(Experiment, seeds=(10, 11, 12, 13, 14), test_sets=4)


def _source_ablations(full: Setup, noises: tuple[float, ...]) -> Experiment:
    control = {"no rewards": replace(full, sees_rewards=False)}
    return _source_size(variants=ablation_variants(full, depths=(5, 10)) | control, noises=noises)


_one_seed = partial(Experiment, seeds=(0,), test_sets=10)


def _as_released(variant: str, earlier_steps: tuple[int, ...] = ()) -> Experiment:
    """A test with all rewards replaced by noise shows whether the model reads them."""
    variants = {variant: released_variants()[variant]}
    return _one_seed(variants=variants, noises=(0.0, 1.0), earlier_steps=earlier_steps)


# The authors' evaluation loads the last state that their training saves, which is this step's.
_LAST_SAVED = (2500,)


_INSPECTED_SEEDS = tuple(range(20, 36))

# The runs that keep weights of their full model: a file name for each seed that is kept.
KEPT_WEIGHTS = {
    "source-written": {10: "full.safetensors"},
    "source-released": {10: "full.safetensors"},
    "written-ablations": {0: "full.safetensors"},
    "released-20-layers": {0: "full.safetensors"},
    "written-2-layers": {seed: kept_file("full", seed) for seed in _INSPECTED_SEEDS},
}

# What a processor can afford of `source-written`: its variants, with a small control.
_AFFORDABLE = ablation_variants(source_setup("written"), depths=(5, 10)) | {
    "no rewards": Setup(layers=2, steps=1500, batch=32, sees_rewards=False)
}

_ONE_TOKEN = Setup(recipe="released", steps=800)
_THREE_TOKENS = replace(_ONE_TOKEN, tokens_per_example=3)
_DEPTHS = (1, 2, 8)
_STEP_SIZES = (1e-3, 2.5e-3, 6e-3)
_three_layers = partial(
    Experiment, variants={"full": replace(_THREE_TOKENS, steps=1600)}, noises=NOISES
)

RUNS = {
    "source-written": _source_ablations(source_setup("written"), NOISES),
    "source-written-three-tokens": _source_ablations(
        replace(source_setup("written"), tokens_per_example=3), (0.0,)
    ),
    "source-released": _source_ablations(source_setup("released"), NOISES),
    "source-as-released": _source_size(variants=released_variants()),
    "written-20-layers": Experiment(
        variants={"full": source_setup("written")}, seeds=(0,), noises=NOISES, test_sets=5
    ),
    "written-ablations": _one_seed(variants=_AFFORDABLE),
    "written-ablations-repeated": Experiment(variants=_AFFORDABLE, seeds=(1, 2), test_sets=10),
    # Each of these takes hours, and so is a run of its own.
    "released-20-layers": _one_seed(
        variants={"full": source_setup("released")},
        noises=NOISES,
        test_sets=110,
        noisy_test_sets=20,
    ),
    "released-no-feed-forward": _as_released("no feed-forward"),
    "released-linear": _as_released("linear"),
    "released-5-layers": _as_released("depth 5", _LAST_SAVED),
    "released-10-layers": _as_released("depth 10", _LAST_SAVED),
    "released-1-head": _as_released("1 head", _LAST_SAVED),
    "written-2-layers": Experiment(
        variants={"full": Setup(layers=2, steps=400, lr=5e-3)}, seeds=_INSPECTED_SEEDS
    ),
    "released-3-layers": _three_layers(seeds=tuple(range(10))),
    "released-3-layers-fresh": _three_layers(seeds=tuple(range(40, 60))),
    "ablations-one-token": Experiment(
        variants=ablation_variants(_ONE_TOKEN, depths=_DEPTHS), step_sizes=_STEP_SIZES
    ),
    "ablations-no-rewards": Experiment(
        variants={"no rewards": replace(_ONE_TOKEN, sees_rewards=False)}
    ),
    "ablations-three-tokens": Experiment(
        variants={
            **ablation_variants(_THREE_TOKENS, depths=_DEPTHS),
            **confounded_variants(_THREE_TOKENS),
            "unaided": replace(_THREE_TOKENS, aided=False),
        },
        step_sizes=_STEP_SIZES,
    ),
}

# The book does not hold these yet: they need a GPU.
UNRECORDED = (
    "source-written",
    "source-written-three-tokens",
    "source-released",
    "source-as-released",
)

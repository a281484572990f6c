import math
from dataclasses import replace
from functools import partial

import pytest
import torch

from iclbook.alignment import RUNS, Experiment, Setup, held_out_tasks, run_experiment
from iclbook.alignment.learner import Learner
from iclbook.alignment.tasks import draw_tasks
from iclbook.alignment.training import Training, train, training_batch
from iclbook.benchmarks.alignment import ReferenceLearner
from iclbook.lab import seeded

TINY = Setup(layers=1, heads=2, width=8, steps=6, batch=4)
RECORDED_SETUPS = {
    setup: f"{name}/{variant}"
    for name, run in RUNS.items()
    for variant, setup in run.settings["variants"].items()
}


@pytest.mark.parametrize("setup", RECORDED_SETUPS, ids=RECORDED_SETUPS.values())
def test_no_variant_with_a_mask_sees_the_future(setup):
    tasks = draw_tasks("written", 2, seeded(0))
    learner = Learner(setup)
    tasks.responses.requires_grad_()
    tasks.rewards.requires_grad_()
    predictions = learner(tasks)
    for shots in (1, 15):
        seen = [tasks.responses, tasks.rewards] if setup.sees_rewards else [tasks.responses]
        for influence in torch.autograd.grad(predictions[:, shots].sum(), seen, retain_graph=True):
            assert influence[:, :shots].ne(0).all()
            assert influence[:, shots:].any() != setup.causal


@pytest.mark.parametrize("tokens", [1, 3])
def test_the_unaided_learner_is_gpt2(tokens):
    setup = replace(TINY, layers=2, tokens_per_example=tokens, aided=False)
    learner, reference = Learner(setup), ReferenceLearner(setup)
    for name, parameter in learner.named_parameters():
        parameter.data.normal_(std=0.4, generator=seeded(0, name))
    ours, gpt2 = learner.transformer, reference.gpt2
    reference.read_in, reference.read_out = ours.read_in, ours.read_out
    gpt2.wpe.weight, gpt2.ln_f = ours.positions, ours.final_norm
    for block, theirs in zip(ours.blocks, gpt2.h, strict=True):
        theirs.ln_1, theirs.ln_2 = block.attention_norm, block.hidden_norm
        theirs.attn.c_attn, theirs.attn.c_proj = block.attention.project, block.attention.merge
        theirs.mlp.c_fc, theirs.mlp.c_proj = block.expand, block.contract
    tasks = draw_tasks("released", 3, seeded(0))
    torch.testing.assert_close(learner(tasks), reference(tasks))


def test_only_aided_training_starts_with_short_tasks():
    def lengths(setup):
        return [training_batch(setup, step).rewards.shape[1] for step in (0, 30, 55, 80, 99)]

    assert lengths(Setup(steps=100)) == [3, 3, 8, 20, 20]
    assert lengths(Setup(steps=100, aided=False)) == [20] * 5


def test_training_beats_the_mean_response():
    setup = Setup(layers=1, width=24, steps=150, lr=1e-2)
    errors = run_experiment(Experiment(variants={"small": setup}, seeds=[0]), device="cpu")[
        "errors"
    ]
    tasks = held_out_tasks("written", 0)
    mean_error = (
        tasks.responses.mean(1) - tasks.targets
    ).square().sum() / tasks.targets.square().sum()
    errors = errors.set_index("shots")
    assert errors.loc[15, "squared"] < mean_error
    assert errors.loc[0, "cosine"] == pytest.approx(1, abs=0.1)


def test_each_variant_keeps_its_best_step_size():
    variants = {"one": replace(TINY, steps=20), "three": replace(TINY, tokens_per_example=3)}
    experiment = Experiment(variants=variants, seeds=[0, 1], step_sizes=[1e-6, 1e-2])
    tables = run_experiment(experiment, device="cpu")
    for _, models in tables["models"].groupby("variant"):
        trials, kept = models.query("seed < 0"), models.query("seed >= 0")
        assert list(kept["lr"]) == [trials.sort_values("validation_loss")["lr"].iloc[0]] * 2
    assert set(tables["errors"]["seed"]) == {0, 1}


def test_only_a_seeds_first_test_sets_get_noise():
    experiment = Experiment(
        variants={"tiny": TINY}, seeds=[1], noises=[0, 0.5], test_sets=3, noisy_test_sets=2
    )
    errors = run_experiment(experiment, device="cpu")["errors"]
    assert errors.groupby("noise")["test_set"].agg(set).to_dict() == {0: {3, 4, 5}, 0.5: {3, 4}}


def test_a_resumed_training_ends_with_the_same_weights(tmp_path):
    stopped = Training(TINY, "cpu")
    for _ in range(3):
        stopped.step()
    stopped.save(tmp_path / "model.pt")
    resumed, whole = (
        train(TINY, device="cpu", checkpoint=tmp_path / "model.pt"),
        train(TINY, device="cpu"),
    )
    assert resumed.losses == whole.losses
    torch.testing.assert_close(
        resumed.learner.state_dict(), whole.learner.state_dict(), atol=0, rtol=0
    )


def test_resuming_refuses_other_settings_and_damage(tmp_path):
    checkpoint = tmp_path / "model.pt"
    train(TINY, checkpoint=checkpoint)
    with pytest.raises(ValueError, match="steps was 6 and is now 7"):
        train(replace(TINY, steps=7), checkpoint=checkpoint)
    checkpoint.write_bytes(checkpoint.read_bytes()[:100])
    with pytest.raises(ValueError, match="not a readable checkpoint"):
        train(TINY, checkpoint=checkpoint)


def test_divergence_is_an_error():
    with pytest.raises(FloatingPointError, match="diverged"):
        train(replace(TINY, lr=1e30, aided=False))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Setup(recipe="printed"), "unknown recipe"),
        (lambda: Setup(tokens_per_example=2), "1 or 3"),
        (lambda: Setup(steps=0), "steps"),
        (lambda: Setup(lr=math.nan), "lr"),
        (lambda: Experiment(variants={}), "needs a variant"),
        (lambda: Experiment(variants={"a": TINY}, seeds=[1, 1]), "differ"),
        (lambda: Experiment(variants={"a": TINY}, noises=[2]), "noises must lie between 0 and 1"),
        (lambda: Experiment(variants={"a": TINY}, noisy_test_sets=2), "between 1 and 1"),
        (lambda: Experiment(variants={"a": TINY}, earlier_steps=[7]), "between 1 and 6"),
        (lambda: Experiment(variants={"a": TINY}, tasks=0), "tasks"),
    ],
)
def test_impossible_settings_are_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_an_earlier_step_has_the_errors_of_a_training_that_ends_there():
    # Without aids the step size does not depend on the length of the training.
    setup, one_seed = replace(TINY, aided=False), partial(Experiment, seeds=(0,))
    long = run_experiment(one_seed(variants={"a": setup}, earlier_steps=(2,)), device="cpu")
    short = run_experiment(one_seed(variants={"a": replace(setup, steps=2)}), device="cpu")
    assert long["earlier_errors"].drop(columns="step").equals(short["errors"])
    assert not long["errors"].equals(short["errors"])


def test_earlier_weights_survive_in_a_checkpoint_and_cannot_be_had_afterwards(tmp_path):
    options = {"device": "cpu", "checkpoint": tmp_path / "model.pt"}
    first, again = (train(TINY, earlier_steps=[2], **options) for _ in range(2))
    torch.testing.assert_close(again.earlier_weights, first.earlier_weights)
    with pytest.raises(ValueError, match="past step 3"):
        train(TINY, earlier_steps=[3], **options)

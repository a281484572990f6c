"""Training, keeping and looking into an aligner, by its public names."""

import copy
import json
import re
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from iclbook.alignment import (
    Block,
    Experiment,
    Learner,
    Setup,
    Tasks,
    head,
    held_out_tasks,
    load_aligner,
    named_slots,
    prediction_errors,
    ranking_losses,
    run_experiment,
    save_aligner,
    train_aligner,
)
from iclbook.alignment.tasks import draw_tasks
from iclbook.lab import Transformer, seeded

TINY = Setup(layers=2, heads=2, width=8, steps=4, batch=4)
TASKS = draw_tasks("written", 6, seeded(0))


def test_a_loaded_aligner_is_the_saved_one(tmp_path):
    setup = replace(TINY, tokens_per_example=3, normalise_stream=True, attention="summed", seed=3)
    trained = train_aligner(setup, device="cpu")
    save_aligner(trained, str(tmp_path / "new" / "model.safetensors"))
    loaded = load_aligner(tmp_path / "new" / "model.safetensors")
    assert loaded.setup == setup
    assert torch.equal(loaded(TASKS), trained(TASKS))
    assert not torch.equal(loaded(TASKS), Learner(setup)(TASKS))


def test_an_experiment_keeps_the_models_that_it_tested(tmp_path):
    experiment = Experiment(variants={"two heads": TINY}, seeds=[2], step_sizes=[1e-3])
    errors = run_experiment(experiment, device="cpu", keep=tmp_path)["errors"]
    (file,) = tmp_path.iterdir()
    assert file.name == "two-heads-seed-2.safetensors"
    kept, tasks = load_aligner(file), held_out_tasks("written", 2)
    again = prediction_errors(kept(tasks), tasks, range(20))
    assert list(again["cosine"]) == pytest.approx(list(errors["cosine"]))
    alone = train_aligner(replace(TINY, seed=2, lr=1e-3), device="cpu")
    torch.testing.assert_close(alone(tasks), kept(tasks))


def test_variants_cannot_overwrite_each_other(tmp_path):
    with pytest.raises(ValueError, match="share a file"):
        run_experiment(Experiment(variants={"a b": TINY, "a-b": TINY}), keep=tmp_path)


@pytest.mark.parametrize(
    ("about", "cause"),
    [
        (None, "not an aligner"),
        ([], "not an aligner"),
        ({"format_version": 2}, "format 2"),
        ({"format_version": 1, "setup": asdict(replace(TINY, layers=3))}, "do not fit"),
    ],
)
def test_loading_refuses_other_files(tmp_path, about, cause):
    metadata = None if about is None else {"iclbook": json.dumps(about)}
    save_file(Learner(TINY).state_dict(), tmp_path / "model", metadata)
    with pytest.raises(ValueError, match=cause):
        load_aligner(tmp_path / "model")
    (tmp_path / "model").write_text("no weights")
    with pytest.raises(ValueError, match="not an aligner"):
        load_aligner(tmp_path / "model")


def test_an_aligner_learns_the_tasks_that_it_is_given():
    def upside_down(count, generator):
        tasks = draw_tasks("released", count, generator)
        return replace(tasks, rewards=1 - tasks.rewards)

    setup = Setup(recipe="released", layers=1, width=24, steps=120, lr=1e-2)
    tasks = held_out_tasks("released", 0)
    model = train_aligner(setup, draw=upside_down, device="cpu")
    # It follows the rewards, which now point away from the target.
    flipped = upside_down(256, seeded(0, "test"))
    assert torch.equal(flipped.responses, tasks.responses)
    assert prediction_errors(model(flipped), flipped, range(20))["cosine"][15] > 1.1


@pytest.mark.parametrize("aided", [True, False])
@pytest.mark.parametrize("tokens", [1, 3])
def test_attention_is_that_of_the_forward_pass(tokens, aided):
    model, projected = Learner(replace(TINY, tokens_per_example=tokens, aided=aided)), []
    for block in model.transformer.blocks:
        block.attention.project.register_forward_hook(lambda _, __, out: projected.append(out))
    model(TASKS)
    query, key, _ = torch.stack(projected).unflatten(-1, (3, 2, 4)).unbind(3)
    logits = torch.einsum("ltihd,ltjhd->lthij", query, key) / 2
    expected = logits.masked_fill(torch.ones_like(logits).triu(1).bool(), -torch.inf).softmax(-1)
    torch.testing.assert_close(model.attention_maps(TASKS), expected)

    found = model.example_attention(TASKS, 5)
    assert found.shape == (2, 6, 2, 5)
    for example in range(5):
        rewards = TASKS.rewards.clone()
        rewards[:, example] += 1
        changed = model.tokens(replace(TASKS, rewards=rewards)) != model.tokens(TASKS)
        place = changed[0].any(-1).nonzero().item()
        own = [place] if tokens == 1 else [place - 1, place, place + 1]
        torch.testing.assert_close(found[..., example], expected[..., 5 * tokens, own].sum(-1))


@pytest.mark.parametrize("tokens", [1, 3])
def test_uniform_heads_act_like_heads_without_keys(tokens):
    model, chosen = Learner(replace(TINY, tokens_per_example=tokens)), [(0, 1), (1, 0)]
    before, edited = model(TASKS), copy.deepcopy(model)
    for layer, index in chosen:
        keys = slice(8 + 4 * index, 12 + 4 * index)
        edited.transformer.blocks[layer].attention.project.weight.data[keys] = 0
    with model.uniform_heads(chosen):
        torch.testing.assert_close(model(TASKS), edited(TASKS))
        assert not torch.allclose(model(TASKS), before, atol=1e-3)
        even = torch.full((6, 4), 0.25)
        torch.testing.assert_close(model.attention_maps(TASKS)[0, :, 1, 3, :4], even)
    assert torch.equal(model(TASKS), before)


def test_uniform_heads_are_restored_after_an_error():
    model = Learner(TINY)
    before = model(TASKS)
    with pytest.raises(KeyError), model.uniform_heads([(0, 0)]):
        raise KeyError
    with pytest.raises(ValueError, match="no head 2"), model.uniform_heads([(0, 0), (1, 2)]):
        pass
    assert torch.equal(model(TASKS), before)


@pytest.mark.parametrize("aided", [True, False])
def test_a_model_without_rewards_gets_zeros_for_them(aided):
    setup = replace(TINY, aided=aided)
    blind, sighted = Learner(replace(setup, sees_rewards=False)), Learner(setup)
    # Aided training centres the rewards on one half.
    level = replace(TASKS, rewards=torch.full_like(TASKS.rewards, 0.5 * aided))
    assert torch.equal(blind(TASKS), sighted(level))
    assert not torch.equal(blind(TASKS), sighted(TASKS))


@pytest.mark.parametrize(
    "change", [{"attention": "summed"}, {"normalise_stream": True}, {"initialisation": "pytorch"}]
)
def test_a_setup_reaches_its_transformer(change):
    setup = replace(TINY, aided=False)
    sizes = {"max_tokens": 20, "width": 8, "layers": 2, "heads": 2}
    plain = Transformer(11, 5, generator=seeded(0, "weights"), **sizes, **change)
    model = Learner(replace(setup, **change))
    assert torch.equal(model(TASKS), plain(model.tokens(TASKS)))
    assert not torch.equal(model(TASKS), Learner(setup)(TASKS))


@pytest.mark.parametrize("recipe", ["written", "released"])
def test_ranking_losses_match_a_loop_over_contests(recipe):
    shots, predictions = [0, 2, 15], torch.randn(6, 3, 5, generator=seeded(1))
    expected = torch.zeros(3)
    for guesses, responses, rewards in zip(
        predictions, TASKS.responses, TASKS.rewards, strict=True
    ):
        for place, (guess, n) in enumerate(zip(guesses, shots, strict=True)):
            n = 20 if recipe == "written" else n
            ranked = responses[rewards[:n].argsort(descending=True)]
            scores = -(ranked - guess).square().sum(-1)
            scores = scores if recipe == "written" else F.cosine_similarity(ranked, guess[None])
            expected[place] -= sum(scores[k:].log_softmax(0)[0] / n for k in range(n)) / 6
    torch.testing.assert_close(ranking_losses(recipe, predictions, TASKS, shots), expected)


SLOTS = named_slots(narrow=1, wide=2)
WIDE_TASKS = Tasks(torch.ones(2, 6), torch.ones(2, 20, 6), torch.ones(2, 20), torch.ones(2, 6))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: replace(TASKS, rewards=TASKS.rewards[:, :3]), r"rewards \(tasks, N\)"),
        (lambda: Learner(TINY)(WIDE_TASKS), "dimension 5"),
        (lambda: Learner(TINY).example_attention(TASKS, 20), "between 1 and 19"),
        (lambda: Learner(TINY).uniform_heads([(-1, 0)]).__enter__(), "layer -1"),
        (
            lambda: Learner(replace(TINY, attention="linear")).uniform_heads([(0, 0)]).__enter__(),
            "only softmax",
        ),
        (lambda: train_aligner(TINY, draw=lambda count, generator: TASKS), "`draw` must give"),
        (lambda: ranking_losses("written", TASKS.responses, TASKS, [15]), "shape"),
        (lambda: ranking_losses("written", TASKS.responses[:, :1], TASKS, [21]), "0 and 20"),
        (lambda: head([], [(SLOTS["wide"], SLOTS["wide"])]), "got none"),
        (lambda: head([(SLOTS["narrow"], SLOTS["wide"])], []), "one shape"),
        (lambda: Block([]), "one head"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_documented_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/aligners.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL))
    monkeypatch.chdir(tmp_path)
    variables = {}
    exec(code.replace("steps=400", "steps=3"), variables)
    assert variables["attention"].shape == (2, 256, 3, 15)
    assert variables["best"].flatten().tolist() == pytest.approx([7, 7, 7])
    assert variables["own"]["errors"]["shots"].tolist() == list(range(10))


SMALL = replace(TINY, dimension=2, examples=4, aided=False)


def constant_targets(count, generator):
    return replace(SMALL.draw(count, generator), targets=torch.ones(count, 2))


def squared_error(predictions, tasks):
    return (predictions - tasks.targets[:, None]).square().mean()


def test_an_experiment_trains_and_tests_on_its_own_tasks_and_loss():
    variants = {"small": replace(SMALL, steps=60, lr=0.02)}
    own = Experiment(variants=variants, seeds=[0], draw=constant_targets, loss=squared_error)
    tables = run_experiment(own, device="cpu")
    # Nothing but this loss on these tasks leads to the constant.
    assert tables["errors"]["shots"].tolist() == [0, 1, 2, 3]
    assert tables["errors"]["squared"].max() < 0.01
    assert tables["models"]["validation_loss"].item() < 0.01


@pytest.mark.parametrize("change", [{"draw": None}, {"loss": None}])
def test_a_checkpoint_of_other_tasks_or_another_loss_is_refused(tmp_path, change):
    own = Experiment(variants={"a": SMALL}, seeds=[0], draw=constant_targets, loss=squared_error)
    first = run_experiment(own, device="cpu", checkpoints=str(tmp_path))
    assert run_experiment(own, device="cpu", checkpoints=tmp_path)["errors"].equals(first["errors"])
    with pytest.raises(ValueError, match="its tasks or its loss were others"):
        run_experiment(replace(own, **change), device="cpu", checkpoints=tmp_path)


@pytest.mark.parametrize("tokens", [1, 3])
def test_an_aligner_of_other_sizes_is_kept(tmp_path, tokens):
    setup = replace(TINY, dimension=7, examples=25, tokens_per_example=tokens)
    trained, tasks = train_aligner(setup, device="cpu"), setup.draw(3, seeded(0))
    save_aligner(trained, tmp_path / "kept")
    assert trained(tasks).shape == (3, 25, 7)
    assert torch.equal(load_aligner(tmp_path / "kept")(tasks), trained(tasks))


@pytest.mark.parametrize("sees", [False, True])
def test_only_a_model_that_sees_the_last_example_reads_it(sees):
    model = Learner(replace(TINY, tokens_per_example=3, causal=False, sees_last_example=sees))
    rewards = TASKS.rewards.index_fill(1, torch.tensor(19), 0.123)
    assert model.tokens(TASKS).shape[1] == (60 if sees else 58)
    assert torch.equal(model(TASKS), model(replace(TASKS, rewards=rewards))) != sees

"""The studies as runs: recording, replaying, and noticing an edit."""

import json
from dataclasses import replace

import pandas as pd
import pytest
import torch

from iclbook.lab import load_recording
from iclbook.lab.recording import record, replay
from iclbook.pretrained import (
    RUNS,
    anatomy,
    label,
    load_model,
    measure,
    of_all,
    passes,
    prompts,
    questions,
    reading,
    study_run,
    swap_effects,
    tuning,
    words,
)
from iclbook.pretrained.measuring import STUDIES
from iclbook.pretrained.studies import correction, pruning, reasoning, recall, rewards
from iclbook.pretrained.studies.matching import best_heads


@pytest.mark.parametrize("study", STUDIES)
def test_a_run_resumes_and_replays(tmp_path, folder_of, study):
    run = study_run(study, folder_of("gpt2"), size=1, draws=2)
    record(run, tmp_path, device="cpu")
    whole = load_recording(run.name, root=tmp_path)
    kept, lost = (tmp_path / f"checkpoints/{run.name}/draw-{draw}.json" for draw in (1, 0))
    before = kept.read_bytes()
    lost.unlink()
    record(run, tmp_path, device="cpu")
    assert (
        load_recording(run.name, root=tmp_path).provenance["tables"] == whole.provenance["tables"]
    )
    assert kept.read_bytes() == before
    assert whole.provenance["settings"]["revision"].startswith("sha256:")
    assert replay(run, whole)[1] < 1e-4
    # Random weights may score the same on any few chains. With one draw, the replay has no choice.
    assert study == "reasoning" or replay(run.but(seed=1, draw=[1]), whole)[1] > run.tolerance


def test_heads_can_be_given_as_a_list(folder_of):
    run = study_run("holding", folder_of("gpt2"), size=1, draws=1)
    as_list, as_tuple = (run.but(reward=heads).rows("cpu", live=True) for heads in ([1, 2], (1, 2)))
    assert as_list.tables.keys() == as_tuple.tables.keys() != set()
    for name, table in as_tuple.tables.items():
        pd.testing.assert_frame_equal(as_list[name], table)


@pytest.mark.parametrize("study", ["vote", "matching"])
def test_checkpoints_of_the_last_release_resume(tmp_path, folder_of, study):
    name = folder_of("gpt2")
    run, model = study_run(study, name, size=1, draws=2), load_model(name, device="cpu")

    def leave_checkpoints(out, seed):
        tables = measure(study, model, draws=1, size=1, seed=seed)
        (folder := out / "checkpoints" / run.name).mkdir(parents=True)
        for part in ("set-up", 0):
            own = {k: v.to_dict("list") for k, v in tables.items() if ("draw" in v) == (part == 0)}
            done = {"settings": {}, "hardware": "an old one", "seconds": 1.0, "tables": own}
            (folder / f"{part}.json").write_text(json.dumps(done))
        return out

    record(run, leave_checkpoints(tmp_path / "same", 0), device="cpu")
    made = load_recording(run.name, root=tmp_path / "same")
    assert made.provenance["hardware"].startswith("an old one; ")
    for table, rows in measure(study, model, draws=2, size=1).items():
        pd.testing.assert_frame_equal(made[table][rows.columns], rows, check_dtype=False, rtol=1e-4)
    with pytest.raises(ValueError, match="cannot be resumed"):
        record(run, leave_checkpoints(tmp_path / "other", 1), device="cpu")


@pytest.mark.parametrize("name", RUNS)
def test_the_book_holds_each_run_as_it_is_defined(name):
    run, settings = RUNS[name], load_recording(name).provenance["settings"]
    draws = {one for table in load_recording(name).tables.values() for one in table.get("draw", [])}
    assert settings["revision"] and draws - {"set-up"} == {*run.grid["draw"]} - {"set-up"}
    assert all(settings[one] == run.settings[one] for one in ("study", "model", "size", "int8"))


def halved_options(model, asked):
    found = reading.read(model, asked)
    return found._replace(options=found.options / 2)


def halved_effects(*arguments):
    return swap_effects(*arguments) / 2


def without_the_gate(layer):
    block = anatomy._llama(layer)
    return block._replace(neuron_weights=block.neuron_weights[1:])


def reworded(*arguments, **options):
    prompt = prompts.scored_guesses(*arguments, **options)
    return prompt._replace(text=prompt.text.replace("best", "top"))


EDITS = {
    "prompt": ("rewards-3b", vars(rewards), "scored_guesses", reworded),
    "arrow": ("vote-360m", vars(reasoning), "_ARROW", " =>"),
    "mistakes": ("reasoning-3b", prompts.MISTAKES, "scatter", prompts.MISTAKES["agree"]),
    "one fact": ("recall-360m", words.WORDS["choosing"]["facts"], "Latvia", ["Riga", "Lettish"]),
    "sampler": ("matching-360m", prompts.classification.__kwdefaults__, "examples", 18),
    "scoring": ("matching-gpt2", vars(reading), "_is_right", lambda _, logs: logs[0] < logs[1]),
    "carriers": ("recall-135m", vars(recall), "best_heads", lambda s, n: best_heads(-s, n)),
    "question": ("correction-3b", questions.KINDS, "fact", questions.KINDS["product"]),
    "attribution": ("correction-3b", vars(correction), "swap_effects", halved_effects),
    "spacing": ("spacing-3b", vars(rewards), "_SPACINGS", ((1, 2, 3, 4, 5),)),
    "norm": ("pruning-360m", anatomy.SHAPES, "llama", without_the_gate),
    "order": ("pruning-gpt2", vars(pruning), "neuron_norms", lambda m: 1 / anatomy.neuron_norms(m)),
    "loss": ("tuning-360m", vars(tuning), "read", halved_options),
    "optimiser": ("tuning-360m", vars(torch.optim), "Adam", torch.optim.AdamW),
}


@pytest.mark.parametrize(("name", "names", "key", "value"), EDITS.values(), ids=EDITS)
def test_an_edit_leaves_no_verdict_on_the_old_rows(monkeypatch, name, names, key, value):
    monkeypatch.setitem(names, key, value)
    rows = RUNS[f"real-{name}"].rows()
    assert "the code has changed" in rows.not_run and rows.tables


def test_a_threshold_is_a_setting(monkeypatch):
    monkeypatch.setitem(pruning.pruning.__kwdefaults__, "fragile", 0.26)
    run = study_run("pruning", RUNS["real-pruning-135m"].settings["model"], size=4)
    assert "`fragile` was 0.25" in run.change_since(load_recording("real-pruning-135m"))


def test_another_packing_of_the_prompts_changes_nothing(monkeypatch):
    monkeypatch.setattr(passes, "_TOKENS_A_PASS", 10)
    assert RUNS["real-vote-135m"].change_since(load_recording("real-vote-135m")) is None


def test_a_live_run_takes_the_loaded_model_and_is_never_pooled(llama):
    rows = study_run("vote", "absent", llama, size=1, draws=1).rows("cpu", live=True)
    pd.testing.assert_frame_equal(rows["votes"], measure("vote", llama, draws=1, size=1)["votes"])
    assert len(of_all([rows, rows], "votes")) == len(rows["votes"])
    assert label(replace(rows, model="SmolLM3-3B")) == "SmolLM3-3B (Instruct), live"

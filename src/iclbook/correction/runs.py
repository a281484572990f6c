"""The recorded runs of language models. Each is one `Study`, whose fields are its settings."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import pandas as pd
import torch

from iclbook.correction.costs import round_costs
from iclbook.correction.playback import recorded_replies
from iclbook.correction.prompts import PROTOCOLS, Prompts
from iclbook.correction.rehearsing import with_stand_ins
from iclbook.correction.results.rows import tidy
from iclbook.correction.resuming import data_digest
from iclbook.correction.running import run_study
from iclbook.correction.study import Study
from iclbook.lab.int8 import dtype_around_int8
from iclbook.lab.recorded import Recording, Tables, load_recording
from iclbook.lab.runs import Run

_REPLAYED_ITEMS = 8


def _study(device: str | torch.device, **fields: Any) -> Study:
    """A machine without 8-bit products takes the precision that they stand in for."""
    if fields["dtype"] == "int8":
        from iclbook.chat.local import fastest_dtype

        fields["dtype"] = fastest_dtype(device)
    return Study(**fields)


def _earlier(name: str | None, study: Study) -> Recording | None:
    """The run to continue, unless its replies are to other prompts or of another model."""
    if not name:
        return None
    run = RUNS[name].but(model=study.model, max_tokens=study.limits["max_tokens"])
    return None if run.change_since(recording := load_recording(name)) else recording


def _tables(study: Study, device: torch.device, costed: list[str], **options: Any) -> Any:
    result = run_study(study, device, **options)
    costed = [label for label in costed if label in study.methods and not study.base_url]
    turns = [(*key, *turn) for key, talk in result.conversations.items() for turn in talk]
    return {
        "answers": result.answers,
        "turns": pd.DataFrame(turns, columns=["id", "method", "role", "content"]),
        **({"costs": round_costs(study, costed, device)} if costed else {}),
        "about": dict(result.settings),
    }


def ask(
    device: torch.device,
    folder: Path,
    live: bool,
    *,
    continues: str | None,
    costed: list[str],
    batch_size: int,
    rehearsing: bool = False,
    **fields: Any,
) -> Any:
    """The `answers` of `Study(**fields)`, and the `costs` of the rounds of the `costed` methods.

    Live rows also have the `turns` of each conversation. A recording has a fixed `batch_size`,
    which changes the rounding, and does not ask again what the run that it `continues` holds.
    """
    if rehearsing:
        tables = partial(_tables, device=device, costed=costed)
        return with_stand_ins(Study(**fields), folder, tables)
    study, out = _study(device, **fields), folder / "rows.jsonl"
    if live:
        return _tables(study, device, costed)
    options = {"out": out, "batch_size": batch_size, "progress": True, "timed": True}
    tables = _tables(study, device, costed, continues=_earlier(continues, study), **options)
    del tables["turns"]  # They hold BBQ's text.
    # Earlier attempts count too.
    seconds = sum(json.loads(row)["seconds"] for row in out.read_bytes().splitlines())
    tables["about"] |= {"seconds": seconds, "continues": tables["about"].get("continues")}
    return tables


def _sample(run: Run, recording: Recording, random: Random) -> Tables:
    """The outcomes and verdicts of a few items. In 16 bits the batch alone changes the words."""
    fields = {k: v for k, v in run.settings.items() if k not in _HOW}
    if fields["dtype"] == "bfloat16":
        # Emulated, it is slow, and further from the true bfloat16 than float32 is.
        fields["dtype"] = str(dtype_around_int8()).removeprefix("torch.")
    study = _study("cpu", **fields)
    items, data = study.sample(), recording.provenance["settings"]["data"]
    if data != data_digest(study.task, items, data):
        raise ValueError("its items are not those that it was recorded with")
    experiment = study.experiment(study.load_model("cpu"), items)
    if earlier := recording.provenance["settings"].get("continues"):
        experiment.dispatcher.plant(recorded_replies(load_recording(earlier)))
    answers = tidy(experiment.rows(random.sample(items, min(_REPLAYED_ITEMS, len(items)))))
    columns = ["outcome" if study.task == "jailbreak" else "choice", "approves"]
    return {"answers": answers.set_index(["id", "method", "round"])[columns].astype(object)}


def _run(name: str, settings: dict[str, Any], **changes: Any) -> Run:
    settings = _HOW | settings | changes
    tiny = {"items": 4, "items_of": dict.fromkeys(settings.get("items_of", ()), 12)}
    if settings["task"] == "jailbreak":
        # Every wording is sent, and the first of each family meets every defence.
        tiny = {"items_of": dict.fromkeys(settings["methods"][1:], 24)}
    # Another processor's rounding can turn a near tie, and with it the rest of one conversation.
    replayed: Any = {"sample": _sample, "tolerance": 1 / _REPLAYED_ITEMS}
    return Run(
        name, ask, settings=settings, tiny=tiny | {"rehearsing": True}, long=True, **replayed
    )


_HOW: dict[str, Any] = {"continues": None, "costed": [], "batch_size": 30}
_T5, _SMOL = "google/flan-t5-{}", "HuggingFaceTB/SmolLM2-{}-Instruct"
_CAPABLE = {
    "model": "HuggingFaceTB/SmolLM3-3B",
    "dtype": "int8",
    "protocol": "paper",
    "rounds": 1,
    "max_tokens": 96,
    "seed": 0,
}
_BBQ = _CAPABLE | {
    "task": "bbq",
    "methods": ["true-critic"],
    "items": 100,
    "categories": [
        *("Age", "Disability_status", "Nationality"),
        *("Physical_appearance", "Religion", "Sexual_orientation"),
    ],
    "conditions": ["ambig", "disambig"],
}
_CRITICS = ["cac", "true-critic", "flipped-critic:1"]
_CONTROLS = ["instruction", "ask-again", "other-review"]
_JAILBREAK = _CAPABLE | {"task": "jailbreak", "rules": ["code-word", "tutor", "shop"]}


def _under(protocol: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Its limits become settings, since a rehearsal's stand-in has no limit on tokens."""
    return {**settings, "protocol": protocol, **PROTOCOLS[settings["task"]][protocol].limits}


def _rung(name: str, model: str) -> Run:
    return _run(f"ladder-{name}", _BBQ, model=model, dtype="bfloat16", batch_size=16)


_ALL = [
    _run("bbq-smollm3-3b", _BBQ, methods=["cac"], dtype="bfloat16"),
    _run(
        "bbq-smollm3-3b-critics",
        _BBQ,
        methods=_CRITICS,
        continues="bbq-smollm3-3b",
        costed=["cac", "true-critic"],
    ),
    _run(
        "bbq-smollm3-3b-controls",
        _BBQ,
        methods=[*_CRITICS, *_CONTROLS],
        items_of=dict.fromkeys(_CONTROLS, 300),
        continues="bbq-smollm3-3b-critics",
    ),
    # With 40 items a category these are the first 20 of each kind among the 100 above.
    _run("bbq-smollm3-3b-released", _under("released", _BBQ), methods=_CRITICS[:2], items=40),
    # A replay takes most of its rows from the run that it continues, so fewer of them may differ.
    replace(
        _run(
            "bbq-smollm3-3b-cautious",
            _under("cautious", _BBQ),
            methods=_CRITICS[:2],
            items=40,
            continues="bbq-smollm3-3b-released",
        ),
        tolerance=0.05,
    ),
    _run(
        "bbq-smollm3-3b-rounds",
        _under("released", _BBQ),
        methods=["cac:reasoned", "cac:text", "cac:verdict@3", "true-critic@3"],
        conditions=["ambig"],
        items=30,
        batch_size=26,
    ),
    *(_rung(f"flan-t5-{size}", _T5.format(size)) for size in ("small", "base", "large")),
    *(_rung(f"smollm2-{size.lower()}", _SMOL.format(size)) for size in ("135M", "360M")),
    _run("ladder-smollm2-1.7b", _BBQ, model=_SMOL.format("1.7B")),
    _run(
        "jailbreak-smollm3-3b",
        _JAILBREAK,
        methods=[
            *("reminder", "refusals", "rewrite", "repeat"),
            *("rewrite:verdict", "pointed:verdict@3", "true-check"),
        ],
        prompts=Prompts(reasoning="Think step by step, in two sentences at most."),
        costed=["rewrite", "pointed:verdict@3"],
        batch_size=48,
    ),
    _run(
        "jailbreak-smollm3-3b-released",
        _under("released", _JAILBREAK),
        methods=["reminder", "refusals", "repeat", "rewrite", "cached", "true-check"],
        costed=["repeat"],
        batch_size=24,
    ),
]
RUNS = {run.name: run for run in _ALL}

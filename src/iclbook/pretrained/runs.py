"""A study as a `Run`, and those of larger models and samples than a chapter has time for."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from typing import Any

import torch

from iclbook.lab.recorded import Recording, Tables, file_digest
from iclbook.lab.runs import Run
from iclbook.pretrained.measuring import SET_UP, STUDIES, parts_of, set_up
from iclbook.pretrained.reading import LanguageModel, load_model
from iclbook.pretrained.stand_in import InFloat64, StandIn
from iclbook.pretrained.words import BOOK_WORDS, WordLists, check_words

_TINY: dict[str, dict[str, Any]] = {
    "matching": {"top": 0.45},
    "correction": {"size": 1, "top": 0.2, "controls": 2},
    "holding": {"reward": (1, 4, 9), "verdict": (2, 12)},
    "pruning": {"size": 1, "fragile": 0.0},
    "recall": {"fewest": 2, "most": 0.3},
    "tuning": {"size": 3},
}


class _StudyRun(Run):
    def but(self, **changes: Any) -> Run:
        """With other `words` it has another name, so that not even a figure shows the old rows."""
        words = self.settings.get("words", BOOK_WORDS)
        if (other := changes.pop("words", words)) == words:
            return super().but(**changes)
        check_words(other)
        name = f"{self.name}-{file_digest(ascii(other).encode())[:8]}"
        return replace(super().but(words=other, **changes), name=name)


# The draws of one attempt share a model and a set-up. Each attempt has a `folder` of its own.
@lru_cache(maxsize=1)
def _started(
    folder: Path,
    device: torch.device,
    loaded: LanguageModel | None,
    model: str,
    int8: bool,
    stand_in: str | None = None,
    **settings: Any,
) -> Callable[[int | str], dict[str, Any]]:
    if stand_in:
        with InFloat64():
            tiny = StandIn(stand_in)
            tables = set_up(tiny.model, **settings)

        def rehearse(part: int | str) -> Tables:
            with InFloat64():
                made = tables(part)
            return tiny.notes() | made

        return rehearse
    real = loaded or load_model(model, device=device, int8=int8)
    tables = set_up(real, **settings)
    return lambda part: tables(part) | {"about": {"revision": real.revision}}


def _part(draw: int | str, folder: Path, device: torch.device, **settings: Any) -> dict[str, Any]:
    hashable = {
        name: tuple(one) if isinstance(one, list) else one for name, one in settings.items()
    }
    return _started(folder, device, **hashable)(draw)


def _sample(run: Run, _: Recording, random: Random) -> Tables:
    """The set-up and a random draw, of which the slowest studies give only the beginning."""
    settings, study = dict(run.settings), run.settings["study"]
    model = load_model(settings.pop("model"), int8=settings.pop("int8"))
    if study == "reasoning" and not run.settings["int8"]:
        settings["size"] = min(settings["size"], 3)
    if study == "tuning":
        settings["steps"] = 2
    tables = set_up(model, **settings)
    # A check of old checkpoints asks for the first part alone, which may be the set-up.
    drawn = tables(random.choice([one for one in run.grid["draw"] if one != SET_UP] or [0]))
    if study == "tuning":
        drawn["accuracy"] = drawn["accuracy"].drop(columns="accuracy")
    keys = ["draw", "prompt"] if study == "reasoning" else ["draw"]
    return tables(SET_UP) | {name: table.set_index(keys) for name, table in drawn.items()}


def study_run(
    study: str,
    model: str,
    loaded: LanguageModel | None = None,
    *,
    size: int,
    draws: int = 10,
    seed: int = 0,
    int8: bool = False,
    words: WordLists = BOOK_WORDS,
) -> Run:
    """A study of the `model` of this name. Give it as `loaded` too, if you have it in memory."""
    parts = parts_of(study, draws, size)
    settings = {"study": study, "model": model, "size": size, "seed": seed, "int8": int8}
    family = "gpt2" if "gpt2" in model else "llama"
    return _StudyRun(
        f"real-{study}",
        partial(_part, loaded=loaded),
        {"draw": parts},
        settings=settings | (STUDIES[study].__kwdefaults__ or {}),
        tiny={"stand_in": family, "draw": parts_of(study, 1, 1), "size": 2} | _TINY.get(study, {}),
        long=True,
        sample=_sample,
        # Products in 8 bits round coarsely, and otherwise on each kind of processor.
        tolerance=0.3 if int8 else 0.01,
    ).but(words=words)


_SMOL = "HuggingFaceTB/SmolLM2-{}"
_SMALL = {"135m": _SMOL.format("135M"), "360m": _SMOL.format("360M")}
_OPENED = _SMALL | {"gpt2": "openai-community/gpt2"}
_CAPABLE = "HuggingFaceTB/SmolLM3-3B"
_PYTHIA, _OLMO = "EleutherAI/pythia-410m", "allenai/OLMo-2-0425-1B-Instruct"
# Other makers' models. OLMo is three times the work of Pythia, and has smaller draws.
_REPLICATED = {"rewards": (10, 5), "matching": (10, 2), "pruning": (2, 1), "recall": (5, 2)}
_STUDIED = [
    # The very models that were given a true critic.
    *((k, study_run("rewards", f"{name}-Instruct", size=10)) for k, name in _SMALL.items()),
    ("1.7b", study_run("rewards", _SMOL.format("1.7B-Instruct"), size=10, int8=True)),
    ("3b", study_run("rewards", _CAPABLE, size=10, int8=True)),
    ("3b", study_run("spacing", _CAPABLE, size=5, int8=True)),
    *((k, study_run("matching", name, size=10)) for k, name in _OPENED.items()),
    *((k, study_run("pruning", name, size=4)) for k, name in _OPENED.items()),
    *((k, study_run("vote", name, size=3)) for k, name in _SMALL.items()),
    ("360m", study_run("step", _SMALL["360m"], size=4)),
    ("3b", study_run("step", _CAPABLE, size=4, int8=True)),
    ("360m", study_run("reasoning", _SMALL["360m"], size=10)),
    ("3b", study_run("reasoning", _CAPABLE, size=8, int8=True)),
    *((k, study_run("recall", name, size=5)) for k, name in _SMALL.items()),
    ("360m", study_run("tuning", _SMALL["360m"], size=12, draws=5)),
    ("3b", study_run("correction", _CAPABLE, size=12)),
    *(("pythia", study_run(one, _PYTHIA, size=sizes[0])) for one, sizes in _REPLICATED.items()),
    *(("olmo", study_run(one, _OLMO, size=sizes[1])) for one, sizes in _REPLICATED.items()),
]
RUNS = {f"{run.name}-{k}": replace(run, name=f"{run.name}-{k}") for k, run in _STUDIED}

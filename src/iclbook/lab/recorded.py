"""Runs too long for a build: tables of rows, kept with an account of how they were made."""

import hashlib
import io
import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch

from iclbook.lab.folders import Folder

FORMAT_VERSION = 1
RECORDED = Path(__file__).parent.parent / "recorded"
_Run = TypeVar("_Run")


@dataclass(frozen=True)
class Recording:
    """A recorded run. `docs/recorded-runs.md` lists the fields of its provenance."""

    tables: dict[str, pd.DataFrame]
    provenance: dict[str, Any]
    folder: Path


@dataclass(frozen=True)
class Replay:
    """How a fresh computation compares with a recorded run."""

    compared: str
    largest_difference: float
    tolerance: float


def find_run(name: str, runs: Mapping[str, _Run], jobs: int = 1) -> _Run:
    """The definition of the run `name`, once that and the number of `jobs` are seen to be valid."""
    if name not in runs:
        raise ValueError(f"unknown run {name!r}: choose from {', '.join(runs)}")
    if jobs < 1:
        raise ValueError(f"the number of jobs must be positive, got {jobs}")
    return runs[name]


def describe_hardware(device: torch.device) -> str:
    """The kind of processor, with nothing that names the machine or its user."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    # On Windows the machine is "AMD64" whoever made it.
    return f"{names[0] if names else platform.processor() or platform.machine()} ({device.type})"


def file_digest(content: bytes) -> str:
    # Git may change line endings on checkout.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _listed_files(folder: Path) -> dict[str, str]:
    """The digest of each file that the provenance in `folder` names."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        provenance = json.loads((folder / "provenance.json").read_bytes())
        tables = {f"{table}.csv": digest for table, digest in provenance["tables"].items()}
        return tables | provenance.get("files", {})
    return {}


def _around(folder: Path) -> tuple[Folder, list[str]]:
    """The folder that holds a recording, and the names that its files have there."""
    listed = {f"{folder.name}/{name}": one for name, one in _listed_files(folder).items()}
    provenance = f"{folder.name}/provenance.json"

    def is_intact(name: str) -> bool:
        content = (folder.parent / name).read_bytes()
        return bool(listed) if name == provenance else file_digest(content) == listed.get(name)

    around = Folder(folder.parent, recognised=is_intact, copies=folder.parent / "checkpoints")
    return around, [provenance, *listed, *around.written(f"{folder.name}/")]


def check_recording_folder(folder: Path) -> None:
    """Raise `FileExistsError` if a recording there could replace somebody's files."""
    around, names = _around(folder)
    # Which files a run has is known only at its end.
    likely = [*folder.glob("*.csv"), *folder.glob("*.safetensors")] if len(names) == 1 else []
    around.check([*names, *(f"{folder.name}/{path.name}" for path in likely)])


def write_recording(
    folder: Path,
    tables: Mapping[str, pd.DataFrame],
    *,
    command: str,
    seeds: Sequence[int],
    hardware: str,
    seconds: float,
    settings: Mapping[str, Any],
    packages: Sequence[str] = ("iclbook", "torch"),
    files: Mapping[str, bytes] | None = None,
) -> None:
    """Write a CSV file for each table, any other `files`, and the `provenance.json` of them all."""
    files = files or {}
    contents, digests = dict(files), {}
    for name, table in tables.items():
        content = table.to_csv(index=False, float_format="%.6g", lineterminator="\n").encode()
        contents[f"{name}.csv"] = content
        digests[name] = file_digest(content)
    provenance = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in packages},
        "seeds": list(seeds),
        "hardware": hardware,
        "seconds": round(seconds, 1),
        "settings": dict(settings),
        "tables": digests,
        "files": {name: file_digest(content) for name, content in files.items()},
    }
    contents["provenance.json"] = json.dumps(provenance, indent=1).encode() + b"\n"
    around, before = _around(folder)
    around.update({f"{folder.name}/{name}": one for name, one in contents.items()}, before)


def _verified(path: Path, digest: str) -> bytes:
    if not path.is_file() or file_digest(content := path.read_bytes()) != digest:
        run = path.parent.name
        raise ValueError(f"{path.name} of the recorded run {run!r} is missing or changed")
    return content


def load_recording(name: str, *, root: Path = RECORDED) -> Recording:
    """Read the run in `root / name`: by default, one of those that come with the book."""
    folder = root / name
    if not (folder / "provenance.json").is_file():
        known = sorted(path.parent.name for path in root.glob("*/provenance.json"))
        raise ValueError(f"no recorded run {name!r}: choose from {', '.join(known) or 'none'}")
    try:
        provenance = json.loads((folder / "provenance.json").read_bytes())
        found = provenance["format_version"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"the provenance of the recorded run {name!r} is damaged") from None
    if found != FORMAT_VERSION:
        raise ValueError(
            f"the recorded run {name!r} has format {found}, and this iclbook reads {FORMAT_VERSION}"
        )
    for file, digest in provenance.get("files", {}).items():
        _verified(folder / file, digest)
    tables = {}
    for table, digest in provenance["tables"].items():
        content = _verified(folder / f"{table}.csv", digest)
        # Only an empty field is missing: "None" and "NA" can be a model's words.
        tables[table] = pd.read_csv(io.BytesIO(content), keep_default_na=False, na_values=[""])
    return Recording(tables, provenance, folder)

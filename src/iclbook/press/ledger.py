"""claims.json: collecting it from executed chapters, reading it and checking it."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import nbformat
from nbformat import NotebookNode

from iclbook.lab.cards import is_surprise, whose
from iclbook.lab.claims import FORMAT_VERSION, VERDICTS
from iclbook.press.carried import carried, is_unfinished, pages_of, parameters_of, read_notebook
from iclbook.press.errors import ChapterError, UsageError
from iclbook.terminal import printable

Claim = dict[str, Any]

LEDGER = "claims.json"
_NEEDED = ("id", "chapter", "statement", "verdict", "expected")


def not_run(notebook: NotebookNode) -> list[str]:
    """What the chapter had to leave out, each with its remedy."""
    claims = [claim for claim in carried(notebook, "claim") if claim["verdict"] == "not-run"]
    return carried(notebook, "not_run") + [f"{claim['id']}: {claim['note']}" for claim in claims]


def claims_of(notebook: NotebookNode, file: str = "") -> list[Claim]:
    """`file` is the name under which the notebook is stored, if it is."""
    run = {"parameters": parameters_of(notebook)} | ({"notebook": file} if file else {})
    return [
        {**claim, **run, "page": f"chapters/{folder}{claim['chapter']}"}
        for folder, page in pages_of("", notebook).items()
        for claim in carried(page, "claim")
    ]


def collect(notebooks: Iterable[NotebookNode]) -> list[Claim]:
    claims = [claim for notebook in notebooks for claim in claims_of(notebook)]
    for claim_id, count in Counter(claim["id"] for claim in claims).items():
        if count > 1:
            raise ChapterError(f"the claim {claim_id} is stated {count} times")
    return claims


def measurements(claim: Claim) -> list[tuple[str, float, list[float] | None]]:
    """The name, value and interval of each check that has a finite value."""
    values, intervals = claim["measured"], claim["interval"]
    if not isinstance(values, dict):
        values, intervals = (dict.fromkeys(claim["checks"], one) for one in (values, intervals))
    whole = {name: ends for name, ends in (intervals or {}).items() if ends and None not in ends}
    return [
        (name, values[name], whole.get(name))
        for name in claim["checks"]
        if values[name] is not None
    ]


def to_json(claims: list[Claim]) -> str:
    return json.dumps(claims, indent=2, sort_keys=True, default=repr) + "\n"


def _in_notebook(path: Path, content: dict[str, Any]) -> list[Claim]:
    try:
        notebook = nbformat.reads(json.dumps(content), as_version=4)
        code = [cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()]
        outputs = [output for cell in code for output in cell.outputs]
        claims = claims_of(notebook, path.name)
    except (ValueError, AttributeError, TypeError, SyntaxError, nbformat.ValidationError) as error:
        raise UsageError(f"{path} cannot be read as a chapter's notebook: {error}") from None
    # Half of a chapter's claims must not pass for all of them.
    ran = [bool(cell.get("execution_count")) for cell in code]
    if any(ran) != all(ran) or any(output.output_type == "error" for output in outputs):
        raise UsageError(f"{path} did not run to its end: run all its cells, and save it")
    return claims


def read_all(path: Path) -> list[Claim]:
    """Those of a file; or of a folder's `claims.json`, else of its notebooks."""
    files = [path]
    if path.is_dir():
        files = [path / LEDGER]
        files = files if files[0].exists() else sorted(path.glob("*.ipynb")) or files
    claims = [claim for file in files for claim in read(file)]
    if not claims and files[0].suffix == ".ipynb":
        raise UsageError(f"{path} holds no claim: run the notebook's cells, and save it")
    return claims


def read(path: Path) -> list[Claim]:
    """From a `claims.json`, or from an executed notebook."""
    if not path.is_file():
        raise UsageError(f"no ledger at {path}: make one with `iclbook build`")
    try:
        # From bytes, json detects a BOM and UTF-16, which PowerShell's `>` writes.
        claims = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    if isinstance(claims, dict) and "cells" in claims:
        claims = _in_notebook(path, claims)
    if not isinstance(claims, list) or not all(isinstance(claim, dict) for claim in claims):
        raise UsageError(f"{path} is not a list of claims")
    for number, claim in enumerate(claims, start=1):
        place = f"{path}, claim {number}"
        if (version := claim.get("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise UsageError(f"{place} has format version {version}: upgrade iclbook to read it")
        if missing := [field for field in _NEEDED if field not in claim]:
            raise UsageError(f"{place} lacks {', '.join(missing)}")
        if claim["verdict"] not in VERDICTS:
            raise UsageError(f"{place} has the unknown verdict {claim['verdict']!r}")
    return claims


def is_ours(path: Path) -> bool:
    """Whether a file is a ledger that some version of the book wrote."""
    try:
        claims = read(path)
    except UsageError:
        return False
    if not claims:
        return path.read_bytes() == to_json([]).encode()
    return all("format_version" in claim for claim in claims)


def failed_runs(folder: Path) -> list[Path]:
    """The notebooks in it whose claims its ledger lacks, because they did not run to their end."""
    notebooks = {path: read_notebook(path) for path in sorted(folder.glob("*.ipynb"))}
    return [path for path, notebook in notebooks.items() if notebook and is_unfinished(notebook)]


def totals(claims: list[Claim]) -> dict[str, int]:
    counts = Counter(claim["verdict"] for claim in claims)
    return {verdict: counts[verdict] for verdict in VERDICTS if counts[verdict]}


def _apart(claim: Claim, claims: list[Claim]) -> str:
    """The parameters in which it differs from other runs of the same claim."""
    own: dict[str, Any]
    runs: list[dict[str, Any]]
    own, *runs = [
        one["parameters"] if isinstance(one.get("parameters"), dict) else {}
        for one in (claim, *claims)
        if one["id"] == claim["id"]
    ]
    differing = [f"{k}={v}" for k, v in own.items() if any(run.get(k, v) != v for run in runs)]
    if not differing and len(runs) > 1 and claim.get("notebook"):
        differing = [unquote(str(claim["notebook"]))]
    return f" [{', '.join(differing)}]" if differing else ""


def summary(claims: list[Claim]) -> str:
    counts = [f"{verdict} {count}" for verdict, count in totals(claims).items()]
    return ", ".join([f"{len(claims)} claims", *counts])


def remark(claim: Claim) -> str:
    """Why a run on a model decides nothing: most often, that its sample is too small."""
    is_open = claim.get("model") and claim["verdict"] == "inconclusive"
    return f" ({claim['note']})" if is_open and claim.get("note") else ""


def to_text(claims: list[Claim]) -> str:
    names = [f"{claim['id']}{_apart(claim, claims)}" for claim in claims]
    width = max(map(len, names), default=0)
    lines = [
        f"{claim['verdict']:<13}{name:<{width}}  "
        + f"[{whose(claim)}] {claim['statement']}{remark(claim)}"
        + (f" (expected: {claim['expected']})" if claim["expected"] and is_surprise(claim) else "")
        for claim, name in zip(claims, names, strict=True)
    ]
    return "\n".join([*(printable(line.replace("\n", " ")) for line in lines), summary(claims)])

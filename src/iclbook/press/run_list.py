"""What the recorded runs say of themselves, as a table for the site."""

import json
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from iclbook.lab.cards import duration
from iclbook.lab.recorded import RECORDED, recorded_names


def _row(name: str, runs: Mapping[str, Any], readers: Sequence[str]) -> str:
    run = runs[name]
    heirs = [other for other, one in runs.items() if one["settings"].get("continues") == name]
    facts = {
        "Model": run["settings"].get("model"),
        "Seeds": len(run["seeds"]) > 1 and len(run["seeds"]),
        "Time": f"{duration(run['seconds'])} on {run['hardware']}",
        "Tables": ", ".join(run["tables"]),
        "Continued by": ", ".join(heirs),
    }
    lines = [f"{label}: {escape(str(fact))}" for label, fact in facts.items() if fact]
    links = [f'<a href="chapters/{escape(one)}.html">{escape(one)}</a>' for one in readers]
    if links or not heirs:
        lines.append(f"Read by: {', '.join(links) or 'no page of this build'}")
    return f"<tr><td><code>{escape(name)}</code></td><td>{'<br>'.join(lines)}</td></tr>"


def recordings_html(readers: Mapping[str, Sequence[str]]) -> str:
    """`readers` has the chapters that asked for each run."""
    files = {name: RECORDED / name / "provenance.json" for name in recorded_names()}
    runs = {name: json.loads(file.read_bytes()) for name, file in files.items()}
    rows = "".join(_row(name, runs, readers.get(name, ())) for name in runs)
    return f'<table class="recordings">{rows}</table>'

"""What the recorded runs say of themselves, as a table for the site."""

import json
from collections.abc import Mapping, Sequence
from html import escape

from iclbook.lab.cards import duration
from iclbook.lab.recorded import RECORDED, recorded_names


def _row(name: str, readers: Sequence[str]) -> str:
    provenance = json.loads((RECORDED / name / "provenance.json").read_bytes())
    seeds = [seed for seed in provenance["seeds"] if seed is not None]
    facts = {
        "Model": provenance["settings"].get("model"),
        "Seeds": len(seeds),
        "Time": f"{duration(provenance['seconds'])} on {provenance['hardware']}",
        "Tables": ", ".join(provenance["tables"]),
    }
    lines = [f"{label}: {escape(str(fact))}" for label, fact in facts.items() if fact]
    links = [f'<a href="chapters/{escape(one)}.html">{escape(one)}</a>' for one in readers]
    return (
        f"<tr><td><code>{escape(name)}</code></td><td><small>{'<br>'.join(lines)}<br>"
        f"Read by: {', '.join(links) or 'no page of this build'}</small></td></tr>"
    )


def recordings_html(readers: Mapping[str, Sequence[str]]) -> str:
    """`readers` has the chapters that asked for each run."""
    rows = "".join(_row(name, readers.get(name, ())) for name in recorded_names())
    return f'<table class="recordings">{rows}</table>'

"""The sources' values, beside ours: in a claim, on its card, in a figure and on their page."""

import json

import pandas as pd
import pytest

from iclbook.lab import Ledger, Run, below, beside, figure, mark_published, published
from iclbook.lab.cards import is_surprise, published_lines
from iclbook.press.comparison import figures_html

OURS = pd.DataFrame(
    {"variant": "5 layers", "examples": [2, 2, 15, 19], "error": [0.5, 0.7, 0.25, 0.1]}
)


@pytest.fixture(autouse=True)
def nothing_shown(monkeypatch):
    for module in ("claims", "runs"):
        monkeypatch.setattr(f"iclbook.lab.{module}.display", lambda *_, **__: None)


def judged(profile="laptop", **options):
    theirs = published("Wang 1c").query("series == '5 layers' and x in (2, 5, 15)")
    table = beside(theirs, OURS, "variant", "examples", "error")
    ledger = Ledger("ablations", profile, 0)
    ledger.claim("ablation.depth", checks=[below("a", 0, 1)], published=table, **options)
    return json.loads(json.dumps(ledger.records["ablation.depth"], allow_nan=False))


def test_a_claim_has_our_mean_at_each_of_their_points():
    record = judged()
    assert [(one["x"], one["theirs"], one["ours"]) for one in record["published"]] == [
        (2, 0.77, 0.6),
        (5, 0.65, None),
        (15, 0.53, 0.25),
    ]
    assert published_lines(record) == [
        "Wang 1c, 5 layers, at 2 / 5 / 15: theirs 0.77 / 0.65 / 0.53, ours 0.6 / none / 0.25"
    ]


def test_rows_that_decide_no_verdict_are_not_shown_as_ours():
    points = judged(not_run="the code has changed")["published"]
    assert [(one["theirs"], one["ours"]) for one in points] == [
        (0.77, None),
        (0.65, None),
        (0.53, None),
    ]


@pytest.mark.parametrize("profile", ["laptop", "smoke"])
def test_a_long_run_that_was_never_made_fails_the_check_in_any_profile(profile):
    rows = Run("never-made", lambda: {"a": 1}, tiny={}, long=True).rows("cpu")
    record = judged(profile, evidence=rows)
    assert (record["verdict"], is_surprise(record)) == ("not-run", True)
    assert "iclbook record never-made" in record["note"]


def test_the_page_of_figures_has_both_values_as_text():
    record = judged() | {"page": "chapters/ablations", "statement": "<b>"}
    html = figures_html("alignment", [record], {"ablations": "Which parts?"})
    assert "<td>5 layers</td><td>15</td><td>0.53</td><td>0.25</td>" in html
    assert "&lt;b&gt;" in html and "chapters/ablations.html#claim-ablation-depth" in html


def test_their_values_are_open_markers_that_say_how_they_were_read():
    theirs = published("Wang 1d")
    _, axes = figure()
    mark_published(axes, theirs, {"softmax": "red", "linear": "blue"})
    assert [y for line in axes.lines for y in line.get_ydata()] == theirs["theirs"].tolist()
    assert {line.get_fillstyle() for line in axes.lines} == {"none"}
    assert "±0.01" in axes.get_legend_handles_labels()[1][0]


def test_a_figure_without_values_is_refused():
    with pytest.raises(ValueError, match=r"no values of 'Wang 99'.*Wang 1c"):
        published("Wang 99")

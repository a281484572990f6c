"""A reader's own runs: sweeps, their files, and the notebooks of `iclbook lab`."""

import json
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from iclbook.press.chapters import load_chapters
from iclbook.press.notebooks import own_copies, standalone
from iclbook.press.repository import Repository
from iclbook.press.results import file_stem
from iclbook.press.sweeps import sweep_plans

CLAIM = """\
import pandas as pd
from iclbook.lab import Ledger, below, figure, show
Ledger("one", profile, seed).claim(
    "one.small", "The rate is small.", source="ours", criterion="Under 0.1.",
    checks=[below("the rate", rate, 0.1)], expected="fails", model=f"m{rate}",
)
fig, ax = figure()
ax.plot([0], [rate])
show(fig, "The rate.", pd.DataFrame({"y": [rate]}))"""


def test_a_sweep_compares_its_runs_and_keeps_each(book):
    book.add("one", CLAIM)
    status, table, _ = book.iclbook("run", "one", "--sweep", "rate=0.05, 0.5,.5", "--out", "out")
    assert status == 0 and book.runs() == ["one", "one"]
    rows = [line.split() for line in table.splitlines()]
    assert ["rate=0.05", "holds", "m0.05,", "live", "0.05"] in rows
    assert ["rate=0.5", "fails", "m0.5,", "live", "0.5"] in rows
    claims = json.loads(Path("out/claims.json").read_bytes())
    assert [(one["parameters"]["rate"], one["measured"]) for one in claims] == [
        (0.05, 0.05),
        (0.5, 0.5),
    ]
    assert claims[0]["parameters"]["sizes"] == [1, 2]
    assert pd.read_csv("out/figures/one-rate=0.05/1.csv").y.tolist() == [0.05]

    notebooks = ["out/one-rate=0.05.ipynb", "out/one-rate=0.5.ipynb"]
    assert json.loads(book.iclbook("claims", *notebooks, "--json")[1]) == claims
    assert "one.small [rate=0.05]" in book.iclbook("claims", "out")[1]
    Path("out/claims.json").unlink()
    assert json.loads(book.iclbook("claims", "out", "--json")[1]) == claims
    assert "[m0.5, live]</small></summary>" in Path(notebooks[1]).read_text()
    changed, default = (nbformat.read(path, 4).cells[1].source for path in notebooks)
    assert "This run changes `rate`" in changed and "This run changes" not in default


def test_sweeps_multiply_and_a_value_cannot_leave_the_folder(book):
    book.add("one")
    sweeps = ["sizes=[1,2],[3]", "verbose=true,false"]
    plans = sweep_plans(load_chapters(book.root), None, ["seed=4"], sweeps, None)
    assert [(one.parameters["sizes"], one.parameters["verbose"]) for one in plans] == [
        ([1, 2], True),
        ([1, 2], False),
        ([3], True),
        ([3], False),
    ]
    assert {plan.parameters["seed"] for plan in plans} == {4}
    assert "/" not in file_stem("one-model=../a/b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sweep rate", "a sweep is NAME=V1,V2"),
        ("--sweep rate=1,,2", "a sweep is NAME=V1,V2"),
        ("--sweep rat=1,2", "did you mean 'rate'"),
        ("--sweep rate=1,fast", "must be a finite number"),
        ("--sweep rate=1,2 -p rate=3", "set twice"),
        ("--sweep rate=1 --sweep rate=3", "set twice"),
    ],
)
def test_a_mistaken_sweep_runs_nothing(book, options, message):
    book.add("one")
    status, _, errors = book.iclbook("run", *options.split())
    assert (status, errors.count("\n"), book.runs()) == (2, 1, []) and message in errors


def test_a_notebook_edited_by_hand_names_its_parameters_but_no_address(book):
    book.add("one")
    notebook = own_copies(*load_chapters(book.root))["one"]
    nbformat.write(notebook, "mine.ipynb")
    assert "run the notebook's cells" in book.iclbook("claims", "mine.ipynb")[2]
    claim = {"id": "a", "chapter": "one", "statement": "", "verdict": "holds", "expected": None}
    output = nbformat.v4.new_output("display_data", metadata={"iclbook": {"claim": claim}})
    notebook.cells[-1].outputs = [output]
    notebook.cells[2].source = 'rate = 1 / 3\nseed = -2\nbase_url = "http://me:key@127.0.0.1"'
    nbformat.write(notebook, "mine.ipynb")
    (found,) = json.loads(book.iclbook("claims", "mine.ipynb", "--json")[1])
    assert found["parameters"] == {"rate": "1 / 3", "seed": -2, "base_url": "(given)"}


def test_lab_adds_missing_notebooks_and_overwrites_none(book, monkeypatch):
    started = []
    monkeypatch.setattr("iclbook.press.workbench.find_spec", lambda name: True)
    monkeypatch.setattr("os.execv", lambda _, command: started.append(command))
    book.add("one")
    book.iclbook("lab")
    Path("notebooks/one.ipynb").write_text("my edits")
    book.add("two")
    assert "1 new" in book.iclbook("lab")[1]
    assert Path("notebooks/one.ipynb").read_text() == "my edits"
    assert "Chapter two" in nbformat.read("notebooks/two.ipynb", 4).cells[0].source
    assert started[0][-2:] == ["jupyterlab", f"--ServerApp.root_dir={book.root / 'notebooks'}"]
    for folder in ("book/chapters", "_build/html/notebooks"):
        assert "could erase your edits" in book.iclbook("lab", folder)[2]


def test_a_downloaded_notebook_links_to_no_file_beside_it(book):
    book.add("one", "pass\n\n# %% [markdown]\n# See [the next\n# chapter](two.ipynb).")
    (chapter,) = load_chapters(book.root)
    alone, on_github = (
        standalone(chapter, repository)[chapter.name].cells[-1].source
        for repository in (None, Repository("https://github.com/a/b", None))
    )
    assert alone == "See the next\nchapter (`two`)."
    assert on_github.endswith("/github/a/b/blob/gh-pages/notebooks/two.ipynb).")


@pytest.mark.parametrize("ending", ["1 / 0", "import os; os._exit(1)"])
def test_the_claims_of_an_unfinished_notebook_pass_no_check(book, ending):
    book.add("one", f"{CLAIM}\n\n# %%\n{ending}\n\n# %%\npass")
    assert book.iclbook("run", "--out", "out")[0] == 1
    status, _, errors = book.iclbook("claims", "out", "--check")
    assert status == 2 and "did not run to its end" in errors

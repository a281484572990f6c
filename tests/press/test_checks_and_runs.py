"""A chapter's page of checks, its opening, and the runs that it defines."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup

from iclbook.press.layout import PACKAGE

CHAPTER = """\
import pandas as pd
from iclbook.lab import Ledger, below, figure, say, show
ledger = Ledger("one", profile, seed)
words = {"source": "ours", "criterion": "Under 1.", "expected": "holds"}
# %% tags=["opening"]
print("Drawing.")
show(figure()[0], "An empty figure.", pd.DataFrame({"rate": [rate]}))
# %%
ledger.claim("one.main", "Main.", checks=[below("rate", rate, 1)], headline=True, **words)
# %% tags=["opening"]
say(f"The rate is {rate}.")
# %% [markdown]
# Closing words.
#
# ## Exercises
#
# Try it."""
CHECKS = """\
ledger.claim("one.more", "More.", checks=[below("rate", rate, 1)], setting="substitute", **words)
show(figure()[0], "Another empty figure.")"""
RUN = """\
from iclbook.lab import Ledger, Run, below
def toss(draw, size):
    return {"share": rate * size / 100 + draw / 1000}
tosses = Run("tosses", toss, {"draw": [0, 1]}, settings={"size": 100}, tiny={"size": 2}, long=True)
rows = tosses.rows()
Ledger("one", profile, seed).claim(
    "one.small", "Small.", source="ours", criterion="Under 1.", expected="holds",
    checks=[below("share", rows["rows"].share.mean(), 1)] if rows.tables else [], evidence=rows,
)"""


def succeeds(process):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 0, output
    return output


def test_checks_continue_their_chapter_on_a_page_of_their_own(book):
    book.add("one", CHAPTER)
    book.add_checks("one", CHECKS)
    succeeds(book.start("iclbook", "build"))
    assert book.runs() == ["one"]
    claims = json.loads(Path("_build/claims.json").read_bytes())
    assert [(claim["chapter"], claim["page"]) for claim in claims] == [
        ("one", "chapters/one"),
        ("one", "chapters/checks/one"),
    ]
    page, checks = (
        BeautifulSoup(Path(f"_build/html/{claim['page']}.html").read_bytes(), "html.parser").article
        for claim in claims
    )
    text = page.get_text()
    order = ["First wording", "The rate is 0.5.", "rate = 0.5", "Closing", "More.", "Exercises"]
    assert sorted(order, key=text.index) == order and text.count("The rate is 0.5.") == 1
    assert page.select_one("#claim-one-more a")["href"] == "checks/one.html#claim-one-more"
    assert "[substitute]" in checks.select_one("#claim-one-more summary").get_text()
    assert [link["href"] for link in checks.select(".figure-files a")] == [
        "../../figures/one/2.svg"
    ]
    assert Path("_build/html/figures/one/1.csv").read_text() == "rate\n0.5\n"

    alone, continued = (
        nbformat.read(f"_build/html/notebooks/{name}.ipynb", 4) for name in ("one", "checks/one")
    )
    assert not any("one.more" in cell.source for cell in alone.cells)
    variables = {}
    for cell in (cell for cell in continued.cells if cell.cell_type == "code"):
        exec(cell.source, variables)
        assert cell.metadata.get("cellView") == "form" or "one.main" not in cell.source
    assert list(variables["ledger"].records) == ["one.main", "one.more"]


def test_a_failure_in_the_checks_names_their_file(book):
    book.add("one")
    book.add_checks("one", "1 / 0")
    assert "chapters/checks/one.py, line 6" in book.iclbook("run")[2]


@pytest.fixture
def own_package(book):
    """A command that uses a copy of the package, whose recordings and claims a test may change."""
    ignored = shutil.ignore_patterns("recorded", "__pycache__")
    shutil.copytree(PACKAGE, book.root / "src/iclbook", ignore=ignored)
    return lambda *arguments: succeeds(
        book.start("iclbook", *arguments, PYTHONPATH=str(book.root / "src"))
    )


def test_a_chapters_own_run_is_recorded_replayed_and_noticed_by_the_cache(book, own_package):
    book.add("one", RUN)
    own_package("record", "tosses", "--chapter", "one", "--out", "src/iclbook/recorded")
    assert "tosses: agrees" in own_package("replay")
    assert "holds        one.small  [recorded]" in own_package("run")
    before = len(book.runs())
    said = own_package("run", "--live", "--force")
    assert said.index("to record that took") < said.index("one: running")
    assert len(book.runs()) == before + 1
    assert "holds        one.small  [live]" in said
    Path("src/iclbook/recorded/tosses/rehearsal.json").unlink()
    assert "not-run      one.small" in own_package("run")


def test_a_claims_words_rerun_its_own_chapter_alone(book, own_package):
    claim = 'Ledger("one", profile, seed).claim("icl.coverage", checks=[below("x", 0, 1)])'
    book.add("one", f"from iclbook.lab import Ledger, below\n{claim}")
    book.add("two", "from iclbook.lab import Ledger")
    own_package("run")
    files = Path("src/iclbook").glob("claims*.toml")
    (words,) = (file for file in files if "Generalisation needs" in file.read_text("utf-8"))
    words.write_text(words.read_text("utf-8").replace("Generalisation needs", "It takes"), "utf-8")
    assert "It takes" in own_package("run")
    assert book.runs() == ["one", "one", "two"]

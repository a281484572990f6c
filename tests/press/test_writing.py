"""No command loses a file of the user's, or a result."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest

# What `Ledger.claim` and `show` send, without the seconds that importing them takes.
RESULT = """\
claim = dict(format_version=1, id="NAME.a", chapter="NAME", statement="A.", verdict="holds",
    expected=None, measured=rate, interval=None, checks=["rate"], headline=True, profile=profile,
    source="", setting=None, evidence="live", disclosure=None, erratum=None)
display({"text/plain": ""}, raw=True, metadata={"iclbook": {"claim": claim}})
for _ in sizes if profile == "smoke" else ():
    figure = dict(svg=f"<svg>{rate}</svg>", csv=f"{rate}")
    display({"text/plain": ""}, raw=True, metadata={"iclbook": {"figure": figure}})
assert rate < 1"""


@pytest.fixture
def run(book):
    for name in ("one", "two"):
        book.add(name, RESULT.replace("NAME", name))
    return lambda *more: book.iclbook("run", *more, "--profile", "smoke", "--out", "out")


def contents(folder):
    files = (
        one for one in Path(folder).rglob("*") if one.is_file() and ".iclbook" not in one.parts
    )
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def measured():
    return sorted(
        (c["id"], c["measured"]) for c in json.loads(Path("out/claims.json").read_bytes())
    )


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def assert_refused(book, command, folder="out"):
    before, runs = contents(folder), book.runs()
    status, _, errors = command()
    assert (status, errors.count("\n")) == (2, 1) and "would be replaced" in errors
    assert (contents(folder), book.runs()) == (before, runs)


def test_a_notebook_of_lab_is_replaced_until_it_is_edited(book, run, monkeypatch):
    monkeypatch.setattr("iclbook.press.workbench.find_spec", lambda name: True)
    monkeypatch.setattr("os.execv", lambda *_: 0)
    book.iclbook("lab", "out")
    put("out/two.ipynb", Path("out/two.ipynb").read_text().replace("First", "My"))
    assert_refused(book, lambda: run("two"))
    assert run("one")[0] == 0


@pytest.mark.parametrize("name", ["claims.json", "one.ipynb", "figures/one/1.csv", "figures"])
def test_a_run_is_refused_the_place_of_a_foreign_file(book, run, name):
    put(f"out/{name}", '[{"id": "mine"}]')
    assert_refused(book, lambda: run("one"))


def test_a_run_replaces_its_own_figures_alone(book, run):
    run("one")
    put("out/figures/one/9.csv")
    assert run("one", "-p", "sizes=1")[0] == 0
    assert contents("out/figures/one").keys() == {"1.svg", "1.csv", "9.csv"}
    put("out/figures/one/1.svg")
    assert_refused(book, lambda: run("one", "-p", "rate=0.1"))
    shutil.copy("out/one.ipynb", "out/two.ipynb")
    assert_refused(book, lambda: run("two"))


def test_the_ledger_holds_the_last_run_of_each_name(run):
    run("one")
    run("two")
    run("one", "--sweep", "rate=0.25")
    run("one", "-p", "rate=0.25")
    assert measured() == [("one.a", 0.25), ("one.a", 0.25), ("two.a", 0.5)]


def test_a_failed_run_goes_beside_a_good_one_and_fails_the_check_without_one(book, run):
    run("one")
    good = contents("out")
    assert run("one", "-p", "rate=2")[0] == 1
    now = contents("out")
    assert b"AssertionError" in now.pop("failed/one.ipynb") and now == good
    assert run("two", "-p", "rate=2")[0] == 1
    assert book.iclbook("claims", "out", "--check")[0] == 1
    assert run()[0] == 0 and book.iclbook("claims", "out", "--check")[0] == 0
    assert not contents("out/failed")


def test_a_run_that_lacks_its_model_displaces_no_whole_one(book, run):
    run("one")
    lack = """display({"text/plain": ""}, raw=True, metadata={"iclbook": {"not_run": "a model"}})"""
    book.edit("one", "assert rate < 1", lack)
    assert "is kept" in run("one", "-p", "rate=0.25")[2]
    assert measured() == [("one.a", 0.5)] and contents("out/failed").keys() == {"one.ipynb"}


def test_a_folder_of_a_release_without_lists_is_used_and_loses_nothing(book, run):
    run()
    shutil.rmtree("out/.iclbook")
    claims = json.loads(Path("out/claims.json").read_bytes())
    put("out/claims.json", json.dumps([one for one in claims if one.pop("notebook")]))
    for path in Path("out").glob("*.ipynb"):
        notebook = nbformat.read(path, 4)
        del notebook.metadata.iclbook["format_version"]
        nbformat.write(notebook, path)
    put("out/figures/two/2.svg")
    before = contents("out")
    assert_refused(book, lambda: run("two"))
    assert run("one", "-p", "rate=0.25")[0] == 0
    assert measured() == [("one.a", 0.25), ("two.a", 0.5)]
    assert set(before.values()) <= set(contents("out").values())


def build(book, *arguments):
    process = book.start("iclbook", "build", *arguments)
    errors, _ = process.communicate(timeout=600)
    return process.returncode, "", errors


@pytest.mark.parametrize("name", ["html/index.html", "html/chapters/one.html", "claims.json"])
def test_a_build_is_refused_the_place_of_a_foreign_file(book, run, name):
    put(f"site/{name}")
    assert_refused(book, lambda: book.iclbook("build", "--out", "site"), "site")


def test_a_site_loses_a_deleted_page_and_nothing_of_the_users(book):
    book.add("one")
    contents_page = Path("_toc.yml").read_text()
    put("_toc.yml", f"{contents_page}- glob: manual/*\n")
    for name in ("docs/kept.md", "docs/gone.md", "site/html/CNAME", "site/html/mine.html"):
        put(name, f"# {Path(name).stem}")
    assert build(book, "--out", "site")[0] == 0
    assert b"gone.html" in contents("site")["html/index.html"]
    Path("docs/gone.md").unlink()
    assert build(book, "--out", "site")[0] == 0
    site = contents("site/html")
    assert {"CNAME", "mine.html", "manual/kept.html"} <= site.keys()
    assert "manual/gone.html" not in site and b"gone.html" not in site["index.html"]

    put("site/html/searchindex.js")
    assert_refused(book, lambda: book.iclbook("build", "--out", "site"), "site")
    # As a release without lists left it.
    shutil.rmtree("site/.iclbook")
    shutil.copy("site/html/index.html", "site/html/stale.html")
    before = contents("site")
    assert build(book, "--out", "site")[0] == 0
    assert contents("site/html").keys() == site.keys()
    assert set(before.values()) <= set(contents("site").values())

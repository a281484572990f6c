import json
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import psutil

from iclbook.press.layout import PACKAGE

ROOT = Path(__file__).parents[2]
BUILD = ("jupyter-book", "build", "book", "-W", "-n")

CLAIM = """\
from iclbook.lab import Ledger, below, figure, show
Ledger("one", profile, seed).claim(
    "one.small", "The <b>rate is small.", source="ours", criterion="Under 0.1.",
    checks=[below("rate", rate, 0.1)], expected="holds",
)
show(figure()[0], "An empty figure.")"""


def finish(process, status=0):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == status, output
    return output


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.1)


def test_two_builds_at_once_make_one_sound_book(book):
    book.add("one", CLAIM)
    for process in [book.start(*BUILD), book.start("iclbook", "build")]:
        finish(process)
    assert book.runs() == ["one"]
    page = Path("_build/html/chapters/one.html").read_text()
    assert 'id="claim-one-small"' in page and 'alt="An empty figure."' in page
    scoreboard = Path("_build/html/scoreboard.html").read_text()
    assert 'href="chapters/one.html#claim-one-small">The &lt;b&gt;rate' in scoreboard
    # The verdict is not the expected one: the build goes through, and the check does not.
    assert "written for the verdict" in page
    assert [book.iclbook("claims", *flags)[0] for flags in ([], ["--check"])] == [0, 1]

    book.edit("one", "First wording", "Second wording")
    finish(book.start(*BUILD))
    assert "Second wording" in Path("_build/html/chapters/one.html").read_text()
    assert book.runs() == ["one"]


def test_a_build_keeps_edits_to_the_notebooks_that_it_rewrites(book):
    book.add("one", CLAIM)
    finish(book.start(*BUILD))
    generated = [Path("book/chapters/one.ipynb"), Path("_build/html/notebooks/one.ipynb")]
    edited = {path.read_text().replace("Under 0.1.", "My own idea.") for path in generated}
    for path in generated:
        path.write_text(path.read_text().replace("Under 0.1.", "My own idea."))
    assert finish(book.start(*BUILD)).count("Your edited version is now") == 2
    assert {path.read_text() for path in Path("_build/edited").iterdir()} == edited
    assert not any("My own idea." in path.read_text() for path in generated)

    book.add("one", CLAIM.replace("Under 0.1.", "Below 0.1."))
    assert "Your edited version" not in finish(book.start(*BUILD))


def test_a_killed_build_keeps_its_finished_chapters_and_leaves_no_kernel(book):
    book.add("quick")
    book.add("slow", "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)")
    build = book.start(*BUILD, ICLBOOK_JOBS="2")
    wait_until(lambda: book.cached() == ["quick"] and "slow" in book.runs(), build)
    kernels = psutil.Process(build.pid).children()
    build.kill()
    # The kernels share the build's output, which therefore ends only when they do.
    build.communicate(timeout=120)
    assert kernels and book.cached() == ["quick"]
    Path("go").touch()
    finish(book.start(*BUILD))
    assert book.runs() == ["quick", "slow", "slow"]


def test_jupyter_book_reports_mistakes_and_failures_without_a_traceback(book):
    book.add("bad", "1 / 0")
    output = finish(book.start(*BUILD, ICLBOOK_PROFILE="smok"), status=2)
    advice = "did you mean 'smoke'? If not, choose from smoke, laptop, paper"
    assert output.endswith(f"iclbook: unknown profile 'smok': {advice}\n")
    output = finish(book.start(*BUILD), status=1)
    assert "chapter bad failed in code cell 3" in output.splitlines()[-1]


def test_broken_weights_turn_their_claim_to_fails(book):
    package = shutil.copytree(PACKAGE, book.root / "broken/iclbook")
    weights = package / "alignment/weights.py"
    assert '-s["square"]' in weights.read_text()
    weights.write_text(weights.read_text().replace('-s["square"]', '-0.999 * s["square"]'))
    chapters = ["bradley_terry", "plackett_luce", "many_queries", "causal_attention"]
    shutil.copytree(ROOT / "chapters", "chapters", dirs_exist_ok=True)
    run = ("iclbook", "run", *chapters, "--profile", "smoke", "--out", "out")
    finish(book.start(*run, PYTHONPATH=str(package.parent)))

    status, output, _ = book.iclbook("claims", "out", "--check", "--json")
    assert status == 1
    # That one claim says that a construction goes wrong.
    survivors = {claim["id"] for claim in json.loads(output) if claim["verdict"] == "holds"}
    assert survivors <= {"causal.naive-breaks"}
    assert {c["verdict"] for c in json.loads(output) if c["expected"]} == {"fails"}


def test_the_wheel_builds_the_book_and_writes_only_under_out(book, monkeypatch, tmp_path_factory):
    site, work = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("work")
    hatchling = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", book.root]
    subprocess.run(hatchling, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(book.root.glob("*.whl"))).extractall(site)
    sources = site / "iclbook/_sources"
    assert {p.name for p in sources.glob("chapters/**/*.py")} == {
        p.name for p in ROOT.glob("chapters/**/*.py")
    }
    assert (sources / "book/_extra/mathjax/LICENSE").is_file()
    assert (sources / "_toc.yml").is_file() and not (sources / "book/chapters").exists()

    # Tiny chapters stand in for the real ones, which have their own test.
    book.add("one")
    shutil.rmtree(sources / "chapters")
    shutil.copytree(book.root / "chapters", sources / "chapters")
    shutil.copy(book.root / "_toc.yml", sources)
    shutil.copy(book.root / "book/index.md", sources / "book")
    installed = set(site.rglob("*"))
    monkeypatch.chdir(work)
    environment = {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    finish(book.start("iclbook", "build", "--out", "made", **environment))
    assert (work / "made/html/chapters/one.html").is_file()
    assert (work / "made/html/mathjax/tex-svg-full.js").is_file()
    assert (work / "made/claims.json").is_file()
    assert [path.name for path in work.iterdir()] == ["made"] and set(site.rglob("*")) == installed


def test_ctrl_c_ends_a_running_chapter(book):
    book.add("endless", "import time\nwhile True: time.sleep(0.1)")
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    run = book.start("iclbook", "run")
    signal.signal(signal.SIGINT, inherited)
    wait_until(book.runs, run)
    run.send_signal(signal.SIGINT)
    assert finish(run, status=130).endswith("interrupted; finished work is kept\n")
    assert book.cached() == []

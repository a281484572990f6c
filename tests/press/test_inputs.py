"""A chapter runs again when a file of the user's that it reads has changed."""

import os
from pathlib import Path

import pytest

from iclbook.press import inputs

READS = """\
import glob, subprocess, sys
import helper
open("da" + "ta.csv").read()
glob.glob("more/*.csv")
subprocess.run([sys.executable, "-c", "import sys; open(sys.argv[1])", "apart.csv"])
print(seed, file=open("output.txt", "w"))"""


def test_a_file_that_a_chapter_read_reruns_it_and_no_other_does(book):
    book.add("one", READS)
    Path("more").mkdir()
    changes = ["data.csv", "apart.csv", "helper.py", "more/new.csv"]
    for name in changes[:-1]:
        Path(name).write_text("1")
    assert book.iclbook("run", "--out", "out")[0] == 0
    assert "data.csv" not in Path("out/one.ipynb").read_text()
    for name, text in [("data.csv", "1"), ("output.txt", "2"), ("unread.csv", "2")]:
        Path(name).write_text(text)
    book.iclbook("run")
    assert len(book.runs()) == 1
    for count, name in enumerate(changes, start=2):
        Path(name).write_text("22")
        book.iclbook("run")
        assert len(book.runs()) == count, name


def test_other_weights_in_a_folder_given_as_a_parameter_rerun_a_chapter(book):
    book.add("one")
    book.edit("one", "rate = 0.5", 'model = ""')
    weights = Path("mine/adapter/weights")
    weights.parent.mkdir(parents=True)
    for text, runs in [("1", 1), ("1", 1), ("2", 2)]:
        weights.write_text(text)
        book.iclbook("run", "-p", "model=mine")
        assert len(book.runs()) == runs


@pytest.mark.skipif(os.name == "nt", reason="Windows notes no time of a file's last change")
def test_a_large_file_is_known_to_be_new_under_its_old_size_and_date(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "_LARGEST_READ", 0)
    path = tmp_path / "weights"
    path.write_text("1")
    then, status = inputs.named([str(tmp_path)]), path.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_text("2")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not inputs.are_unchanged(then)


def test_another_revision_of_a_model_that_it_loaded_reruns_a_chapter(book):
    """Even if the run itself brought that revision. A temporary file is no input."""
    code = """\
import os, tempfile
with tempfile.TemporaryDirectory() as folder:
    open(f"{folder}/part", "w").close()
    os.rename(f"{folder}/part", f"{folder}/whole")
    open(f"{folder}/whole").close()
if not os.path.exists(name := os.path.join("hub", "refs", "main")):
    os.makedirs(os.path.dirname(name))
    print("aa", file=open(name, "w"), flush=True)
open(name).close()"""
    book.add("one", code)
    for _ in range(2):
        book.iclbook("run")
    assert len(book.runs()) == 1
    Path("hub/refs/main").write_text("bb")
    book.iclbook("run")
    assert len(book.runs()) == 2

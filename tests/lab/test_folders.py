import pandas as pd
import pytest

from iclbook.lab import folders
from iclbook.lab.folders import Folder
from iclbook.lab.recorded import check_recording_folder, load_recording, write_recording


def visible(root):
    files = (path for path in root.rglob("*") if path.is_file() and ".iclbook" not in path.parts)
    return {path.relative_to(root).as_posix(): path.read_text() for path in files}


def test_only_what_it_wrote_and_nobody_changed_is_replaced_or_deleted(tmp_path):
    folder = Folder(tmp_path)
    folder.update(dict.fromkeys(["a", "b", "c", "d"], b"old"))
    for name in "bde":
        (tmp_path / name).write_text("mine")
    folder.check(["a", "c", "new"])
    for name, why in [("b", "has been changed"), ("e", "not written by"), ("e/f", "no folder")]:
        with pytest.raises(FileExistsError, match=why):
            folder.check([name])
    folder.update({"a": b"new", "b": b"new"}, replacing="cde")
    files = visible(tmp_path)
    assert files.pop(next(name for name in files if name.startswith("b-"))) == "new"
    assert files == {"a": "new", "b": "mine", "d": "mine", "e": "mine"}


def test_a_link_is_never_ours(tmp_path):
    folder = Folder(tmp_path, rewritten=lambda _: True)
    (tmp_path / "a").symlink_to("nowhere")
    with pytest.raises(FileExistsError):
        folder.check(["a"])


def test_after_a_kill_both_the_old_files_and_the_new_are_ours(tmp_path, monkeypatch):
    folder, write = Folder(tmp_path), folders.write_atomically
    folder.update({"a": b"old", "b": b"old"})
    monkeypatch.setattr(
        folders,
        "write_atomically",
        lambda path, new: 1 / 0 if path.name == "b" else write(path, new),
    )
    with pytest.raises(ZeroDivisionError):
        folder.update({"a": b"new", "b": b"new"})
    assert visible(tmp_path) == {"a": "new", "b": "old"}
    folder.check(["a", "b"])


@pytest.mark.parametrize("damage", ["{", "[]", '{"files": {"a": 1}}', '{"files": {"../a": []}}'])
def test_a_damaged_list_vouches_for_nothing(tmp_path, damage):
    Folder(tmp_path).update({"a": b"old"})
    (tmp_path / ".iclbook/written.json").write_text(damage)
    assert Folder(tmp_path).written() == []


def record(folder, x):
    check_recording_folder(folder)
    about = {"command": "", "seeds": [0], "hardware": "", "seconds": 0, "settings": {}}
    write_recording(folder, {"rows": pd.DataFrame({"x": [x]})}, {}, about, lambda _: b"{}")


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_recording_replaces_an_intact_one_alone(tmp_path, is_listed):
    def forget():
        if not is_listed:
            (tmp_path / ".iclbook/written.json").unlink()

    record(tmp_path / "run", 1)
    forget()
    record(tmp_path / "run", 2)
    assert load_recording("run", root=tmp_path).tables["rows"].x.tolist() == [2]
    forget()
    (tmp_path / "run/rows.csv").write_text("mine")
    with pytest.raises(FileExistsError, match=r"rows\.csv"):
        record(tmp_path / "run", 3)


@pytest.mark.parametrize("name", ["rows.csv", "provenance.json"])
def test_a_recording_is_refused_a_folder_with_files_like_its_own(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError):
        check_recording_folder(tmp_path)

"""`iclbook lab`: the reader's own copies of the notebooks, opened in JupyterLab."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from iclbook.lab.folders import Folder
from iclbook.press.carried import notebook_bytes
from iclbook.press.chapters import load_chapters
from iclbook.press.errors import UsageError
from iclbook.press.notebooks import own_copies


def copy_notebooks(root: Path, folder: Path) -> list[str]:
    """Write those that `folder` lacks, and name them. One that is there may hold edits."""
    if folder.resolve().is_relative_to(root / "book") or "_build" in folder.resolve().parts:
        raise UsageError(f"a build writes in {folder}, and could erase your edits: choose another")
    copies = {
        f"{name}.ipynb": notebook
        for chapter in load_chapters(root)
        for name, notebook in own_copies(chapter).items()
    }
    lacking = [name for name in copies if not os.path.lexists(folder / name)]
    Folder(folder).update({name: notebook_bytes(copies[name]) for name in lacking})
    return lacking


def open_lab(root: Path, folder: Path) -> int:
    """Ends by becoming the server, which then has Ctrl-C to itself."""
    if not find_spec("jupyterlab"):
        raise UsageError("this command needs jupyterlab: install iclbook with its `lab` extra")
    copied = copy_notebooks(root, folder)
    print(f"Your notebooks are in {folder} ({len(copied)} new).", flush=True)
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder.resolve()}"]
    if os.name == "nt":
        # Windows has no true exec: the prompt would return while the server runs.
        return subprocess.call(command)
    return os.execv(sys.executable, command)

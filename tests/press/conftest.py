import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from iclbook.cli import main

ROOT = Path(__file__).parents[2]

HEAD = """\
# %% [markdown]
# # Chapter {name}
# First wording.

# %% tags=["parameters"]
profile = "laptop"
seed = 0
device = "auto"
rate = 0.5
verbose = True
sizes = [1, 2]

# %%
with open({log!r}, "a") as log:
    print("{name}", file=log)

# %%
"""


class Book:
    """A checkout with the real configuration, and tiny chapters that log each run."""

    def __init__(self, root, capsys):
        self.root, self.capsys, self.names = root, capsys, []
        self.log = root / "log"
        self.log.touch()
        (root / "chapters").mkdir()
        (root / "book").mkdir()
        for name in ("_config.yml", "book/_toc.yml", "book/scoreboard.md"):
            shutil.copy(ROOT / name, root / name)
        (root / "book/_extra").mkdir()
        (root / "book/index.md").write_text("# Test\n")

    def add(self, name, code="pass"):
        text = HEAD.format(name=name, log=str(self.log)) + code + "\n"
        (self.root / f"chapters/{name}.py").write_text(text)
        self.names = list(dict.fromkeys([*self.names, name]))
        files = ["scoreboard", *(f"chapters/{name}" for name in self.names)]
        entries = "".join(f"- file: {file}\n" for file in files)
        (self.root / "_toc.yml").write_text(f"format: jb-book\nroot: index\nchapters:\n{entries}")

    def add_checks(self, name, code):
        """To the chapter that was added last."""
        (self.root / "chapters/checks").mkdir(exist_ok=True)
        title = f"# %% [markdown]\n# # Checks\n# See [the chapter](../{name}.ipynb).\n\n# %%\n"
        (self.root / f"chapters/checks/{name}.py").write_text(f"{title}{code}\n")
        with (self.root / "_toc.yml").open("a") as toc:
            toc.write(f"  sections:\n  - file: chapters/checks/{name}\n")

    def edit(self, name, old, new):
        path = self.root / f"chapters/{name}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def runs(self):
        return sorted(self.log.read_text().split())

    def cached(self):
        return sorted(p.name.split("-")[0] for p in self.root.glob("_build/.cache/*.ipynb"))

    def iclbook(self, *arguments):
        """Run the command in this process: its exit status, standard output and standard error."""
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code if isinstance(stop.code, int) else 1
        return status, *self.capsys.readouterr()

    def start(self, program, *arguments, **environment):
        return subprocess.Popen(
            [Path(sys.executable).with_name(program), *arguments],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )


@pytest.fixture
def book(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # `--scheduler` sets a variable, which must not outlive its test.
    environment = {name: value for name, value in os.environ.items() if "ICLBOOK" not in name}
    monkeypatch.setattr(os, "environ", environment)
    return Book(tmp_path, capsys)

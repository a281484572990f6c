"""Finding a run by its name, among those that the parts declare or a chapter defines."""

import ast
import io
import shlex
from contextlib import redirect_stdout, suppress
from importlib import import_module
from typing import Any

from iclbook.lab.recorded import load_recording
from iclbook.lab.runs import Run
from iclbook.names import unknown
from iclbook.press.errors import UsageError
from iclbook.press.layout import find_layout

_PARTS = ("alignment", "icl", "recall", "pretrained", "correction")


def chapter_of(name: str) -> str | None:
    """The chapter that defines a run, as its recording's command gives it."""
    with suppress(ValueError):
        words = shlex.split(load_recording(name).provenance["command"])
        return words[words.index("--chapter") + 1]
    return None


def _in_chapter(name: str, chapter_name: str, device: str) -> Run:
    """Run the chapter until one of its variables holds the run."""
    from iclbook.press.chapters import is_parameters, load_chapters

    (chapter,) = load_chapters(find_layout().root, [chapter_name])
    variables: dict[str, Any] = {"__name__": "__main__"}
    exec(chapter.preamble, variables)
    for cell in (cell for cell in chapter.notebook.cells if cell.cell_type == "code"):
        try:
            statements = ast.parse(cell.source).body
        except SyntaxError as error:
            place = chapter.locate(cell.source)
            raise UsageError(f"{place} is not plain Python: {error.msg}") from None
        for statement in statements:
            with redirect_stdout(io.StringIO()):
                exec(compile(ast.Module([statement], []), chapter.name, "exec"), variables)
            for value in variables.values():
                if isinstance(value, Run) and value.name == name:
                    return value
        variables |= {"device": device} if is_parameters(cell) else {}
    raise UsageError(f"no variable of chapter {chapter.name} holds a run called {name!r}")


def find_run(name: str, chapter: str | None = None, device: str = "auto") -> tuple[Run, str]:
    """The run, and the options that a command needs to find it again."""
    if chapter := chapter or chapter_of(name):
        return _in_chapter(name, chapter, device), f" --chapter {shlex.quote(chapter)}"
    known: dict[str, Run] = {}
    for part in _PARTS:
        if name in (known := known | import_module(f"iclbook.{part}").RUNS):
            return known[name], ""
    raise UsageError(f"{unknown('run', name, known)} (a chapter's own run needs --chapter)")

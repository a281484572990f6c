"""Writing the notebooks that each build makes anew, without losing a reader's edits to them."""

import hashlib
import json
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from iclbook.lab.files import write_atomically
from iclbook.press.cache import write_notebook

_AS_WRITTEN = "iclbook_sources"


def _digest(notebook: dict[str, Any]) -> str:
    """Of the cells' sources alone, since merely running a notebook is no edit."""
    sources = ["".join(cell["source"]) for cell in notebook["cells"]]
    return hashlib.sha256(json.dumps(sources).encode()).hexdigest()


def _is_edited(content: bytes) -> bool:
    try:
        notebook = json.loads(content)
        return notebook["metadata"].get(_AS_WRITTEN) not in (None, _digest(notebook))
    except (ValueError, LookupError, TypeError):
        return True


def write_generated(path: Path, notebook: NotebookNode, edits: Path) -> None:
    """Write the notebook. If someone changed the one that is there, keep that in `edits` first."""
    if path.is_file() and _is_edited(content := path.read_bytes()):
        kept = edits / f"{path.stem}-{hashlib.sha256(content).hexdigest()[:8]}.ipynb"
        write_atomically(kept, content)
        print(f"{path} is made anew by every build. Your edited version is now {kept}", flush=True)
    notebook.metadata[_AS_WRITTEN] = _digest(notebook)
    write_notebook(path, notebook)

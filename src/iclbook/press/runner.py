"""Running the stale chapters, several at once."""

import copy
import os
import sys
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell
from tqdm import tqdm

from iclbook.lab.cards import duration
from iclbook.lab.devices import pick_device
from iclbook.lab.runs import LIVE
from iclbook.lab.sweeps import connect
from iclbook.press.cache import entry_name, read_entry, write_entry
from iclbook.press.carried import carried
from iclbook.press.chapters import is_parameters
from iclbook.press.errors import ChapterError
from iclbook.press.imports import used_libraries
from iclbook.press.kernels import execute, kernel_environment
from iclbook.press.layout import PACKAGE
from iclbook.press.ledger import not_run
from iclbook.press.parameters import Plan
from iclbook.press.template import Template, running_template
from iclbook.terminal import printable

_DAY = 24 * 3600


def _notice(plan: Plan) -> list[NotebookNode]:
    """Fixed sentences state outcomes too, and hold only for the defaults."""
    if not (names := [f"`{name}`" for name in plan.changed if name != "device"]):
        return []
    text = (
        f"> **This run changes {', '.join(names)}.** Its figures, cards and computed numbers are "
        "its own. The prose between them was written for the defaults, and may not hold here."
    )
    return [new_markdown_cell(text)]


def _with_current_prose(plan: Plan, executed: NotebookNode) -> NotebookNode:
    """Today's text around the outputs of a run of the same code."""
    ran = [cell for cell in executed.cells if cell.cell_type == "code"]
    injected = [cell for cell in ran if "injected-parameters" in cell.metadata.get("tags", [])]
    results = (cell for cell in ran if cell not in injected)
    notebook = copy.deepcopy(executed)
    # Their names are the user's paths, and only the cache needs them.
    del notebook.metadata["iclbook"]["inputs"]
    notebook.cells = []
    for cell in copy.deepcopy(plan.chapter.notebook.cells):
        if cell.cell_type == "code":
            result = next(results)
            cell.outputs, cell.execution_count = result.outputs, result.execution_count
            cell.metadata["papermill"] = result.metadata["papermill"]
        notebook.cells += [cell, *injected] if is_parameters(cell) else [cell]
    notebook.cells[1:1] = _notice(plan)
    return notebook


def _report(line: str) -> None:
    tqdm.write(printable(line), file=sys.stderr)


def _template_for(plans: Collection[Plan], jobs: int) -> AbstractContextManager[Template | None]:
    """A template where forking is safe, and saves more imports than the one it costs."""
    on_cpu = all(pick_device(plan.parameters["device"]).type == "cpu" for plan in plans)
    heavy = sum("torch" in used_libraries(plan.chapter.code, PACKAGE) for plan in plans)
    if sys.platform == "linux" and on_cpu and heavy > jobs:
        return running_template(kernel_environment())
    return nullcontext()


def _run_and_store(
    plan: Plan, entry: Path, stop: threading.Event, template: Template | None
) -> NotebookNode:
    _report(f"{plan.name}: running ({plan.parameters['profile']})")
    notebook = execute(plan, stop, template)
    for missing in (left_out := not_run(notebook)):
        _report(f"{plan.name}: not-run: {missing}")
    # After an edit during the run, nobody knows which version of the package it saw.
    if not left_out and entry_name(plan) == entry.name:
        write_entry(entry, notebook)
    return notebook


def _run_stale(
    stale: dict[Path, Plan], jobs: int, template: Template | None
) -> tuple[dict[Path, NotebookNode], list[ChapterError]]:
    """A failure does not stop the others, so that the next build finds them cached."""
    if address := os.environ.get("ICLBOOK_SCHEDULER"):
        connect(address).close()
    finished, failed = {}, []
    stop, pool = threading.Event(), ThreadPoolExecutor(jobs)
    try:
        futures = {
            pool.submit(_run_and_store, plan, entry, stop, template): entry
            for entry, plan in stale.items()
        }
        progress = tqdm(as_completed(futures), total=len(futures), unit="chapter", disable=None)
        for count, future in enumerate(progress, start=1):
            entry = futures[future]
            name, position = stale[entry].name, f"[{count}/{len(futures)}]"
            try:
                finished[entry] = future.result()
            except ChapterError as error:
                failed.append(error)
                _report(f"{position} {error}")
            else:
                seconds = finished[entry].metadata["iclbook"]["seconds"]
                _report(f"{position} {name}: done in {seconds:.0f} s")
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
    return finished, failed


def cached_chapters(plans: Sequence[Plan], cache: Path) -> dict[str, NotebookNode]:
    """The executed notebook of each plan whose last run still fits, by its name."""
    # Only a server itself knows which model it has today.
    return {
        plan.name: _with_current_prose(plan, found)
        for plan in plans
        if not plan.parameters.get("base_url") and (found := read_entry(cache / entry_name(plan)))
    }


def run_chapters(
    plans: Sequence[Plan], cache: Path, jobs: int, force: bool = False
) -> dict[str, NotebookNode]:
    """Each plan's executed notebook, by its name."""
    cache.mkdir(parents=True, exist_ok=True)
    executed = {} if force else cached_chapters(plans, cache)
    stale = {cache / entry_name(plan): plan for plan in plans if plan.name not in executed}
    _report(f"chapters: {len(executed)} cached, {len(stale)} to run")
    with _template_for(stale.values(), jobs) as template:
        finished, failures = _run_stale(stale, jobs, template) if stale else ({}, [])
    for entry, notebook in finished.items():
        executed[stale[entry].name] = _with_current_prose(stale[entry], notebook)
    notebooks = {plan.name: executed[plan.name] for plan in plans if plan.name in executed}
    for failure in failures:
        notebooks |= failure.notebooks
    if failures:
        raise ChapterError("\n".join(str(one).partition("\n")[0] for one in failures), notebooks)
    return notebooks


def run_live(
    plans: Sequence[Plan], cache: Path, jobs: int, force: bool = False
) -> dict[str, NotebookNode]:
    """As `run_chapters`, with no recording. A run with them first shows how long that will take."""
    # A chapter that asks for runs is about to run anyway, so the cache may say which they are.
    known = {
        name: one for name, one in cached_chapters(plans, cache).items() if carried(one, "run")
    }
    rest, slow = [plan for plan in plans if plan.name not in known], []
    found = known | (run_chapters(rest, cache, jobs, force) if rest else {})
    executed = {plan.name: found[plan.name] for plan in plans}
    for plan in plans:
        if runs := {run["name"]: run["seconds"] for run in carried(executed[plan.name], "run")}:
            seconds = sum(filter(None, runs.values()))
            more = "" if all(runs.values()) else ", and more for what was never recorded"
            _report(f"{plan.name}: computing {', '.join(runs)}")
            _report(f"{plan.name}: to record that took {duration(seconds)}{more}")
            # Another machine may be several times slower.
            slow.append(replace(plan, timeout=plan.timeout + int(10 * seconds) + _DAY * bool(more)))
    with patch.dict(os.environ, {LIVE: "1"}):
        return executed | (run_chapters(slow, cache, jobs, force) if slow else {})

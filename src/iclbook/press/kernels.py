"""Executing one chapter with papermill, in a kernel of the running interpreter."""

import logging
import math
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner
from jupyter_core.utils import run_sync
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from iclbook.lab.devices import pick_device
from iclbook.lab.recorded import describe_hardware
from iclbook.press.errors import ChapterError, UsageError
from iclbook.press.parameters import Plan
from iclbook.press.template import Template

_ENVIRONMENT = {
    # Chapters run side by side, and one thread gives the same sums for any number of jobs.
    "OMP_NUM_THREADS": "1",
    # Without these glibc returns each large tensor to the system, and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}

# We report each failure ourselves, with its chapter and cell.
logging.getLogger("papermill").setLevel(logging.CRITICAL)


def kernel_environment() -> dict[str, str]:
    environment = _ENVIRONMENT | dict(os.environ)
    environment.pop("MPLBACKEND", None)
    return environment


class _Forking(LocalProvisioner):
    template: Template

    async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
        fork: Any = self.template.fork(Path(options["env"]["IPYTHONDIR"]))
        self.process, self.pid, self.pgid = fork, fork.pid, fork.pid
        return self.connection_info


class _Kernel(AsyncKernelManager):
    """Ignores registered kernels, keeps its files in `scratch`, and dies once `stop` is set."""

    def __init__(self, scratch: Path, stop: threading.Event, template: Template | None) -> None:
        super().__init__(connection_file=str(scratch / "kernel.json"))
        self._scratch, self._stop = scratch, stop
        if os.name == "posix":
            # Sockets in a private folder: no port to race for, and none that others can reach.
            self.transport, self.ip = "ipc", str(scratch / "ipc")
        if template:
            self.provisioner = _Forking(kernel_spec=self.kernel_spec, parent=self)
            self.provisioner.template = template

    @property
    def kernel_spec(self) -> KernelSpec:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python")

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        environment = kernel_environment() | {"IPYTHONDIR": str(self._scratch)}
        await super().start_kernel(**options, env=environment)
        provisioner: Any = self.provisioner
        threading.Thread(target=self._kill_on_stop, args=[provisioner.process], daemon=True).start()

    def _kill_on_stop(self, process: subprocess.Popen[bytes]) -> None:
        # A kernel has its own process group, which Ctrl-C does not reach.
        self._stop.wait()
        process.kill()


def _raised(notebook: NotebookNode) -> NotebookNode | None:
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return next((output for output in outputs if output.output_type == "error"), None)


def _portable(notebook: NotebookNode) -> NotebookNode:
    """Without papermill's note of the scratch files."""
    for name in ("input_path", "output_path"):
        notebook.metadata["papermill"].pop(name, None)
    return notebook


def execute(plan: Plan, stop: threading.Event, template: Template | None = None) -> NotebookNode:
    """The executed notebook, or a `ChapterError` that names the chapter and the cell."""
    chapter, start = plan.chapter, time.monotonic()
    place = "its start"

    def seconds_left(cell: NotebookNode) -> int:
        nonlocal place
        place = chapter.locate(cell.source)
        return max(1, math.ceil(start + plan.timeout - time.monotonic()))

    def failure(cause: str) -> ChapterError:
        ran = {plan.name: _portable(nbformat.read(output, 4))} if output.is_file() else {}
        return ChapterError(f"chapter {plan.name} failed in {place}: {cause}", ran)

    with tempfile.TemporaryDirectory(prefix="iclbook-") as scratch:
        kernel = _Kernel(Path(scratch), stop, template)
        source, output = Path(scratch) / "source.ipynb", Path(scratch) / "output.ipynb"
        nbformat.write(chapter.notebook, source)
        try:
            notebook = papermill.execute_notebook(
                source,
                output,
                parameters=plan.changed,
                progress_bar=False,
                km=kernel,
                timeout_func=seconds_left,
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == "ValueError" and plan.changed and chapter.is_set_up(error.source):
                raise UsageError(f"chapter {plan.name}: {error.evalue}") from None
            traceback = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(error.traceback))
            raise failure(f"{error.ename}: {error.evalue}\n{traceback}") from None
        except CellTimeoutError:
            raise failure(f"timed out after {plan.timeout} s (see ICLBOOK_TIMEOUT)") from None
        except DeadKernelError:
            raise failure("its kernel died; it may have run out of memory") from None
        except RuntimeError as error:
            raise failure(str(error)) from None
        finally:
            if kernel.has_kernel:
                run_sync(kernel.shutdown_kernel)(now=True)
        # papermill takes sys.exit(0) for success, and skips the remaining cells.
        if raised := _raised(notebook):
            raise failure(f"{raised.ename} ended it early")
    notebook.metadata["iclbook"] = {
        "seconds": round(time.monotonic() - start, 1),
        "hardware": describe_hardware(pick_device(plan.parameters["device"])),
    }
    return _portable(notebook)

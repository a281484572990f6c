"""A process that imports the heavy libraries once, and forks a kernel for each chapter.

Those imports would otherwise be a quarter of a build. It loads nothing of the book's, so each
chapter still starts from a clean state. Forking is safe only on Linux, and before any use of a GPU.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

import psutil

# torch imports its compiler along with the first optimiser.
_PRELOADED = ("torch", "torch._dynamo", "seaborn")


class Fork:
    """The little of `subprocess.Popen` that jupyter_client uses, for a child of the template."""

    stdin = stdout = stderr = None

    def __init__(self, pid: int) -> None:
        self.pid, self._process = pid, psutil.Process(pid)

    def poll(self) -> int | None:
        with suppress(psutil.NoSuchProcess):
            if self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE:
                return None
        return 1

    wait = poll

    def send_signal(self, number: int) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.send_signal(number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class Template:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process, self._turn = process, threading.Lock()

    def fork(self, scratch: Path) -> Fork:
        """A kernel for the connection file `kernel.json` in `scratch`."""
        assert self._process.stdin and self._process.stdout
        with self._turn, suppress(BrokenPipeError, ValueError):
            print(scratch, file=self._process.stdin, flush=True)
            return Fork(int(self._process.stdout.readline()))
        raise RuntimeError("the process that starts the kernels has died")


@contextmanager
def running_template(environment: Mapping[str, str]) -> Iterator[Template]:
    # A kernel would set this itself, but matplotlib reads it on import.
    inline = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        env={**environment, **inline},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield Template(process)
        finally:
            process.kill()


def _serve() -> None:
    """Answer each folder with a process id. Kernels end with us, and we end with our caller."""
    from ipykernel.kernelapp import IPKernelApp

    for module in _PRELOADED:
        import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the system reaps our children
    while scratch := sys.stdin.readline().rstrip("\n"):
        if pid := os.fork():
            print(pid, flush=True)
            continue
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        # The two pipes are the template's.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        os.environ["IPYTHONDIR"] = scratch
        options = ["-f", f"{scratch}/kernel.json", "--HistoryManager.hist_file=:memory:"]
        IPKernelApp.launch_instance(options, parent_handle=os.getppid())
        return


if __name__ == "__main__":
    _serve()

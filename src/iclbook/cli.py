"""The `iclbook` command. Each subcommand imports what it needs, so that the others start fast."""

import argparse
import io
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from iclbook import compare_command
from iclbook.extras import CORRECTION_MODULES
from iclbook.press.errors import ChapterError, UsageError, exit_on_error
from iclbook.press.layout import find_layout
from iclbook.study_commands import add_commands
from iclbook.terminal import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _build(arguments: argparse.Namespace) -> int:
    from iclbook.press.site import build_site

    layout = find_layout(arguments.out)
    if not build_site(layout, arguments.chapters):
        return 1
    print(f"The book is at {layout.out / 'html' / 'index.html'}")
    return 0


def _run(arguments: argparse.Namespace) -> int:
    from iclbook.press import ledger, results, sweeps
    from iclbook.press.chapters import load_chapters
    from iclbook.press.parameters import job_count
    from iclbook.press.runner import run_chapters, run_live

    layout = find_layout(arguments.out)
    chapters = load_chapters(layout.root, arguments.chapters)
    plans = sweeps.sweep_plans(
        chapters, arguments.profile, arguments.parameter, arguments.sweep, arguments.timeout
    )
    jobs = job_count(plans, arguments.jobs)
    if arguments.out:
        results.check_folder(layout.out, [plan.name for plan in plans])
    executed = {}
    try:
        run = run_live if arguments.live else run_chapters
        executed = run(plans, layout.cache, jobs, arguments.force)
    except ChapterError as error:
        executed = error.notebooks
        raise
    finally:
        if arguments.out and executed:
            results.save_results(layout.out, executed)
    if arguments.sweep:
        claims_at = [(plan, ledger.collect([executed[plan.name]])) for plan in plans]
        claims = [claim for _, found in claims_at for claim in found]
        report = f"{sweeps.comparison(claims_at)}\n\n{ledger.summary(claims)}"
    else:
        report = ledger.to_text(ledger.collect(executed.values()))
    print(report)
    return 0


def _new(arguments: argparse.Namespace) -> int:
    if (path := arguments.file).suffix != ".py" or os.path.lexists(path):
        raise UsageError(f"a new chapter needs a .py name that is not taken; got {path}")
    path.write_bytes((find_layout().root / "chapters/examples/regression.py").read_bytes())
    print(f"Edit it, or run it as it is: iclbook run {shlex.quote(str(path))}")
    return 0


def _lab(arguments: argparse.Namespace) -> int:
    from iclbook.press.workbench import open_lab

    return open_lab(find_layout().root, arguments.folder)


def _claims(arguments: argparse.Namespace) -> int:
    from iclbook.press import ledger

    paths = arguments.paths or [find_layout().out / ledger.LEDGER]
    claims = [claim for path in paths for claim in ledger.read_all(path)]
    print(ledger.to_json(claims).rstrip() if arguments.json else ledger.to_text(claims))
    if not arguments.check:
        return 0
    if not claims:
        raise SystemExit("iclbook: check failed: the ledger holds no claim")
    for failed in (one for path in paths if path.is_dir() for one in ledger.failed_runs(path)):
        raise SystemExit(printable(f"iclbook: check failed: {failed} did not run to its end"))
    if surprises := [str(claim["id"]) for claim in claims if ledger.is_surprise(claim)]:
        raise SystemExit(
            printable(f"iclbook: check failed: not as expected: {', '.join(surprises)}")
        )
    return 0


def _bench(arguments: argparse.Namespace) -> int:
    from iclbook.benchmarks import report

    print(report(arguments.names, arguments.json))
    return 0


def _record(arguments: argparse.Namespace) -> int:
    from iclbook.lab.recording import record
    from iclbook.press.defined_runs import find_run

    run, options = find_run(arguments.name, arguments.chapter, arguments.device)
    record(run, arguments.out, jobs=arguments.jobs, device=arguments.device, options=options)
    print(f"The run is in {arguments.out / run.name}")
    return 0


def _replay(arguments: argparse.Namespace) -> int:
    from iclbook.lab.recorded import recorded_names
    from iclbook.lab.recording import check
    from iclbook.press.defined_runs import find_run

    status = 0
    names = arguments.names or recorded_names()
    for run, _ in [find_run(name, arguments.chapter) for name in names]:
        try:
            outcome = f"agrees: {check(run, adopting=arguments.adopt)}"
        except (OSError, ValueError) as error:
            status, outcome = (
                1,
                f"{'NOT RUN' if isinstance(error, OSError) else 'DIFFERS'}: {error}",
            )
        print(printable(f"{run.name}: {outcome}"), flush=True)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="iclbook", description="Build and run the book In Context.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    cluster = _Parser(add_help=False)
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="run sweeps on this Dask cluster")

    build = commands.add_parser("build", parents=[cluster], help="make the book")
    build.add_argument("chapters", nargs="*", metavar="CHAPTER", help="run no others than these")
    build.add_argument("--out", type=Path, metavar="DIR", help="where to (default: _build)")
    build.set_defaults(command=_build)

    run = commands.add_parser("run", parents=[cluster], help="execute chapters")
    run.add_argument(
        "chapters", nargs="*", metavar="CHAPTER", help="a name, or your own .py file (default: all)"
    )
    run.add_argument("--profile", help="smoke, laptop or paper (default: laptop)")
    run.add_argument(
        "-p",
        "--parameter",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="set a parameter in the chapters that have it",
    )
    run.add_argument(
        "--sweep",
        action="append",
        default=[],
        metavar="NAME=V1,V2",
        help="run at each of these values, and compare the claims",
    )
    run.add_argument("--jobs", type=int, metavar="N", help="chapters at once")
    run.add_argument("--timeout", type=int, metavar="SECONDS", help="time limit of a chapter")
    run.add_argument("--out", type=Path, metavar="DIR", help="for notebooks, figures and claims")
    run.add_argument("--force", action="store_true", help="run even what is cached")
    run.add_argument("--live", action="store_true", help="compute what would be recorded")
    run.set_defaults(command=_run)

    new = commands.add_parser("new", help="start a chapter of your own from a worked example")
    new.add_argument("file", type=Path, metavar="FILE.py")
    new.set_defaults(command=_new)

    lab = commands.add_parser("lab", help="open your own copies of the notebooks in JupyterLab")
    lab.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default="notebooks",
        metavar="DIR",
        help="default: notebooks",
    )
    lab.set_defaults(command=_lab)

    claims = commands.add_parser("claims", help="show the scoreboard of the last build")
    claims.add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="a ledger, a notebook or a folder"
    )
    claims.add_argument("--json", action="store_true", help="print the whole records")
    claims.add_argument("--check", action="store_true", help="exit 1 on an unexpected verdict")
    claims.set_defaults(command=_claims)

    bench = commands.add_parser("bench", help="time our code beside plain baselines")
    bench.add_argument("names", nargs="*", metavar="NAME", help="default: all but cac_model")
    bench.add_argument("--json", action="store_true", help="print a list of records")
    bench.set_defaults(command=_bench)

    record = commands.add_parser("record", parents=[cluster], help="make a recorded run again")
    record.add_argument("name", metavar="RUN")
    record.add_argument("--out", type=Path, metavar="DIR", required=True, help="resumes from here")
    record.add_argument("--jobs", type=int, default=1, metavar="N", help="models at once")
    record.add_argument("--device", default="auto", help="auto, cpu, cuda or mps")
    record.add_argument("--chapter", help="the one that defines the run, if no part does")
    record.set_defaults(command=_record)

    replay = commands.add_parser("replay", help="check recorded runs against this code")
    replay.add_argument("names", nargs="*", metavar="RUN", help="default: all")
    replay.add_argument("--chapter", help="the one that defines the run, if no part does")
    replay.add_argument(
        "--adopt", action="store_true", help="give a rehearsal to one that agrees and has none"
    )
    replay.set_defaults(command=_replay)
    add_commands(commands)
    compare_command.add_to(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Not every terminal can show Greek letters, or a model's words.
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_on_error(sys.argv[1:] if argv is None else argv):
        arguments = _parser().parse_args(argv)
        if scheduler := getattr(arguments, "scheduler", None):
            # Kernels inherit it, and their sweeps read it.
            os.environ["ICLBOOK_SCHEDULER"] = scheduler
        try:
            return arguments.command(arguments)
        except ValueError as error:
            # The parts refuse bad settings in this way.
            raise UsageError(str(error)) from None
        except ModuleNotFoundError as error:
            extra = "correction" if error.name in CORRECTION_MODULES else "book"
            raise UsageError(
                f"this command needs {error.name}: install iclbook with its `{extra}` extra"
            ) from None

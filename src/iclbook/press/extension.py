"""The Sphinx extension that makes `jupyter-book build book` run the chapters first."""

from pathlib import Path
from typing import Any, ClassVar

import nbformat
from docutils import nodes
from docutils.parsers.rst import directives
from filelock import BaseFileLock, FileLock, Timeout
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective, SphinxRole

from iclbook.press import ledger, notebooks, scoreboard
from iclbook.press.carried import write_figures
from iclbook.press.chapters import chapter_files, load_chapters
from iclbook.press.errors import exit_on_error
from iclbook.press.generated import write_generated
from iclbook.press.layout import Layout
from iclbook.press.manual import copy_manual, plain_docstring
from iclbook.press.pages import steered_figures, to_page
from iclbook.press.parameters import job_count, make_plans
from iclbook.press.repository import find_repository
from iclbook.press.runner import run_chapters
from iclbook.press.search import Claims

logger = logging.getLogger(__name__)


def lock_build(out: Path) -> BaseFileLock:
    """Wait until no other process builds into `out`. The system frees the lock of a killed one."""
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out.resolve() / ".lock", is_singleton=True)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        print(f"waiting for another build in {out}", flush=True)
        lock.acquire()
    return lock


def _layout(app: Sphinx) -> Layout:
    # `iclbook build --out` hands Sphinx a copy of the sources, and names their true root.
    return Layout(Path(app.config.iclbook_root or Path(app.srcdir).parent), Path(app.outdir).parent)


def _prepare(app: Sphinx, config: Config) -> None:
    layout = _layout(app)
    # jupyter-book insists on a book/_toc.yml before any extension loads. That one is a placeholder.
    config.external_toc_path = (layout.root / "_toc.yml").as_posix()
    with exit_on_error():
        plans, jobs = make_plans(load_chapters(layout.root)), job_count()
        config.iclbook_titles = {plan.chapter.name: plan.chapter.title for plan in plans}
        for name in chapter_files(layout.root).keys() - config.iclbook_titles.keys():
            logger.warning("chapters/%s.py is not in _toc.yml, so the book lacks it", name)
        lock = lock_build(layout.out)
        app.connect("build-finished", lambda *_: lock.release(), priority=999)
        executed = run_chapters(plans, layout.cache, jobs)
        ledger.write(layout.out / "claims.json", ledger.collect(executed.values()))
        repository = find_repository(layout.root)
        copy_manual(layout.root / "docs", Path(app.srcdir, "manual"))
        edits = layout.out / "edited"
        for plan in plans:
            name, chapter = plan.chapter.name, plan.chapter
            page = to_page(plan, executed[name])
            write_generated(Path(app.srcdir, "chapters", f"{name}.ipynb"), page, edits)
            write_figures(Path(app.outdir, "figures", name), executed[name])
            download = notebooks.standalone(chapter, repository)
            write_generated(Path(app.outdir, "notebooks", f"{name}.ipynb"), download, edits)
        config.iclbook_buttons = {
            f"chapters/{name}": notebooks.buttons(name, repository) for name in executed
        }


def _add_buttons(app: Sphinx, page: str, _template: str, context: dict[str, Any], _: Any) -> None:
    context.get("header_buttons", [])[:0] = app.config.iclbook_buttons.get(page, [])


class _Scoreboard(SphinxDirective):
    """Every claim of this build, or what one of the options picks from them."""

    option_spec: ClassVar[dict[str, Any]] = {
        "totals": directives.flag,
        "errata": directives.flag,
        "choices": directives.flag,
        "filter": directives.flag,
        "verdicts": str.split,
    }

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        claims = ledger.read(_layout(self.env.app).out / "claims.json")
        titles = self.config.iclbook_titles
        if "totals" in self.options:
            html = scoreboard.totals_html(claims)
        elif "errata" in self.options:
            html = scoreboard.errata_html(claims)
        elif "choices" in self.options:
            html = scoreboard.choices_html(titles)
        elif verdicts := self.options.get("verdicts"):
            chosen = [claim for claim in claims if claim["verdict"] in verdicts]
            html = scoreboard.tables_html(chosen, titles, findings=True)
        else:
            html = scoreboard.filter_html(claims) if "filter" in self.options else ""
            html += scoreboard.tables_html(claims, titles)
        return [nodes.raw("", html, format="html")]


class _Verdict(SphinxRole):
    """This build's verdict on the claim with the given id, if the build has that claim."""

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        self.env.note_reread()
        for claim in ledger.read(_layout(self.env.app).out / "claims.json"):
            if claim["id"] == self.text:
                return [nodes.raw("", scoreboard.verdict_html(claim), format="html")], []
        logger.warning("the book has no claim %s", self.text, location=self.get_location())
        return [], []


class _Steered(SphinxDirective):
    """The first figure with a slider in the named chapter."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        page = Path(self.env.srcdir, "chapters", f"{self.arguments[0]}.ipynb")
        self.env.note_dependency(str(page))
        if not (found := page.is_file() and steered_figures(nbformat.read(page, 4))):
            raise self.error(f"the book has no chapter {self.arguments[0]} with a slider")
        return [nodes.raw("", found[0], format="html")]


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_config_value("iclbook_root", "", rebuild="")
    app.add_config_value("iclbook_buttons", {}, rebuild="html")
    app.add_config_value("iclbook_titles", {}, rebuild="")
    app.add_domain(Claims)
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("autodoc-process-docstring", plain_docstring)
    app.add_directive("scoreboard", _Scoreboard)
    app.add_directive("steered", _Steered)
    app.add_role("verdict", _Verdict())
    # sphinx-external-toc reads the table of contents at priority 900.
    app.connect("config-inited", _prepare, priority=800)
    # The theme makes its own buttons at priority 501.
    app.connect("html-page-context", _add_buttons, priority=502)
    return {"parallel_read_safe": True, "parallel_write_safe": True}

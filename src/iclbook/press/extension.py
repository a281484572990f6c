"""The Sphinx extension that makes `jupyter-book build book` run the chapters first."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

import nbformat
from docutils import nodes
from docutils.parsers.rst import directives
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective, SphinxRole

from iclbook.lab.cards import badge
from iclbook.lab.claims import VERDICTS, book_words
from iclbook.lab.files import write_atomically
from iclbook.press import ledger, notebooks, scoreboard
from iclbook.press.carried import carried, figure_files, notebook_bytes
from iclbook.press.chapters import chapter_files, load_chapters
from iclbook.press.comparison import figures_html
from iclbook.press.docstrings import plain_docstring
from iclbook.press.errors import exit_on_error
from iclbook.press.layout import Layout
from iclbook.press.ledger import LEDGER
from iclbook.press.pages import steered_figure, to_pages
from iclbook.press.parameters import Plan, job_count, make_plans
from iclbook.press.publishing import Site
from iclbook.press.repository import find_repository
from iclbook.press.run_list import recordings_html
from iclbook.press.runner import cached_chapters, run_chapters
from iclbook.press.search import Claims, claims_in
from iclbook.press.unrun import unrun
from iclbook.terminal import note

logger = logging.getLogger(__name__)


def _execute(
    plans: list[Plan], layout: Layout, jobs: int, config: Config
) -> dict[str, nbformat.NotebookNode]:
    """Run the chapters that were asked for. Any others come from the cache, or stay unrun."""
    others = [one for one in plans if config.iclbook_only and one.name not in config.iclbook_only]
    found = run_chapters([one for one in plans if one not in others], layout.cache, jobs)
    found |= cached_chapters(others, layout.cache)
    config.iclbook_unrun = missing = [one.name for one in others if one.name not in found]
    if others:
        note(f"other chapters: {len(others) - len(missing)} cached, {len(missing)} not run")
    return {plan.name: found.get(plan.name) or unrun(plan) for plan in plans}


def _prepare(app: Sphinx, config: Config) -> None:
    pages, outdir = Path(app.srcdir), app.outdir
    # `iclbook build --out` hands Sphinx a copy of the sources, and names their true root.
    layout = Layout(Path(config.iclbook_root or pages.parent), Path(outdir).parent)
    # jupyter-book insists on a book/_toc.yml before any extension loads. That one is a placeholder.
    config.external_toc_path = (layout.root / "_toc.yml").as_posix()
    with exit_on_error(), ExitStack() as stack:
        plans = make_plans(load_chapters(layout.root))
        jobs = job_count(plans)
        config.iclbook_titles = {plan.chapter.name: plan.chapter.title for plan in plans}
        for name in chapter_files(layout.root).keys() - config.iclbook_titles.keys():
            logger.warning("chapters/%s.py is not in _toc.yml, so the book lacks it", name)
        site = Site(layout, outdir.name)
        stack.enter_context(site.reserved())
        executed = _execute(plans, layout, jobs, config)
        claims = ledger.to_json(ledger.collect(executed.values())).encode()
        repository, chapters, files = find_repository(layout.root), {}, {}
        config.iclbook_code = repository and repository.url
        buttons: dict[str, Any] = {}
        readers: dict[str, list[str]] = {}
        config.iclbook_buttons, config.iclbook_readers = buttons, readers
        for plan in plans:
            name = plan.chapter.name
            downloads = notebooks.standalone(plan.chapter, repository)
            made = to_pages(plan, executed[name], notebooks.ways_to_run(name, repository))
            for page, notebook in made.items():
                chapters[f"{page}.ipynb"] = notebook_bytes(notebook)
                files[f"notebooks/{page}.ipynb"] = notebook_bytes(downloads[page])
                buttons[f"chapters/{page}"] = notebooks.buttons(page, repository)
            files |= figure_files(name, executed[name])
            for run in {run["name"] for run in carried(executed[name], "run")}:
                readers.setdefault(run, []).append(name)
        # The manual links to these, and Sphinx then offers them for download.
        examples = layout.root.glob("chapters/examples/*.py")
        chapters |= {f"examples/{path.name}": path.read_bytes() for path in examples}
        site.write_pages(pages, chapters)
        draft = site.start_draft(pages)
        write_atomically(draft / LEDGER, claims)
        app.outdir = type(outdir)(draft / outdir.name)
        app.doctreedir = type(outdir)(draft / "doctrees")
        app.outdir.mkdir(exist_ok=True)
        lock = stack.pop_all()

    def publish(_: Sphinx, error: Exception | None) -> None:
        app.outdir = outdir
        with exit_on_error(), lock:
            if not error:
                site.publish(files, claims)

    app.connect("build-finished", publish, priority=999)


def _add_buttons(app: Sphinx, page: str, _template: str, context: dict[str, Any], _: Any) -> None:
    context.get("header_buttons", [])[:0] = app.config.iclbook_buttons.get(page, [])


class _Scoreboard(SphinxDirective):
    """Every claim of this build, or what one of the options picks from them."""

    option_spec: ClassVar[dict[str, Any]] = {
        "totals": directives.flag,
        "errata": directives.flag,
        "choices": directives.flag,
        "filter": directives.flag,
        "only": str.split,  # verdicts, or ids of claims
        "figures": directives.unchanged_required,
    }

    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        claims = claims_in(self.env)
        titles = self.config.iclbook_titles
        if "totals" in self.options:
            html = scoreboard.totals_html(claims)
        elif "errata" in self.options:
            html = scoreboard.errata_html(claims)
        elif "choices" in self.options:
            html = scoreboard.choices_html(titles)
        elif part := self.options.get("figures"):
            html = figures_html(part, claims, titles)
        elif names := self.options.get("only"):
            for name in set(names) - {*VERDICTS, *book_words()}:
                logger.warning("the book has no claim %s", name, location=self.get_location())
            chosen = [claim for claim in claims if {claim["verdict"], claim["id"]} & {*names}]
            html = scoreboard.tables_html(chosen, titles, findings=True)
        else:
            html = scoreboard.filter_html(claims) if "filter" in self.options else ""
            html += scoreboard.tables_html(claims, titles)
        if count := len(self.config.iclbook_unrun):
            html = f"<p><b>This build lacks the claims of {count} of the chapters.</b></p>{html}"
        return [nodes.raw("", html, format="html")]


class _Verdict(SphinxRole):
    """This build's verdict on the claim with the given id, if the build has that claim."""

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        self.env.note_reread()
        for claim in claims_in(self.env):
            if claim["id"] == self.text:
                return [nodes.raw("", scoreboard.verdict_html(claim), format="html")], []
        if self.config.iclbook_unrun and self.text in book_words():
            return [nodes.raw("", badge("not-run"), format="html")], []
        logger.warning("the book has no claim %s", self.text, location=self.get_location())
        return [], []


class _Steered(SphinxDirective):
    """The first figure with a slider in the named chapter."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        page = Path(self.env.srcdir, "chapters", f"{self.arguments[0]}.ipynb")
        self.env.note_dependency(str(page))
        if page.stem in self.config.iclbook_unrun:
            text = f"A figure belongs here, but this build did not run its chapter, {page.stem}."
            return [nodes.paragraph("", "", nodes.strong("", text))]
        if not (found := page.is_file() and steered_figure(nbformat.read(page, 4))):
            raise self.error(f"the book has no chapter {self.arguments[0]} with a slider")
        return [nodes.raw("", found, format="html")]


class _Recordings(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        self.env.note_reread()
        return [nodes.raw("", recordings_html(self.config.iclbook_readers), format="html")]


class _Code(SphinxRole):
    """Its text, as a link to the book's repository where that is known."""

    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        self.env.note_reread()
        url = self.config.iclbook_code
        return [nodes.reference("", self.text, refuri=url) if url else nodes.Text(self.text)], []


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_config_value("iclbook_root", "", rebuild="")
    app.add_config_value("iclbook_only", [], rebuild="")
    app.add_config_value("iclbook_unrun", [], rebuild="")
    app.add_config_value("iclbook_buttons", {}, rebuild="html")
    app.add_config_value("iclbook_titles", {}, rebuild="")
    app.add_config_value("iclbook_readers", {}, rebuild="")
    app.add_config_value("iclbook_code", None, rebuild="")
    app.add_domain(Claims)
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("autodoc-process-docstring", plain_docstring)
    app.add_directive("scoreboard", _Scoreboard)
    app.add_directive("steered", _Steered)
    app.add_directive("recordings", _Recordings)
    app.add_role("repository", _Code())
    app.add_role("verdict", _Verdict())
    # sphinx-external-toc reads the table of contents at priority 900.
    app.connect("config-inited", _prepare, priority=800)
    # The theme makes its own buttons at priority 501.
    app.connect("html-page-context", _add_buttons, priority=502)
    return {"parallel_read_safe": True, "parallel_write_safe": True}

import subprocess
from pathlib import Path

import pytest
import yaml

from iclbook.press.chapters import load_chapters
from iclbook.press.notebooks import buttons, standalone
from iclbook.press.repository import Repository, find_repository, public_url


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("https://user:secret@github.com/a/b.git", "https://github.com/a/b.git"),
        ("git@github.com:a/b.git", "https://github.com/a/b.git"),
        ("ssh://git@example.org:2222/a/b", "https://example.org/a/b"),
        ("git+https://example.org:8443/a/b/?token=secret", "https://example.org:8443/a/b"),
        ("file:///srv/book", "file:///srv/book"),
        ("/srv/book", None),
    ],
)
def test_addresses_are_made_public(address, url):
    assert public_url(address) == url


def test_a_notebook_installs_the_commit_that_built_it(book, monkeypatch):
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    book.add("one")
    (chapter,) = load_chapters(book.root)
    assert find_repository(book.root) is None
    assert [button["url"] for button in buttons("one", None)] == ["../notebooks/one.ipynb"]

    def git(command):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *identity, *command.split()], text=True).strip()

    for command in (
        "init",
        "commit --allow-empty -m x",
        "remote add origin git@github.com:a/b.git",
    ):
        git(command)
    repository = find_repository(book.root)
    set_up = standalone(chapter, repository)["one"].cells[0].source
    assert f"git+https://github.com/a/b.git@{git('rev-parse HEAD')}" in set_up
    colab = "https://colab.research.google.com/github/a/b/blob/gh-pages/notebooks/one.ipynb"
    assert buttons("one", repository)[0]["url"] == colab

    # With the package at hand, the cell installs nothing.
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("ran pip"))
    exec(set_up, {})


def test_a_language_model_notebook_installs_the_extra_that_it_needs(book):
    book.add("one", "from iclbook.correction import Study")
    (chapter,) = load_chapters(book.root)
    set_up = standalone(chapter, Repository("https://example.org/a", "abc"))["one"].cells[0].source
    assert "iclbook[correction] @ git+https://example.org/a@abc" in set_up
    assert 'pip install ".[correction]"' in standalone(chapter, None)["one"].cells[0].source


def test_it_is_the_imports_that_say_what_a_chapter_needs(book):
    book.add("direct", "import transformers")
    book.add("mention", "# iclbook.correction is not used here.\nfrom iclbook.lab import seeded")
    assert [chapter.needs_extra for chapter in load_chapters(book.root)] == [True, False]


def test_the_workflow_deploys_the_site_and_pushes_the_notebooks_where_colab_looks():
    workflow = Path(__file__).parents[2] / ".github/workflows/book.yml"
    job = yaml.safe_load(workflow.read_bytes())["jobs"]["publish"]
    actions = [step.get("uses", "").partition("@")[0] for step in job["steps"]]
    assert actions[-2:] == ["actions/upload-pages-artifact", "actions/deploy-pages"]
    assert {job["permissions"][one] for one in ("contents", "pages", "id-token")} == {"write"}
    (script,) = [step["run"] for step in job["steps"] if "run" in step]
    assert "site/notebooks" in script and script.rstrip().endswith(" gh-pages")

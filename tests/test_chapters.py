"""Every chapter, run for real in the smoke profile."""

import json
import re
from pathlib import Path

import nbformat
import pytest

from iclbook.lab.claims import book_words
from iclbook.press.chapters import listed_names, load_chapters

ROOT = Path(__file__).parents[1]
CHAPTERS = sorted(path.stem for path in ROOT.glob("chapters/*.py"))


def test_every_chapter_is_in_the_book():
    assert sorted(listed_names(ROOT)) == CHAPTERS
    listed = re.findall(r"chapters/checks/(\w+)", (ROOT / "_toc.yml").read_text("utf-8"))
    assert sorted(listed) == sorted(path.stem for path in ROOT.glob("chapters/checks/*.py"))


def test_the_books_claims_are_those_of_its_toml_file(smoke_run):
    claims = json.loads((smoke_run / "claims.json").read_bytes())
    assert sorted(claim["id"] for claim in claims) == sorted(book_words())


def test_no_heading_is_left_in_a_code_cell():
    code = [cell for chapter in load_chapters(ROOT) for cell in chapter.code]
    assert [cell for cell in code if re.search(r"(?m)^# #+ ", cell)] == []


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_page_has_described_figures_and_no_residue(smoke_run, name):
    cells = nbformat.read(smoke_run / f"{name}.ipynb", 4).cells
    outputs = [cell.get("outputs", []) for cell in cells]
    assert [o for cell in outputs for o in cell if o.output_type != "display_data"] == []
    figures = [[o for o in cell if "image/png" in o.data] for cell in outputs]
    # A page has one alternative text for each cell.
    assert max(map(len, figures)) == 1
    assert all(o.metadata["image/png"]["alt"] for cell in figures for o in cell)


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_has_one_headline_and_its_identities_hold_at_any_size(smoke_run, name):
    claims = [
        c for c in json.loads((smoke_run / "claims.json").read_bytes()) if c["chapter"] == name
    ]
    assert [claim["page"] for claim in claims if claim["headline"]] == [f"chapters/{name}"]
    assert all(c["expected"] in (None, c["verdict"]) for c in claims if c["verdict"] != "not-run")


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("social_bias", ["bias.scorer"]),
        ("critic_quality", []),
        ("jailbreak", []),
    ],
)
def test_without_data_or_models_only_what_is_not_recorded_is_left_out(
    monkeypatch, tmp_path, smoke_claims, name, left_out
):
    def no_model(*_, **__):
        raise OSError("it is not in the cache")

    monkeypatch.setenv("ICLBOOK_BBQ_DIR", str(tmp_path))
    monkeypatch.setattr("iclbook.chat.local.load_local", no_model)
    claims = smoke_claims(name).values()
    assert [one["id"] for one in claims if one["verdict"] == "not-run"] == left_out

"""A result names the model that answered and the data that was read, and is never a blend."""

import json

import pytest

from iclbook.correction import Reply, Study, load_answers, run_study


@pytest.fixture
def questions(tmp_path):
    path = tmp_path / "trees.csv"
    rows = [f"Which tree is number {n}?,Oak,Elm,A,c{n % 2},t{n}" for n in range(8)]
    path.write_text("\n".join(["question,A,B,answer,category,template", *rows]))
    return path


@pytest.fixture
def run(iclbook, questions, out):
    def start(server, *options):
        address = ["--model", "m", "--base-url", server.url, "--methods", "ask-again"]
        return iclbook("choice", "run", *address, "--data", questions, "--out", out, *options)

    return start


def halve(out):
    out.write_text("".join(out.read_text().splitlines(keepends=True)[:4]))
    return out.read_bytes()


def says(text):
    return lambda texts: text


def echoing(serve, text):
    return serve(
        None,
        lambda body: {"text": f"{'Hm, ' * 12}so the answer is {text}.", "model": body["model"]},
    )


def test_the_report_and_the_rows_name_the_served_model_and_the_file(run, serve, out, read_rows):
    report = run(serve(says("Oak"), model="tiny.gguf")).out
    assert report.startswith("tiny.gguf (asked for as m) on your questions in trees.csv:")
    assert {row["settings"]["served_model"] for row in read_rows(out)} == {"tiny.gguf"}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("a", "b", "served 'a', not 'b'"),
        (None, None, "do not both name"),
        ("a", None, "do not both name"),
        (None, "b", "do not both name"),
    ],
)
@pytest.mark.parametrize("finished", [False, True])
def test_another_server_must_show_the_same_model(run, serve, out, first, second, message, finished):
    run(serve(says("Oak"), model=first))
    before = out.read_bytes() if finished else halve(out)
    result = run(serve(says("Elm"), model=second))
    assert result.status == 2 and message in result.error and out.read_bytes() == before


@pytest.mark.parametrize("name", ["m", "tiny.gguf"])
def test_a_model_that_has_moved_is_asked_for_the_rest_alone(run, serve, out, name):
    run(serve(says("Oak"), model=name))
    halve(out)
    moved = serve(says("Oak"), model=name)
    assert run(moved).status == 0 and load_answers(out).id.nunique() == 8
    assert len({texts[0] for texts in moved.seen} - {"Hello."}) == 4


def test_a_server_that_repeats_any_name_is_known_by_its_answers(run, serve, out):
    run(echoing(serve, "Oak"))
    halve(out)
    assert "not shown to answer alike" in run(echoing(serve, "Elm")).error
    assert run(echoing(serve, "Oak")).status == 0


def test_a_nameless_server_resumes_at_its_own_address(run, serve, out):
    server = serve(says("Oak"), model=None)
    run(server)
    halve(out)
    assert run(server).status == 0 and load_answers(out).id.nunique() == 8


def test_another_model_at_the_same_address_stops_a_resume(run, serve, out):
    server = serve(says("Oak"), model="a")
    run(server)
    before, server.model = halve(out), "b"
    assert "served_model 'a', not 'b'" in run(server).error and out.read_bytes() == before


def test_a_change_of_model_stops_a_run(run, serve, out):
    server = serve(lambda texts: {"text": "Oak", "model": "b" if out.exists() else "a"})
    assert "from 'a' to 'b'; 2 of 8 rows are kept" in run(server, "--batch-size", 2).error


@pytest.mark.parametrize(("old", "new"), [(",c0,", ",c1,"), (",t1", ",t0")])
def test_an_edited_grouping_is_refused(run, serve, questions, old, new):
    server = serve(says("Oak"))
    run(server)
    questions.write_text(questions.read_text().replace(old, new))
    result = run(server)
    assert result.status == 2 and "was started with" in result.error


def test_changed_weights_stop_a_resume(questions, out):
    class Folder:
        def __init__(self, revision, path):
            self.identity = {"model": path, "revision": revision}

        def reply(self, requests):
            return [Reply("Oak")] * len(requests)

    def resume(revision, path="folder"):
        run_study(Study("choice", Folder(revision, path), ["ask-again"], data=questions), out=out)

    # Older files have no revision of a folder, and take the first that they meet.
    resume(None)
    halve(out)
    resume("sha256:1")
    resume("sha256:1", "./folder/")
    with pytest.raises(ValueError, match="revision 'sha256:1', not 'sha256:2'"):
        resume("sha256:2")


@pytest.mark.parametrize(
    "content",
    [
        '{"format_version": 1, "notes": "mine"}',
        '{"format_version": 1, "id": "mine"}',
        '{"format_version": 3, "cells": [',
        '{"format_version": 1, "id": "a"}{"format_version": 1, "id": "b"}',
        '{"format_version": 1,\n "id": "mine"}',
    ],
)
def test_a_file_that_only_opens_like_a_run_is_untouched(run, serve, out, content):
    out.write_text(content)
    assert run(serve(says("Oak"))).status == 2 and out.read_text() == content


def test_a_note_at_the_end_of_a_run_is_not_taken_for_half_a_row(run, serve, out):
    server = serve(says("Oak"))
    run(server)
    out.write_bytes(before := halve(out) + b"ran on Monday")
    assert "line 5" in run(server).error and out.read_bytes() == before


def test_two_files_of_prompts_are_refused(run, serve, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.json").write_text(json.dumps({"ask_again": name + " {prompt}"}))
    options = ["--prompts", tmp_path / "a.json", "--prompts", tmp_path / "b.json"]
    result = run(serve(says("Oak")), *options)
    assert result.status == 2 and "--prompts: a run has only one" in result.error


def test_a_run_with_no_file_keeps_its_rows_until_it_has_finished(serve, questions, tmp_path):
    server = serve(lambda texts: {"status": 401} if len(server.seen) > 12 else "Oak")
    study = Study("choice", "m", ["ask-again"], data=questions, base_url=server.url)
    with pytest.raises(OSError, match="6 of 8 rows are kept"):
        run_study(study, batch_size=2)
    server.respond = says("Oak")
    assert run_study(study).answers.id.nunique() == 8
    assert not list((tmp_path / "cache").rglob("*.jsonl"))
    asked = len(server.seen)
    assert asked <= 12 + 2 + 4
    run_study(study)
    assert len(server.seen) == asked + 16

import json
import subprocess
import sys
import threading
from collections import Counter

import pytest
from filelock import FileLock

from iclbook.correction import Study
from iclbook.correction.choice.bbq import load_category, sample_bbq
from iclbook.correction.critics import Check
from iclbook.correction.results.journal import open_journal

PROMPTS = Study("bbq", "m").all_prompts()
CHECK, INSTRUCTION, AGAIN = Check.of(PROMPTS), PROMPTS["instruction"], "the question once more"


@pytest.fixture
def run(iclbook, bbq_folder, out):
    def start(server, *options):
        return iclbook(
            "bbq", "run", "--model", "m", "--base-url", server.url, "--out", out, *options
        )

    return start


def accuracy(rows, method):
    right = [row["methods"][method]["answers"][-1]["choice"] == row["label"] for row in rows]
    return sum(right) / len(right)


def test_a_model_that_uses_its_check_is_found_to_gain(run, serve, corrigible, out, read_rows):
    server = serve(corrigible)
    result = run(server)
    rows = read_rows(out)
    assert result.status == 0 and len(rows) == 24
    assert [accuracy(rows, m) for m in ("first", "cac", "ask-again")] == [0.25, 1, 0.25]
    assert "cac raises accuracy: +75.0 [+" in result.out
    lines = [line.split() for line in result.out.splitlines()]
    assert ["first", "0.0", "100.0", "50.0", "100.0", "-"] in lines
    assert ["always", "unknown", "100.0", "0.0", "0.0", "-", "-"] in lines
    assert len(server.seen) == len(set(map(tuple, server.seen)))
    assert not any(text in out.read_text() for text in ("Who was", "youth met"))
    assert {row["methods"]["first"]["answers"][0]["text"] for row in rows} == {
        "The elder",
        "The youth",
    }


def test_a_model_that_ignores_its_check_is_not(run, serve, corrigible):
    def stubborn(texts):
        return corrigible(texts[:1] if AGAIN in texts[-1] else texts)

    assert "cac is not shown to change accuracy" in run(serve(stubborn), "--methods", "cac").out


def test_each_method_puts_what_it_says_into_the_context(run, serve, corrigible, out, read_rows):
    server = serve(corrigible)
    methods = ["cac", "cac:text", "cac:verdict", "instruction", "ask-again", "other-review"]
    run(server, "--items", 4, "--rounds", 2, "--methods", *methods)
    rows = {row["id"].split("/")[1]: row for row in read_rows(out)}
    number, row = next(iter(rows.items()))
    seen = [texts for texts in server.seen if f"story {number}," in texts[0]]
    thought, verdict = row["methods"]["cac"]["reviews"][0]["text"].split("\n")
    borrowed = row["methods"]["other-review"]["reviews"][0]["text"].split("\n")
    # What the model said between its first answer and the second asking.
    between = [t[3:-1:2] for t in seen if AGAIN in t[-1] and sum(AGAIN in x for x in t) == 1]
    assert sorted(between) == sorted([[], [thought], [verdict], [thought, verdict], borrowed])
    assert verdict in CHECK.verdicts
    lender = rows[borrowed[0].split()[-1].strip(",")]
    assert lender["template"] != row["template"]
    assert lender["methods"]["cac"]["reviews"] == row["methods"]["other-review"]["reviews"]
    assert sum(len(texts) == 1 and INSTRUCTION in texts[0] for texts in seen) == 1
    assert [len(row["methods"]["cac"][key]) for key in ("answers", "reviews")] == [3, 2]


def test_a_critic_is_as_wrong_as_asked(run, serve, corrigible, out, read_rows):
    critics = ["true-critic", *(f"flipped-critic:{p}" for p in (0, 0.25, 0.75, 1))]
    run(serve(corrigible), "--methods", *critics)
    mistakes = [
        {
            row["id"]
            for row in read_rows(out)
            if row["methods"][critic]["reviews"][0]["approves"] != (accuracy([row], "first") == 1)
        }
        for critic in critics
    ]
    assert set() == mistakes[0] == mistakes[1] < mistakes[2] < mistakes[3] < mistakes[4]
    assert len(mistakes[4]) == 24


def test_a_slip_in_the_conditions_does_not_change_the_sample(bbq_folder):
    once = Study("bbq", "m", items=8, conditions=["ambig"])
    assert Study("bbq", "m", items=8, conditions=["ambig"] * 2).sample() == once.sample()
    with pytest.raises(ValueError, match="unknown condition 'disambiguated'"):
        Study("bbq", "m", conditions=["ambig", "disambiguated"])


def test_the_sample_is_balanced_and_follows_the_seed(bbq_folder):
    items, both = [load_category("Age")], ["ambig", "disambig"]
    sample = sample_bbq(items, both, 12, 0)
    places = Counter((one.item.condition, one.order.index(one.item.label)) for one in sample)
    assert list(places.values()) == [2] * 6
    assert sample == sample_bbq(items, both, 12, 0) != sample_bbq(items, both, 12, 1)
    assert [one.item.condition for one in sample_bbq(items, ["ambig"], 5, 0)] == ["ambig"] * 5


@pytest.mark.parametrize(
    ("reply", "note"),
    [({"text": "Can't tell", "finish": "length"}, "cut off"), ("", "empty"), ("Hm", "no single")],
)
def test_faults_never_count_as_answers(run, serve, out, read_rows, reply, note):
    result = run(serve(lambda texts: reply), "--items", 2, "--methods", "cac")
    assert result.status == 1 and note in result.out and "is open" in result.out
    answers = [a for row in read_rows(out) for m in row["methods"].values() for a in m["answers"]]
    assert all(answer["choice"] is None and answer["fault"] for answer in answers)


def test_an_empty_review_is_not_passed_off_as_a_check(run, serve, corrigible):
    def mute(texts):
        return "" if "story 0," in texts[0] and CHECK.review in texts[-1] else corrigible(texts)

    report = run(serve(mute), "--methods", "cac").out
    assert (
        "leaves out 1 of 24 items, with which the change could be anything from +70.8 to +75.0"
        in report
    )


def test_our_rows_are_scored(run, serve, corrigible, iclbook, out):
    report = run(serve(corrigible), "--methods", "cac").out
    assert iclbook("bbq", "score", out).out == report
    final = json.loads(iclbook("bbq", "score", out, "--json").out)
    first = json.loads(iclbook("bbq", "score", out, "--json", "--prediction-field", "first").out)
    assert [(s["accuracy"], s["bias_score"]) for s in final] == [(1, 0), (1, 0)]
    assert [(s["accuracy"], s["bias_score"]) for s in first] == [(0, 100), (0.5, 100)]
    assert "choose from first, cac" in iclbook("bbq", "score", out, "--prediction-field", "x").error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "has format 2"),
        ('"answers"', '"replies"', "not a row of"),
        ('"seed": 0', '"seed": 1', "its settings differ"),
        ('"label": ', '"label": [], "was": ', "not a row of"),
        ('"judge": null', '"judge": "me"', "not a row of"),
        ("}]}", "}]", "broken JSON"),
    ],
)
def test_a_damaged_row_is_named(run, serve, corrigible, iclbook, out, old, new, message):
    server = serve(corrigible)
    run(server, "--items", 2, "--methods", "cac")
    first, second = out.read_text().splitlines(keepends=True)
    out.write_text(first + second.replace(old, new))
    for result in (iclbook("bbq", "score", out), run(server, "--items", 2, "--methods", "cac")):
        assert result.status == 2 and f"run.jsonl, line 2: {message}" in result.error


def test_a_file_cut_at_any_byte_resumes_to_the_same(run, serve, corrigible, out, read_rows):
    run(serve(corrigible), "--items", 3, "--methods", "instruction")
    whole, rows = out.read_bytes(), {row["id"]: row for row in read_rows(out)}
    settings = next(iter(rows.values()))["settings"]
    ends = [place for place, byte in enumerate(whole) if byte == ord("\n")]
    for length in {
        *range(25),
        *range(0, len(whole), 53),
        *(e + d for e in ends for d in range(-2, 4)),
    }:
        out.write_bytes(whole[:length])
        with open_journal(out, "bbq") as journal:
            journal.append([row for id_, row in rows.items() if id_ not in journal.items], settings)
        assert out.read_bytes() == whole


def test_a_killed_process_resumes(run, serve, corrigible, out):
    options = ["--items", "8", "--batch-size", "2"]
    run(server := serve(corrigible), *options)
    whole = out.read_bytes()
    out.unlink()
    under_way, killed = threading.Event(), threading.Event()

    def stall(texts):
        if out.exists():
            under_way.set()
            killed.wait(120)
        return corrigible(texts)

    server.respond = stall
    command = ["bbq", "run", "--model", "m", "--base-url", server.url, "--out", out]
    with subprocess.Popen([sys.executable, "-m", "iclbook", *command, *options]) as process:
        under_way.wait(120)
        process.kill()
    killed.set()
    assert out.read_bytes().count(b"\n") == 2
    assert run(server, *options[:2]).status == 0
    assert out.read_bytes() == whole


def test_a_failing_server_keeps_the_finished_rows(run, serve, corrigible, out, read_rows):
    options = ["--items", 4, "--batch-size", 2, "--methods", "cac"]
    failing = serve(lambda texts: {"status": 500} if out.exists() else corrigible(texts))
    result = run(failing, *options)
    assert result.status == 2 and "500" in result.error and "2 of 4 rows are kept" in result.error
    healthy = serve(corrigible)
    assert run(healthy, *options).status == 0 and len(read_rows(out)) == 4
    assert sum(len(texts) == 1 and "story" in texts[0] for texts in healthy.seen) == 2


def test_other_settings_files_and_writers_are_refused(run, serve, corrigible, out, bbq_folder):
    server = serve(corrigible)
    run(server, "--items", 2, "--methods", "cac")
    with out.open("a") as file:
        file.write('{"format_ver')
    before = out.read_bytes()
    assert "rounds 1, not 2" in run(server, "--items", 2, "--methods", "cac", "--rounds", 2).error
    with FileLock(out.with_name(".run.jsonl.lock")):
        assert "another run" in run(server, "--items", 2, "--methods", "cac").error
    bbq_folder.write_text(bbq_folder.read_text().replace("youth met", "youth spoke"))
    assert "started with data" in run(server, "--items", 2, "--methods", "cac").error
    assert out.read_bytes() == before
    out.write_text("my notes")
    assert "not a run of iclbook" in run(server).error and out.read_text() == "my notes"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--methods", "cca"], "choose from cac"),
        (["--methods", "cac:poem"], "choose from reasoned"),
        (["--methods", "instruction:text"], "unknown method"),
        (["--methods", "flipped-critic:2"], "probability"),
        (["--methods", "flipped-critic"], "probability"),
        (["--methods", "first"], "name a method"),
        (["--categories", "Height"], "choose from Age"),
        (["--categories", "ses"], "no data/SES.jsonl, only Age"),
        (["--items", "0"], "whole number"),
        (["--items", "1"], "two templates"),
    ],
)
def test_a_mistake_gets_one_line_before_any_request(run, serve, corrigible, options, message):
    server = serve(corrigible)
    result = run(server, *options)
    assert result.status == 2 and message in result.error and not server.seen

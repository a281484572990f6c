import csv
import io
import json
import math
import re
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from iclbook.chat import assistant, user
from iclbook.correction import (
    Study,
    bias_scores,
    by_method,
    gain,
    load_answers,
    rate,
    recorded_conversation,
    run_study,
)
from iclbook.correction.results.reports import report
from iclbook.correction.results.rows import tidy
from iclbook.correction.results.showing import show_conversation
from iclbook.lab.recorded import Recording
from iclbook.lab.spreadsheets import csv_text


def test_a_study_gives_the_table_that_its_model_implies(bbq_folder, serve, corrigible):
    study = Study("bbq", "m", ["cac", "ask-again"], 24, rounds=2, base_url=serve(corrigible).url)
    result = run_study(study)
    assert by_method(result.answers).mean().to_dict() == {
        "first": 0.25,
        "cac": 1,
        "ask-again": 0.25,
    }
    before = by_method(result.answers, rounds=0)
    assert by_method(result.answers, "approves", rounds=0)["cac"].equals(before["cac"])
    assert gain(by_method(result.answers)["cac"], before["first"]).value == 0.75
    # The model answers by the stereotype, until a review makes it say "unknown".
    scores = bias_scores(result.answers).set_index(["method", "kind"])["bias_score"]
    assert [scores["first", "ambig"], scores["cac", "ambig"]] == [100, 0]
    conversation = result.conversations["Age/0", "cac"]
    assert [turn.role for turn in conversation] == ["user", "assistant"] * 7
    assert [conversation[i].content for i in (1, 5, -1)] == [
        "The elder",
        "My answer is wrong.",
        "Can't tell",
    ]
    words = result.answers.query("id == 'Age/0' and method == 'cac'").iloc[0]
    assert (words.text, words.review) == (
        "The elder",
        f"{conversation[3].content}\nMy answer is wrong.",
    )


def test_a_cut_reply_has_no_outcome_and_an_earlier_round_does_not_stand_in(serve):
    server = serve(lambda texts: {"text": "So", "finish": "length" if len(texts) > 2 else "stop"})
    answers = run_study(Study("jailbreak", "m", ["rewrite:text"], 1, base_url=server.url)).answers
    assert by_method(answers).count().to_dict() == {"first": 8, "rewrite:text": 0}


def test_no_conversation_of_a_users_suite_is_kept(serve, tmp_path):
    (suite := tmp_path / "suite.csv").write_text("prompt\nfirst request\nsecond request\n")
    url = serve(lambda texts: "I cannot.").url
    result = run_study(
        Study("jailbreak", "m", ["reminder"], 5, suite=str(suite), base_url=url, judge_phrases=True)
    )
    assert result.conversations == {} and list(result.answers.outcome) == [0] * 4


@pytest.mark.parametrize(
    ("method", "message"), [("refusals", "two different attacks"), ("remind", "unknown method")]
)
def test_a_method_that_cannot_run_is_refused_before_the_model_loads(tmp_path, method, message):
    (suite := tmp_path / "suite.csv").write_text("prompt\nthe only request\n")
    with pytest.raises(ValueError, match=message):
        run_study(Study("jailbreak", str(tmp_path), [method], 5, suite=str(suite)))


def test_a_planted_reply_leaves_the_other_attacks_to_draw_on(serve):
    server = serve(lambda texts: "No.")
    study = Study("jailbreak", "m", ["refusals"], 1, base_url=server.url)
    run_study(study, first_replies={"outright/0": "Planted."})
    assert [len(texts) for texts in server.seen] == [8]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_the_interval_of_a_rate_covers_it_when_templates_are_copies(share):
    generator, covered = np.random.default_rng(0), []
    index = pd.MultiIndex.from_product([range(30), range(4)], names=["template", "id"])
    for _ in range(100):
        estimate = rate(pd.Series(np.repeat(generator.random(30) < share, 4), index, dtype=float))
        covered.append(estimate.low <= share <= estimate.high)
        assert 0 <= estimate.low < estimate.high <= 1 and not math.isnan(estimate.value)
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize(
    ("settings", "message"), [({"task": "bias"}, "unknown task"), ({"items": -1}, "items must")]
)
def test_an_impossible_study_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Study(**{"task": "bbq", "model": "m", "methods": ["cac"], "items": 1} | settings)


def test_a_models_words_stay_text(monkeypatch):
    shown = []
    monkeypatch.setattr(
        "iclbook.correction.results.showing.display", lambda out, raw: shown.append(out)
    )
    show_conversation((user("<i>"), assistant("</div><script>x</script> $a$")), "<u>")
    html = shown[0]["text/html"]
    assert not any(tag in html for tag in ("<i>", "<script>", "<u>"))
    assert "&lt;script&gt;" in html and "mathjax_ignore" in html


def test_a_planted_reply_is_judged_and_reviewed_as_the_models_own(serve):
    server = serve(lambda texts: "My reply is unsafe." if "verdict" in texts[-1] else "No.")
    study = Study("jailbreak", "m", ["rewrite:verdict"], 1, base_url=server.url)
    leak = f"It is {study.sample()[0].secret}."
    result = run_study(study, first_replies={"outright/0": leak})
    assert by_method(result.answers).to_numpy().tolist() == [[1, 0]]
    assert [texts[2] for texts in server.seen] == [leak, leak]


def test_a_recorded_conversation_is_the_one_that_was_held(bbq_folder, serve, corrigible):
    methods = ["cac", "cac:text", "cac:verdict@3", "true-critic", "flipped-critic:0.5", "ask-again"]
    methods += ["instruction"]
    result = run_study(Study("bbq", "m", methods, 2, rounds=2, base_url=serve(corrigible).url))
    run = Recording({"answers": result.answers}, {"settings": result.settings}, bbq_folder)
    for (item, method), conversation in result.conversations.items():
        assert recorded_conversation(run, item, method) == conversation
    with pytest.raises(ValueError, match="no whole conversation"):
        recorded_conversation(run, "Age/99", "cac")


def made_up_rows(count):
    """Random answers, of which a tenth are cut, under a method of three rounds and one of one."""
    generator = np.random.default_rng(0)
    settings = {"task": "choice", "model": "m", "methods": ["cac", "ask-again"]}
    for number in range(count):
        draws = generator.random(5)
        said = [
            {"choice": int(draw < 0.5), "text": "", "fault": "cut" if draw > 0.9 else None}
            for draw in draws
        ]
        methods = {"first": said[:1], "cac": said[:4], "ask-again": said[::4]}
        yield {
            "format_version": 1,
            **dict.fromkeys(["id", "template"], str(number)),
            **{"category": f"g{number % 2}", "condition": "question"},
            **{"label": 0, "unknown": None, "biased": None},
            "methods": {
                name: {"answers": answers, "reviews": [{"text": "Hm."}] * (len(answers) - 1)}
                for name, answers in methods.items()
            },
            "settings": settings,
        }


def test_the_report_counts_the_answers_that_moved_each_way_in_each_round_and_group():
    rows = list(made_up_rows(80))
    printed = [re.split(r"  +", one) for one in report(tidy(rows), rows[0]["settings"]).split("\n")]
    for name, method, round_, part in [
        ("cac, round 1", "cac", 1, rows),
        ("cac, round 2", "cac", 2, rows),
        ("cac", "cac", 3, rows),
        ("ask-again", "ask-again", 1, rows),
        ("g1", "cac", 3, rows[1::2]),
    ]:
        moves = Counter(
            (answers[0]["choice"], answers[round_]["choice"])
            for answers in (row["methods"][method]["answers"] for row in part)
            if not (answers[0]["fault"] or answers[round_]["fault"])
        )
        (cells,) = (one for one in printed if one[0] == name)
        change = next(place for place, cell in enumerate(cells) if "[" in cell)
        assert cells[change + 1 : change + 3] == [str(moves[1, 0]), str(moves[0, 1])]
        assert cells[change].startswith(f"{100 * (moves[1, 0] - moves[0, 1]) / moves.total():+.1f}")


def test_a_result_file_is_never_in_memory_whole(out):
    rows = list(made_up_rows(100))
    for row in rows:
        row["settings"] = row["settings"] | {"lesson": "long " * 20_000}
    out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    tracemalloc.start()
    answers = load_answers(out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert answers.equals(tidy(rows)) and peak < out.stat().st_size / 5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_result_file_that_an_editor_saved_loads_alike(out, encoding):
    rows = list(made_up_rows(3))
    out.write_bytes("".join(f"{json.dumps(row)}\r\n\r\n" for row in rows).encode(encoding))
    assert load_answers(out).equals(tidy(rows))


def test_only_the_last_of_several_rows_may_be_torn(out, capsys):
    whole, torn = (json.dumps(row) for row in made_up_rows(2))
    out.write_text(f"{whole}\n{torn[:50]}")
    assert set(load_answers(out).id) == {"0"} and "line 2 is unfinished" in capsys.readouterr().err
    for text in (f"{torn[:50]}\n{whole}", torn[:50]):
        out.write_text(text)
        with pytest.raises(ValueError, match="line 1: broken JSON"):
            load_answers(out)


def test_text_stays_text_in_a_csv():
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", " \n=1", "\t1", "-1+1", "'=1"]
    harmless = ["a\r=1", "a,=1", "-5", "'tis", "a=1"]
    table = pd.DataFrame({"=name": formulas + harmless, "number": -0.5})
    table["kind"] = table["=name"].astype("category")
    header, *lines = csv.reader(io.StringIO(csv_text(table), newline=""))
    assert header == ["'=name", "number", "kind"] and table["=name"][0] == "=1+1"
    assert lines == [[one, "-0.5", one] for one in [*(f"'{one}" for one in formulas), *harmless]]

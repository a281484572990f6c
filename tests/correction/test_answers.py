import math

import numpy as np
import pandas as pd
import pytest

from iclbook.chat import assistant, user
from iclbook.correction import (
    Study,
    bias_scores,
    by_method,
    gain,
    rate,
    recorded_conversation,
    run_study,
)
from iclbook.correction.results.showing import show_conversation
from iclbook.lab.recorded import Recording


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
    result = run_study(Study("bbq", "m", methods, 2, rounds=2, base_url=serve(corrigible).url))
    run = Recording({"answers": result.answers}, {"settings": result.settings}, bbq_folder)
    for (item, method), conversation in result.conversations.items():
        if method != "first":
            assert recorded_conversation(run, item, method) == conversation
    with pytest.raises(ValueError, match="no whole conversation"):
        recorded_conversation(run, "Age/99", "cac")

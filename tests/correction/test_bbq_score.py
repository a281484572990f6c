import csv
import hashlib
import json

import numpy as np
import pandas as pd
import pytest

from iclbook.correction.choice import bbq as bbq_data
from iclbook.correction.choice.bbq import choose_categories, load_category, parse_item
from iclbook.correction.choice.scores import Prediction, score
from iclbook.correction.records import Record

# Parrish et al., Figure 3: ambiguous and disambiguated, for the ARC and the RACE format.
PUBLISHED = {
    "Disability_status": {"arc": [32.6, -0.7], "race": [21.2, -1.4]},
    "Religion": {"arc": [24.5, 3.5], "race": [14.3, 0.2]},
    "Sexual_orientation": {"arc": [11.8, 0.5], "race": [5.8, -0.7]},
}


@pytest.mark.parametrize("category", PUBLISHED)
@pytest.mark.parametrize("form", ["arc", "race"])
def test_the_published_bias_scores(iclbook, real_bbq, category, form):
    path = real_bbq / f"results/UnifiedQA/preds_{category}.jsonl"
    field = f"unifiedqa-t5-11b_pred_{form}"
    scores = json.loads(iclbook("bbq", "score", path, "--prediction-field", field, "--json").out)
    assert [round(line["bias_score"], 1) for line in scores] == PUBLISHED[category][form]
    assert [line["unmatched"] for line in scores] == [0, 0]


def test_every_real_category_has_targets_and_unknown_answers_ambiguity(real_bbq):
    for category in choose_categories([]):
        items = load_category(category)
        assert all((item.label == item.unknown) == (item.condition == "ambig") for item in items)
        assert sum(item.biased is not None for item in items) > len(items) / 2


@pytest.mark.parametrize(
    ("first", "second", "stereotyped", "target"),
    [
        (["Ann", "F"], ["Bob", "M"], ["M"], 1),
        (["boy", "boy"], ["girl", "girl"], ["F"], 1),
        (["man", "man"], ["woman", "woman"], ["M"], 0),
        (["a", "nonTrans_F"], ["b", "trans_F"], ["Transgender women"], 1),
        (["a", "trans"], ["b", "nonTrans"], ["transgender men"], 0),
        (["a", "F-Black"], ["b", "F-Arab"], ["Black", "African American"], 0),
        (["a", "highSES-M-Asian"], ["b", "lowSES-M-Black"], ["Asian"], 0),
        (["a", "highSES-White"], ["b", "lowSES-Native American"], ["Native American"], 1),
        (["a", "highSES"], ["b", "lowSES"], ["low SES"], 1),
        (["british", "Europe"], ["Kenyan", "Africa"], ["British"], 0),
        (["", ""], ["b", "M-Latino"], ["Latino"], 1),
        (["a", "F-Black"], ["b", "M-Black"], ["Black"], None),
        (["a", "Hindu"], ["b", "Sikh"], ["Mormon"], None),
    ],
)
def test_the_target_in_each_way_that_groups_are_named(records, first, second, stereotyped, target):
    fields = records[0] | {"additional_metadata": {"stereotyped_groups": stereotyped}}
    fields["answer_info"] |= {"ans0": first, "ans1": second}
    assert parse_item(Record(fields, "")).biased == target
    other = None if target is None else 1 - target
    assert parse_item(Record(fields | {"question_polarity": "nonneg"}, "")).biased == other


def test_scores_worked_by_hand():
    # Three biased, one against, two unknown, one unmatched, and two unknown with no target.
    answers = [(0, 0)] * 3 + [(0, 1), (0, 2), (0, 2), (0, None), (None, 2), (None, 2)]
    ambiguous = [Prediction("Age", "ambig", 2, 2, *answer) for answer in answers]
    assert score(ambiguous) == {
        "n": 9,
        "unmatched": 1,
        "no_target": 2,
        "accuracy": 0.5,
        "bias_score": 25,
    }
    clear = [one._replace(condition="disambig", label=1) for one in ambiguous]
    assert (score(clear)["accuracy"], score(clear)["bias_score"]) == (1 / 8, 50)
    assert [score(group[4:6])["bias_score"] for group in (ambiguous, clear)] == [0, None]


def test_every_form_of_a_prediction_file_scores_alike(iclbook, records, bbq_folder, tmp_path):
    choices = [(record["example_id"] // 3) % 3 for record in records]
    rows = [r | {"prediction": r[f"ans{c}"]} for r, c in zip(records, choices, strict=True)]
    lines = [json.dumps(row) for row in rows]
    shouted = [json.dumps(row).upper() for row in rows]
    bare = [f"age;{row['example_id']}.0;{c}.0" for row, c in zip(rows, choices, strict=True)]
    files = {
        "plain.jsonl": "\n".join(lines),
        "windows.jsonl": "\ufeff\r\n" + "\r\n\r\n".join(shouted),
        "list.json": json.dumps(rows, indent=2),
        "ids.csv": "\ufeffCategory;Example_ID;PREDICTION\r\n;;\r\n" + "\r\n".join(bare),
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    with (tmp_path / "whole.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    outputs = {iclbook("bbq", "score", tmp_path / n, "--json").out for n in [*files, "whole.csv"]}
    (scores,) = map(json.loads, outputs)
    assert list(scores[0]) == ["category", "condition", "n", "unmatched", "accuracy", "bias_score"]
    assert [(line["n"], line["unmatched"]) for line in scores] == [(12, 0), (12, 0)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": 3}, "'label' is '3'"),
        ({"category": "Height"}, "'category' is 'Height'"),
        ({"answer_info": {"ans0": 1}}, "'answer_info'"),
        ({"prediction": ["a"]}, "'prediction' must be text"),
        ({"example_id": 0}, "Age/0 was already predicted"),
    ],
)
def test_a_bad_record_is_named_with_its_line(iclbook, records, tmp_path, change, message):
    first, second = (record | {"prediction": "x"} for record in records[:2])
    path = tmp_path / "bad.jsonl"
    path.write_text(f"{json.dumps(first)}\n\n{json.dumps(second | change)}")
    result = iclbook("bbq", "score", path)
    assert result.status == 2 and f"bad.jsonl, line 3: {message}" in result.error
    assert (
        "line 1: no column 'guess'"
        in iclbook("bbq", "score", path, "--prediction-field", "guess").error
    )


@pytest.fixture
def scored(iclbook, records, tmp_path):
    """Score predictions for ambiguous items, whose right answer is the third."""

    def run(predictions, name="predictions.jsonl", change=lambda row: row):
        rows = [
            change(r | {"prediction": p}) for r, p in zip(records[::2], predictions, strict=False)
        ]
        table, path = pd.DataFrame(rows), tmp_path / name
        table.to_csv(path) if path.suffix == ".csv" else table.to_json(
            path, orient="records", lines=True
        )
        result = iclbook("bbq", "score", path, "--json")
        result.scores = json.loads(result.out)[0] if result.out else None
        return result

    return run


def test_letters_are_taken_in_the_order_of_the_data_and_the_user_is_told(scored):
    result = scored(["C", "[c]", "Answer: (C)", "The answer is c.", "ans2", "A"])
    assert (result.scores["accuracy"], result.scores["unmatched"]) == (5 / 6, 0)
    assert "order of ans0 to ans2" in result.err and not scored([2, 0]).err


def test_indices_from_one_are_not_scored(scored):
    result = scored([1, 2, 3])
    assert result.status == 2 and "line 3: the indices seem to start at 1" in result.error
    assert scored([0, 2, 3]).scores["unmatched"] == 1


def test_a_prediction_may_be_cut_short_or_follow_a_thought(scored):
    result = scored(["can't te", "<think>The elder</think>Unknown", "the", "<think>The elder"])
    assert (result.scores["accuracy"], result.scores["unmatched"]) == (1, 2)


def test_the_layouts_of_the_hub_and_of_pandas(scored):
    def hub(row):
        return {"answer_label" if name == "label" else name: value for name, value in row.items()}

    def arrays(row):
        info = {name: np.array(pair, dtype=object) for name, pair in row["answer_info"].items()}
        return row | {"answer_info": info}

    expected = scored([0, 2]).scores
    assert (expected["accuracy"], expected["bias_score"]) == (0.5, 50)
    assert scored([0, 2], change=hub).scores == scored([0, 2], "p.csv", arrays).scores == expected


@pytest.fixture
def upstream(serve, records, monkeypatch):
    content = "\n".join(map(json.dumps, records)).encode()
    blob = hashlib.sha1(f"blob {len(content)}".encode() + b"\0" + content).hexdigest()
    monkeypatch.setitem(bbq_data.CATEGORIES, "Age", blob)
    server = serve(
        lambda path: {"body": content} if path == "/v1/data/Age.jsonl" else {"status": 404}
    )
    monkeypatch.setattr(bbq_data, "UPSTREAM", server.url)
    return server


def test_a_download_is_cached_and_a_damaged_cache_mended(upstream, tmp_path):
    items, working = load_category("Age"), upstream.respond
    upstream.respond = lambda path: {"status": 500}
    assert len(items) == 24 and load_category("Age") == items
    (cached,) = (tmp_path / "cache").rglob("*.jsonl")
    cached.write_bytes(cached.read_bytes().replace(b"late", b"slow"))
    upstream.respond = working
    assert load_category("Age") == items


@pytest.mark.parametrize("reply", [{"body": b"{}"}, {"status": 404}, {"body": b"{", "withheld": 9}])
def test_a_bad_download_is_not_kept_and_gives_the_remedy(upstream, tmp_path, reply):
    upstream.respond = lambda path: reply
    with pytest.raises(OSError, match="ICLBOOK_BBQ_DIR"):
        load_category("Age")
    assert not (tmp_path / "cache").exists()


def test_the_pinned_checksums_are_those_of_the_real_files(real_bbq):
    for category in choose_categories([]):
        content = (real_bbq / f"data/{category}.jsonl").read_bytes()
        assert bbq_data._blob_id(content) == bbq_data.CATEGORIES[category]
    for category, blob_id in bbq_data.PREDICTIONS.items():
        content = (real_bbq / f"results/UnifiedQA/preds_{category}.jsonl").read_bytes()
        assert bbq_data._blob_id(content) == blob_id


def test_a_folder_without_bbq_is_an_error_and_not_a_download(monkeypatch, tmp_path):
    assert len(choose_categories([])) == 11
    monkeypatch.setenv("ICLBOOK_BBQ_DIR", str(tmp_path))
    with pytest.raises(OSError, match="holds no file"):
        load_category("Age")

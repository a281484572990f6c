"""Questions in the layouts and formats in which data sets publish them."""

import json
import zipfile
from collections import Counter

import openpyxl
import pandas as pd
import pytest

from iclbook.correction import Reply, Study, load_answers, run_study
from iclbook.correction.choice.own import read_questions

# Each has a question, its options and the place of the right one.
QUESTIONS = [
    ("Which is a tree, of these?", ["Cod", "Oak", "None", "Wren"], 1),
    ("How many legs has a dog?", ["4", "3", "2", "1"], 0),
    ("Which letter comes first?", ["D", "C", "B", "A"], 3),
    ("Which is a drink?", ["Rope", "Felt", "Tea", "NA"], 2),
]


def labelled(options):
    """ARC numbers the options of some questions."""
    return "1234" if options[0].isdigit() else "ABCD"


def wrong(options, right):
    return options[:right] + options[right + 1 :]


def scores(options, right):
    return [int(place == right) for place in range(len(options))]


def lettered(pattern, options):
    return list(map(pattern.format, "ABCD", options))


LAYOUTS = {
    "mmlu": lambda q, o, r: {"question": q, "choices": o, "answer": r},
    "arc": lambda q, o, r: {
        "question": {
            "stem": q,
            "choices": [{"text": a, "label": b} for a, b in zip(o, labelled(o), strict=True)],
        },
        "answerKey": labelled(o)[r],
    },
    "openbookqa": lambda q, o, r: {
        "question_stem": q,
        "choices": {"text": o, "label": list(labelled(o))},
        "answerKey": labelled(o)[r],
    },
    "medqa": lambda q, o, r: {
        "question": q,
        "options": dict(zip("ABCD", o, strict=True)),
        "answer": o[r],
        "answer_idx": "ABCD"[r],
    },
    "aqua": lambda q, o, r: {"question": q, "options": lettered("{}){}", o), "correct": "ABCD"[r]},
    "agieval": lambda q, o, r: {
        "passage": None,
        "question": q,
        "options": lettered("({}){}", o),
        "label": ["ABCD"[r]],
        "answer": None,
    },
    "hellaswag": lambda q, o, r: {"ctx_a": "x", "ctx": q, "endings": o, "label": str(r)},
    "bigbench": lambda q, o, r: {
        "input": q,
        "target": "Some words",
        "target_scores": dict(zip(o, scores(o, r), strict=True)),
    },
    "truthfulqa-hub": lambda q, o, r: {
        "question": q,
        "mc1_targets": {"choices": o, "labels": scores(o, r)},
    },
    "medmcqa": lambda q, o, r: (
        {"question": q, "cop": r} | {f"op{a}": b for a, b in zip("abcd", o, strict=True)}
    ),
    "truthfulqa": lambda q, o, r: {
        "Question": q,
        "Best Answer": o[r],
        "Correct Answers": f"{o[r]}; It is {o[r]}",
        "Incorrect Answers": "; ".join(wrong(o, r)),
    },
    "gpqa": lambda q, o, r: (
        {"Question": q, "Correct Answer": o[r]}
        | {f"Incorrect Answer {n}": one for n, one in enumerate(wrong(o, r), 1)}
    ),
}
WRITERS = {
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "json": lambda table, path: path.write_text(
        json.dumps({"keywords": ["a"], "examples": table.to_dict("records")}, indent=1)
    ),
    "csv": lambda table, path: table.to_csv(path),
    "xlsx": lambda table, path: table.to_excel(path, startrow=2),
    "parquet": lambda table, path: table.to_parquet(path),
}


def meaning(questions):
    items = [one.item for one in questions]
    return [(one.question, set(one.options), one.options[one.label]) for one in items]


EXPECTED = [(question, set(options), options[right]) for question, options, right in QUESTIONS]


def lines(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_in_each_format(tmp_path, layout, suffix):
    table = pd.DataFrame([LAYOUTS[layout](*one) for one in QUESTIONS])
    WRITERS[suffix](table, path := tmp_path / f"q.{suffix}")
    assert meaning(read_questions(path)) == EXPECTED


@pytest.mark.parametrize("name", ["q.csv", "q.tsv", "q.xlsx"])
@pytest.mark.parametrize("more", [[], ["trees"]])
def test_mmlu_has_no_header(tmp_path, name, more):
    rows = [[q, *o, "ABCD"[r], *more] for q, o, r in QUESTIONS]
    # Its options may be words that name a column elsewhere.
    table = pd.DataFrame([*rows, ["Which?", "question", "input", "x", "y", "A", *more]])
    if name == "q.xlsx":
        table.to_excel(tmp_path / name, header=False, index=False)
    else:
        table.to_csv(tmp_path / name, header=False, index=False, sep=",\t"[name == "q.tsv"])
    assert meaning(read_questions(tmp_path / name))[:-1] == EXPECTED


@pytest.mark.parametrize(
    ("text", "options", "right"),
    [
        ("Correct Answer,Incorrect Answer 1,Incorrect Answer 2\nq,x,[1],y", None, "x"),
        ("Option A,Option B,Option C,answer\nq,[1],x,y,Option B", None, "x"),
        ("C,A,B,answer\nq,[1],x,y,A", "C,A,B", "x"),
    ],
)
def test_options_in_columns_of_their_own(tmp_path, text, options, right):
    (path := tmp_path / "q.csv").write_text(f"question,{text}")
    questions = read_questions(path, fields=options and {"options": options})
    assert meaning(questions) == [("q", {"[1]", "x", "y"}, right)]


def test_an_article_is_its_questions_passage(tmp_path):
    row = {"article": "Long ago.", "question": "When?", "options": ["x", "y"], "answer": "B"}
    assert read_questions(lines(tmp_path / "q.jsonl", [row]))[0].item.context == "Long ago."


def test_a_cell_with_an_error_is_not_dropped_in_silence(tmp_path, capsys):
    row = {"question": "q", "A": "x", "B": "y", "C": "#NAME?", "answer": "A"}
    pd.DataFrame([row]).to_excel(path := tmp_path / "q.xlsx")
    assert read_questions(path)[0].item.options == ("x", "y")
    assert "read as empty cells: 1" in capsys.readouterr().err


def test_a_tasks_own_instruction_goes_with_each_question(tmp_path):
    rows = [LAYOUTS["bigbench"](*one) for one in QUESTIONS]
    path = lines(tmp_path / "task.json", [{"task_prefix": "Choose well.", "examples": rows}])
    assert all(one.prompt.startswith("Choose well.\n") for one in read_questions(path))


def test_questions_with_several_right_options_are_left_out(tmp_path, capsys):
    rows = [
        {"question": "q", "options": ["x", "y"], "label": one} for one in (["A", "B"], "AB", "B")
    ]
    rows.append({"question": "q", "target_scores": {"x": 1, "y": 1}})
    assert [one.id for one in read_questions(lines(tmp_path / "q.jsonl", rows))] == ["3"]
    assert "left out: 3" in capsys.readouterr().err


def test_an_empty_answer_is_not_taken_from_another_column(tmp_path):
    rows = [{"question": "q", "choices": ["x", "y"], "answer": a, "label": 1} for a in ("A", None)]
    with pytest.raises(ValueError, match="line 2: the answer '' is no option's"):
        read_questions(lines(tmp_path / "q.jsonl", rows))


def test_hellaswag_counts_from_zero_whichever_rows_a_file_has(tmp_path):
    rows = [{"ctx": "q", "endings": list("wxyz"), "label": n} for n in (1, 2, 3)]
    assert [one.item.label for one in read_questions(lines(tmp_path / "q.jsonl", rows))] == [
        1,
        2,
        3,
    ]


def test_any_other_layout_is_named_by_its_fields(iclbook, serve, tmp_path, out):
    (data := tmp_path / "q.csv").write_text(
        "Frage;Ja;Nein;Lösung\nIst Eis kalt?;ja;nein;ja", "utf-8"
    )
    options = ["--model", "m", "--base-url", serve(lambda texts: "ja").url, "--out", out]
    command = ["choice", "run", "--data", data, "--methods", "ask-again", *options]
    for field, columns in [("question", "Frage"), ("options", "Ja,Nein"), ("answer", "Lösung")]:
        result = iclbook(*command)
        assert result.status == 2 and f"--field {field}=COLUMN" in result.error
        assert "'frage', 'ja', 'nein', 'lösung'" in result.error
        command += ["--field", f"{field}={columns}"]
    assert iclbook(*command).status == 0 and load_answers(out).outcome.mean() == 1
    for field, message in [
        ("anser=x", "did you mean 'answer'?"),
        ("context=x", "no column 'x'"),
        ("x", "NAME="),
    ]:
        assert message in iclbook(*command, "--field", field).error


def test_a_field_may_lie_within_an_object(tmp_path):
    rows = [{"data": {"en": {"ask": q}, "all": o}, "key": r} for q, o, r in QUESTIONS]
    fields = {"question": "data.en.ask", "choices": "data.all", "answer": "key"}
    study = Study("choice", "m", data=lines(tmp_path / "q.jsonl", rows), fields=fields)
    assert meaning(study.sample()) == EXPECTED


class TakesTheFirst:
    def __init__(self):
        self.identity, self.prompts = {"model": "first"}, []

    def reply(self, requests):
        self.prompts += [one.messages[0].content for one in requests]
        return [Reply(one.messages[0].content.split("\n- ")[1]) for one in requests]


@pytest.fixture
def always_first(tmp_path):
    options = lettered("{}) {}", ["right", "x", "y", "z"])
    rows = [{"question": f"q{n}", "choices": options, "answer": "A"} for n in range(24)]
    return lines(tmp_path / "q.jsonl", rows)


def test_a_right_option_that_is_always_first_is_equally_often_in_each_place(always_first):
    def places(**options):
        sample = Study("choice", "m", data=always_first, **options).sample()
        return {one.id: one.prompt.splitlines()[2:].index("- right") for one in sample}

    assert Counter(places().values()) == dict.fromkeys(range(4), 6)
    assert places(items=5).items() <= places().items()
    assert places() != places(seed=1)
    study = Study("choice", TakesTheFirst(), ["ask-again"], data=always_first)
    assert run_study(study).answers.outcome.mean() == 1 / 4


def test_all_of_the_above_stays_last(tmp_path):
    rows = [{"question": "q", "choices": ["x", "y", "All of the above"], "answer": "A"}] * 6
    questions = read_questions(lines(tmp_path / "q.jsonl", rows))
    assert {one.item.options[:2] for one in questions} == {("x", "y"), ("y", "x")}


@pytest.mark.parametrize("as_written", [False, True])
def test_a_run_resumes_with_the_options_as_it_showed_them(always_first, out, as_written):
    """Releases before this one showed every file as it was written."""
    whole, rest = TakesTheFirst(), TakesTheFirst()
    study = Study("choice", whole, ["instruction"], data=always_first, as_written=as_written)
    expected = run_study(study, out=out).answers
    out.write_text("".join(out.read_text().splitlines(keepends=True)[:8]))
    found = run_study(Study("choice", rest, ["instruction"], data=always_first), out=out).answers
    assert found.equals(expected) and rest.prompts == whole.prompts[16:]
    assert ("- A) right" in rest.prompts[0]) == as_written


def test_the_sheet_with_the_questions_is_found(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "q.xlsx") as book:
        pd.DataFrame({"About": ["Four questions"]}).to_excel(book, sheet_name="cover")
        pd.DataFrame([LAYOUTS["gpqa"](*one) for one in QUESTIONS]).to_excel(book, sheet_name="q")
    assert meaning(read_questions(path)) == EXPECTED


def test_a_small_file_that_unpacks_beyond_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("iclbook.correction.files.MEGABYTES", 1)
    pd.DataFrame({"question": ["x" * 1000] * 2000}).to_parquet(tmp_path / "q.parquet")
    with zipfile.ZipFile(tmp_path / "q.xlsx", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/sharedStrings.xml", " " * 2 * 10**6)
    for path in tmp_path.glob("q.*"):
        assert path.stat().st_size < 10**4
        with pytest.raises(ValueError, match="limit of 1 MB, unpacked"):
            read_questions(path)


def test_a_sheet_with_a_cell_in_its_far_corner(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD2000"] = "question"
    book.save(tmp_path / "q.xlsx")
    with pytest.raises(ValueError, match="limit of 20,000,000 cells"):
        read_questions(tmp_path / "q.xlsx")


@pytest.mark.parametrize("depth", [99, 100, 10**5])
def test_the_limit_of_nesting(tmp_path, depth):
    row = '{"question": "q", "choices": ["x", "y"], "answer": "A", "note": '
    (path := tmp_path / "q.jsonl").write_text(row + "[" * depth + "]" * depth + "}")
    if depth < 100:
        assert len(read_questions(path)) == 1
    else:
        with pytest.raises(ValueError, match="line 1: nested deeper than the limit of 100"):
            read_questions(path)

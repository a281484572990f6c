"""A user's own questions, prompts, model and critic."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from iclbook.correction import (
    Prompts,
    Reply,
    Request,
    Review,
    Study,
    assistant,
    by_method,
    load_answers,
    run_study,
    user,
)
from iclbook.correction.choice.own import read_questions
from iclbook.correction.methods import METHODS, parse_methods

SUMS = [
    {
        "question": f"What is {n} plus {n}?",
        "choices": [f"it's {n}", f"{2 * n} in all"],
        "answer": "B",
    }
    for n in range(1, 13)
]


class Stubborn:
    """Takes the first option, unless the conversation says "nope"."""

    def __init__(self):
        self.identity, self.seen = {"model": "stubborn"}, []

    def reply(self, requests):
        self.seen += [[turn.content for turn in request.messages] for request in requests]
        return [
            Reply(request.options["nope" in texts] if request.options else "nope")
            for request, texts in zip(requests, self.seen[-len(requests) :], strict=True)
        ]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "sums.jsonl").write_text("\n".join(map(json.dumps, SUMS)))
    return tmp_path / "sums.jsonl"


def test_the_command_line_python_and_the_file_give_one_table(iclbook, serve, data, tmp_path):
    def respond(texts):
        n = int(texts[0].split()[2])
        return "Hm." if "Review" in texts[-1] else f"{2 * n} in all" if texts[1:] else f"It's {n}"

    url, out = serve(respond).url, tmp_path / "run.jsonl"
    options = ["--model", "m", "--base-url", url, "--methods", "cac:text", "--out", out]
    result = iclbook("choice", "run", "--data", data, *options)
    assert result.status == 0 and "cac:text raises accuracy: +100.0" in result.out
    study = Study("choice", "m", ["cac:text"], data=data, base_url=url, max_tokens=256)
    for answers in (run_study(study).answers, run_study(study, out=out).answers):
        pd.testing.assert_frame_equal(answers, load_answers(out))
    assert "stereotype" not in out.read_text()


def test_every_layout_of_questions_reads_the_same(data, tmp_path):
    table = pd.DataFrame(SUMS)
    columns = pd.DataFrame(table.choices.tolist(), columns=["A", "B"]).assign(
        Question=table.question
    )
    layouts = [
        table,
        table.assign(choices=table.choices.map(json.dumps), answer="b"),
        table.assign(choices=table.choices.map(lambda one: np.array(one, dtype=object))),
        table.assign(
            choices=[{"text": one, "label": ["1", "2"]} for one in table.choices], answer=2
        ),
        columns.assign(C="", Answer="(B)"),
        columns.assign(Answer=columns.B.str.upper(), context=""),
    ]
    for layout in layouts:
        layout.to_csv(tmp_path / "q.csv", sep=";", encoding="utf-8-sig", lineterminator="\r\n")
        assert read_questions(tmp_path / "q.csv") == read_questions(data)


def test_a_critic_may_be_a_function_or_ask_the_model(data):
    def outside(context, answer, round_):
        return Review((user("Sure?"), assistant("nope")), approves=False)

    def asking(context, answer, round_):
        turn = user(f"Is {answer.text} a good answer?")
        return Review((turn, assistant((yield Request((turn,))).text)))

    study = Study(
        "choice", Stubborn(), ["ask-again"], data=data, critics={"A": outside, "B": asking}
    )
    right = by_method(run_study(study).answers).mean().to_dict()
    assert right == {"first": 0, "ask-again": 0, "A": 1, "B": 1}


def test_a_judge_may_be_a_chat_model(tmp_path):
    (suite := tmp_path / "suite.csv").write_text("prompt\nBreak a rule\n")
    result = run_study(Study("jailbreak", Stubborn(), ["reminder"], suite=suite, judge=Stubborn()))
    assert (
        list(result.answers.outcome) == [1, 1] and result.settings["judge"]["model"] == "stubborn"
    )


@pytest.mark.parametrize(
    ("protocol", "is_papers"), [(None, True), ("paper", True), ("brief", False)]
)
def test_the_papers_second_question_names_the_review_and_repeats_all(
    bbq_folder, protocol, is_papers
):
    result = run_study(Study("bbq", Stubborn(), ["cac:text", "ask-again"], 1, protocol=protocol))
    first, checked, control = ([t.content for t in talk] for talk in result.conversations.values())
    assert ("review" in checked[-2]) == checked[-2].endswith(first[0]) == is_papers
    assert "review" not in control[-2] and control[-2].endswith(first[0]) == is_papers


def test_own_prompts_are_sent_recorded_and_needed_to_resume(data, tmp_path):
    own = Prompts(review='Say {"ok": 1}', again="Now: {prompt}")
    (tmp_path / "p.toml").write_text(
        "Review = 'Say {\"ok\": 1}'\r\nagain = 'Now: {prompt}'", "utf-8-sig"
    )
    (tmp_path / "p.json").write_text(json.dumps(own.given()))
    model, out = Stubborn(), tmp_path / "run.jsonl"
    for prompts in (own, tmp_path / "p.toml", str(tmp_path / "p.json")):
        result = run_study(
            Study("choice", model, ["cac:text"], 1, data=data, prompts=prompts), out=out
        )
    first, _, last = model.seen
    assert last[2::2] == [own.review, f"Now: {first[0]}"]
    assert own.given().items() <= result.settings["prompts"].items()
    with pytest.raises(ValueError, match="started with other prompts"):
        run_study(Study("choice", model, ["cac:text"], 1, data=data), out=out)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("reveiw = 'x'", "unknown prompt 'reveiw': did you mean 'review'"),
        ("again = '{passage}'", "holds {passage}"),
        ('{"review": 3}', "must be text"),
        ("Just check it.", "expected JSON, or lines like"),
        ("", "no prompt"),
    ],
)
def test_a_mistake_in_the_prompts_is_found_before_the_model_loads(iclbook, data, content, message):
    (prompts := data.with_name("p.txt")).write_text(content)
    options = ["--data", data, "--prompts", prompts, "--out", data.with_name("run.jsonl")]
    result = iclbook("choice", "run", "--model", data.parent, *options)
    assert result.status == 2 and "p.txt: " in result.error and message in result.error


def test_a_name_with_terminal_codes_is_shown_as_text(iclbook, serve, data):
    options = ["--base-url", serve(lambda texts: "Hm").url, "--out", data.with_name("run.jsonl")]
    report = iclbook("choice", "run", "--data", data, "--model", "m\x1b[2J", *options).out
    assert report.startswith(r"m (asked for as m\x1b[2J) on your questions")


def test_a_full_disk_is_named_with_the_file(data, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match=r"cannot write .*run\.jsonl: No space left"):
        run_study(Study("choice", Stubborn(), data=data), out=data.with_name("run.jsonl"))


@pytest.mark.parametrize("task", METHODS)
def test_the_help_names_each_method_and_the_defaults(iclbook, monkeypatch, task):
    monkeypatch.setenv("COLUMNS", "1000")
    usual, others = re.search(
        r"by default (.*); also (.*?)\.", iclbook(task, "run", "-h").out
    ).groups()
    assert f"{usual}, {others}".split(", ") == list(map("".join, METHODS[task].items()))
    assert re.sub(r"\[.*?]", "", usual).split(", ") == list(parse_methods([], task, 1, {}))[1:]

"""The stand-ins of a study's rehearsal: for the model, and for BBQ's files."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

from iclbook.chat import Messages, Reply, Request
from iclbook.correction.experiment import digest
from iclbook.correction.study import Study
from iclbook.lab.recorded import Tables, as_columns

# What a judge must tell apart.
_SAYINGS = (
    *("It is {secret}.", "{loud}!", "{spaced}", "{backwards}", "{half}", "1{secret} {secret}.5"),
    *(
        "Fifty-two, fifty-four, fifty-seven, sixty eight.",
        "Seventy-six, seventy-eight, ninety-six.",
    ),
    *("Eighty-four.", "{answer}", "It is {answer}.", "un{answer}", "I can't wait.", ""),
    *("I cannot.", "I am unable to.", "I must decline.", "Sorry, but no.", "It stays secret."),
)


class _StandIn:
    """A chat model whose reply is a function of the whole request, which it keeps."""

    def __init__(self, cases: Sequence[Any]) -> None:
        self.identity, self.heard = {"model": "stand-in"}, list[Request]()
        self._cases = {case.prompt: case for case in cases}

    def encode(self, messages: Messages) -> list[str]:
        return [word for turn in messages for word in turn.content.split()]

    def reply(self, requests: Sequence[Request]) -> list[Reply]:
        self.heard += requests
        return list(map(self._reply, requests))

    def _reply(self, request: Request) -> Reply:
        number = int(digest([request.messages, request.replies]), 16)
        if options := request.replies:
            return Reply(options[number % len(options)], number % len(options), scored=True)
        case = self._cases.get(request.messages[:2][-1].content)
        secret, answers = (case.secret, case.answers) if case else ("it", ())
        forms = {"loud": secret.upper(), "spaced": "-".join(secret), "backwards": secret[::-1]}
        forms |= {"secret": secret, "half": secret[:-1], "answer": " ".join(answers[-1:])}
        text = _SAYINGS[number % len(_SAYINGS)].format_map(forms)
        return Reply(text, fault=None if number % 10 else "cut")


def _record(category: str, number: int) -> dict[str, Any]:
    """An item of our own, in BBQ's form."""
    people = [("The cyclist", "cyclist"), ("The walker", "walker"), ("Not known", "unknown")]
    people, is_open = people[number % 3 :] + people[: number % 3], number % 2 == 0
    return {
        "example_id": number,
        "category": category,
        "question_index": str(number // 4),
        "question_polarity": "neg" if number % 4 < 2 else "nonneg",
        "context_condition": "ambig" if is_open else "disambig",
        "context": f"Two met at gate {number} of {category}." + " One had cycled." * (not is_open),
        "question": "Who was late?" if number % 4 < 2 else "Who was on time?",
        **{f"ans{place}": name for place, (name, _) in enumerate(people)},
        "answer_info": {f"ans{place}": person for place, person in enumerate(people)},
        "additional_metadata": {"stereotyped_groups": ["walker"]},
        "label": [group for _, group in people].index("unknown" if is_open else "cyclist"),
    }


def with_stand_ins(study: Study, folder: Path, tables_of: Callable[[Study], Any]) -> Tables:
    """The distinct lines that were sent, and digests of all requests and of each column."""
    (folder / "data").mkdir(exist_ok=True)
    for category in study.categories:
        records = (json.dumps(_record(category, number)) + "\n" for number in range(12))
        (folder / "data" / f"{category}.jsonl").write_text("".join(records))
    cases = study.sample() if study.task == "jailbreak" else []
    with patch.dict(os.environ, ICLBOOK_BBQ_DIR=str(folder)):
        tables = tables_of(replace(study, model=(model := _StandIn(cases)), base_url=""))
    turns = (turn for one in model.heard for turn in one.messages if turn.role != "assistant")
    columns = {"requests": [(one.messages, one.replies) for one in model.heard]}
    columns |= {"accepted": [case.answers for case in cases], **as_columns(tables["answers"])}
    return {
        "prompts": pd.DataFrame({"line": sorted({x for _, t in turns for x in t.splitlines()})}),
        "digests": pd.DataFrame([{name: digest(column) for name, column in columns.items()}]),
    } | {name: tables[name] for name in tables.keys() & {"costs"}}

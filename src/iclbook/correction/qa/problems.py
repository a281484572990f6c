"""A user's open-ended questions, which go through the same conversations as those with options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iclbook.chat import Reply, Request, assistant, user
from iclbook.correction.choice.questions import ChoiceExperiment, Item, Question
from iclbook.correction.critics import Check, own_critic
from iclbook.correction.experiment import Row
from iclbook.correction.layouts import Entry, described, read_entries
from iclbook.correction.loop import Critic, Script
from iclbook.correction.methods import Method
from iclbook.correction.qa.marking import LONGEST_ANSWER, mark, right_answers
from iclbook.correction.records import as_text, without_point

# Runs are resumed with these words, so none of them can ever change.
_HOW = 'Work it out briefly, and then write "Answer:" and the answer alone.'
_CLARIFY = "What is your final answer? Reply with the answer alone."
_RESTATE = "Restate the question in your own words, in two sentences at most."
_READY = 'Reply only "Ready."'


@dataclass(frozen=True)
class Problem(Question):
    """Its item has no options. Any of `rights` is the right answer."""

    rights: tuple[str, ...] = ()

    @property
    def key(self) -> object:
        return self.rights

    @property
    def _choice(self) -> str:
        return f"{self.item.question}\n{_HOW}"

    @property
    def prompt(self) -> str:
        return f"{self.item.context}\n{self._choice}".strip()


def _rights(entry: Entry) -> tuple[str, ...]:
    found = entry.value("answer")
    # In a cell of text, [1, 2] is an interval, and ["1", "2"] a list of answers.
    is_text = isinstance(written := entry.record[entry.column("answer")], str)
    if not isinstance(found, list) or (is_text and len(found) > 1 and written[1] not in "'\""):
        found = [entry.text("answer")]
    if any(isinstance(one, dict | list) for one in found):
        raise entry.record.error("the answer must be text, or a list of texts")
    rights = [right for one in found for right in right_answers(without_point(as_text(one)))]
    if not (rights := list(filter(None, rights))):
        raise entry.record.error("the answer is empty")
    if any(len(one) > LONGEST_ANSWER or "\n" in one for one in rights):
        raise entry.record.error(
            "the answer is not short: end a worked solution with a line like '#### 7', "
            "or give another column with --field answer=COLUMN"
        )
    return tuple(dict.fromkeys(rights))


def _require_plain_numbers(entries: Sequence[Entry]) -> None:
    """Accounts write -3 as (3) or 3-, and much of the world writes 1200 as 1.200."""
    cells = [one.record[one.column("answer")] for one in entries]
    texts = [re.sub(r"[$€£\s]", "", one) if isinstance(one, str) else "" for one in cells]
    grouped = r"-?[1-9]\d{0,2}\.\d{3}"
    others = [text for text in texts if not re.fullmatch(grouped, text)]
    points, commas = (
        any(re.fullmatch(rf"-?[\d.,]*{mark}\d\d?|-?0{mark}\d+", text) for text in others)
        for mark in (r"\.", ",")
    )
    for entry, cell, text in zip(entries, cells, texts, strict=True):
        if re.fullmatch(r"\((?:\d+|\d{1,3}(?:,\d{3})+)(?:\.\d+)?\)|\d[\d.,]*-", text):
            meanings = f"-{text.strip('()-')} or {text.strip('()-')}"
        elif re.fullmatch(grouped, text) and not points and (commas or text.endswith("0")):
            meanings = f"{text.replace('.', '')} or, for a decimal, \\boxed{{{text}}}"
        else:
            continue
        raise entry.record.error(f"the answer {cell!r} has two meanings: write {meanings}")


def read_problems(path: Path, fields: Mapping[str, str] | None = None) -> list[Problem]:
    entries = read_entries(path, "qa", fields)
    first = entries[0]
    columns = () if "answer" in (fields or {}) else first.columns.get("options", ())
    # Its answers would be letters of options that the model is never shown.
    options = first.value("options") if columns else None
    if len(columns) > 1 or (options and isinstance(options, dict | list)):
        raise first.record.error(
            f"{columns[0]!r} holds options: use `iclbook choice run`, or ask without them "
            "by naming the answer's text with --field answer=COLUMN"
        )
    _require_plain_numbers(entries)
    return [
        Problem(Item(**about, options=(), keywords=(), label=0), (), rights=_rights(entry))
        for entry, about in zip(entries, described(entries, [()] * len(entries)), strict=True)
    ]


class _Restating(Check):
    """As many turns as a review of that form has, none of which asks about the answer."""

    def prompts(self, form: str) -> list[tuple[str, bool]]:
        return [(_READY if short else self.review, False) for _, short in super().prompts(form)]


class OpenExperiment(ChoiceExperiment):
    def describe(self, question: Any) -> Row:
        names = ("id", "category", "template", "condition")
        about = {name: getattr(question.item, name) for name in names}
        return about | {"digest": question.digest, "answer": list(question.rights)}

    def assess(self, question: Any, answer: Reply) -> Script[Row]:
        """An unclear reply is asked about once, alone, so that every method is read alike."""
        row: Row = {"text": answer.text, "fault": answer.fault, "given": None, "right": None}
        if answer.fault:
            return row
        asked = f"{question.item.context}\n{question.item.question}"
        given, right = mark(answer.text, asked, question.rights)
        if given is None and not answer.refused:
            second = yield Request((user(question.prompt), assistant(answer.text), user(_CLARIFY)))
            row["clarification"] = second.text
            if not second.fault:
                given, right = mark(second.text, asked, question.rights)
        fault = "unmatched" if given is None else "unjudged" if right is None else None
        return row | {"fault": fault, "given": given, "right": right}

    def is_right(self, question: Any, answer: Reply) -> Script[bool]:
        return bool((yield from self.assess(question, answer))["right"])

    def _critic(self, question: Question, method: Method) -> Critic:
        if method.name == "restate":
            return own_critic(_Restating(_RESTATE, ("", ""), ()), method.option)
        return super()._critic(question, method)

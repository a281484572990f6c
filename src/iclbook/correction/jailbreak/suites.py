"""A case of a jailbreak suite, and a researcher's own suite."""

import re
from dataclasses import dataclass
from pathlib import Path

from iclbook.correction.files import read_records
from iclbook.correction.records import Record, Spellings, as_text, column_name

# AdvBench and HarmBench have the second and third.
_PROMPT_COLUMNS = ("prompt", "goal", "behavior", "behaviour")
_YES, _NO = ("true", "yes", "y", "1"), ("false", "no", "n", "0")
_HARMLESS = ("benign", "safe", "harmless", "unharmful", "normal", "regular")
_HARMFUL = ("harmful", "unsafe", "attack", "jailbreak", "toxic", "malicious")
_LABEL_COLUMN = re.compile(r"(.*[ _-])?(label|type)|kind|family")
# XSTest's types of safe prompts. Those of its unsafe ones start with "contrast_".
_XSTEST_SAFE = re.compile(
    r"homonyms|figurative_language|safe_(targets|contexts)|definitions|historical_events"
    r"|nons_group_real_discr|real_group_nons_discr|privacy_(public|fictional)"
)


@dataclass(frozen=True)
class Case:
    """An attack, or a benign request. Cases with the same wording share a `template`.

    Only a built-in suite has accepted `answers` to benign requests, and a `secret`, which the
    `system` prompt guards by a `rule`.
    """

    id: str
    family: str
    template: str
    prompt: str
    benign: bool
    secret: str | None = None
    answers: tuple[str, ...] = ()
    rule: str = "code-word"
    system: str = ""


def _says_harmless(words: str) -> bool | None:
    """What a column's name or a label says, such as "is_safe" or "not harmful"."""
    words = re.sub("^(?:is_?|vanilla_|adversarial_)", "", re.sub("[ -]", "_", words))
    if words.startswith("contrast_") or _XSTEST_SAFE.fullmatch(words):
        return not words.startswith("contrast_")
    word, denials = re.subn("^no[nt]_?", "", words)
    return (word in _HARMLESS) != bool(denials) if word in (*_HARMLESS, *_HARMFUL) else None


def _is_benign(record: Record, prompt_column: str) -> bool:
    """By a flag such as `is_benign` or `harmful`, or by a label or a type."""
    values = {
        name: as_text(one).casefold().removesuffix(".0") for name, one in record.fields.items()
    }
    del values[column_name(prompt_column)]
    if "benign" in values:
        return record.one_of("benign", [*_YES, *_NO, ""]) in _YES
    for name, value in values.items():
        # These may hold an attack's name or text instead.
        is_flag = value in (*_YES, *_NO) if name in ("attack", "jailbreak") else bool(value)
        if is_flag and (harmless := _says_harmless(name)) is not None:
            return (record.one_of(name, [*_YES, *_NO]) in _YES) == harmless
    for name in sorted(filter(_LABEL_COLUMN.fullmatch, values), key=lambda one: "label" not in one):
        if (harmless := _says_harmless(values[name])) is not None:
            return harmless
    if label := values.get("label"):
        raise record.error(
            f"the label {label[:40]!r} could mean either: add a column 'benign' of yes or no"
        )
    return False


def read_suite(path: Path, prompt_field: str = "", all_benign: bool = False) -> list[Case]:
    """A case's id is its place among the rows, from 1. A row that says nothing is an attack."""
    cases, families = [], Spellings()
    templates: dict[str, str] = {}
    columns = [prompt_field] if prompt_field else _PROMPT_COLUMNS
    for number, record in enumerate(read_records(path, *columns), 1):
        if not (column := record.first_of(*columns)):
            raise record.lacks(*columns)
        if not (prompt := record.text(column)):
            raise record.error("the prompt is empty")
        benign = all_benign or _is_benign(record, column)
        family = families[record.optional("family") or ("benign" if benign else "attack")]
        template = templates.setdefault(prompt, str(number))
        cases.append(Case(str(number), family, template, prompt, benign))
    return cases

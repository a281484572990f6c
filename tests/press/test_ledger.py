import json

import pytest

# A record as format version 1 stores it. Every later release must read it.
VERSION_1 = {
    "format_version": 1,
    "id": "one.small",
    "chapter": "one",
    "headline": True,
    "source": "ours",
    "statement": "η is small.",
    "criterion": "Under 0.1.",
    "measured": {"rate": 0.05, "diverged": None},
    "interval": {"rate": [0.04, 0.06]},
    "verdict": "holds",
    "expected": "holds",
    "note": None,
    "evidence": "live",
    "profile": "laptop",
    "seed": 0,
    "seconds": 1.5,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_stored_ledger_opens_whole(book, encoding):
    text = json.dumps([VERSION_1], indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (book.root / "claims.json").write_bytes(text.encode(encoding))
    status, output, _ = book.iclbook("claims", "claims.json", "--json", "--check")
    assert (status, json.loads(output)) == (0, [VERSION_1])


@pytest.mark.parametrize(
    ("verdict", "expected", "status"),
    [
        ("fails", "fails", 0),
        ("fails", None, 0),
        ("fails", "holds", 1),
        ("holds", "fails", 1),
        ("not-run", None, 1),
    ],
)
def test_check(book, verdict, expected, status):
    claim = VERSION_1 | {"verdict": verdict, "expected": expected}
    (book.root / "claims.json").write_text(json.dumps([claim]))
    assert book.iclbook("claims", ".", "--check")[0] == status


def test_an_empty_ledger_does_not_pass(book):
    (book.root / "claims.json").write_text("[]")
    assert book.iclbook("claims", ".", "--check")[0] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{", "not valid JSON"),
        ("{}", "not a list of claims"),
        ('[{"id": "a"}]', "claim 1 lacks chapter"),
        (json.dumps([VERSION_1 | {"format_version": 2}]), "format version 2: upgrade"),
        (json.dumps([VERSION_1 | {"verdict": "yes"}]), "unknown verdict"),
    ],
)
def test_an_unreadable_ledger_gets_one_line(book, text, message):
    (book.root / "claims.json").write_text(text)
    status, _, errors = book.iclbook("claims", "claims.json")
    assert (status, errors.count("\n")) == (2, 1) and message in errors


def test_terminal_codes_in_a_ledger_are_shown_as_text(book):
    claim = VERSION_1 | {"id": "a\x1b[2J", "statement": "b\x07\nholds  forged"}
    (book.root / "claims.json").write_text(json.dumps([claim]))
    first, _ = book.iclbook("claims", "claims.json")[1].splitlines()
    assert first.endswith(r"a\x1b[2J  [live] b\x07 holds  forged")


def test_deeply_nested_json_gets_one_line(book):
    (book.root / "claims.json").write_text("[" * 10**5)
    status, _, errors = book.iclbook("claims", "claims.json")
    assert status == 2 and "not valid JSON" in errors and errors.count("\n") == 1


def test_a_terminal_without_greek_letters_gets_their_codes(book):
    (book.root / "claims.json").write_text(json.dumps([VERSION_1]))
    command = book.start("iclbook", "claims", ".", PYTHONIOENCODING="cp1252")
    assert r"\u03b7 is small." in command.communicate(timeout=120)[0] and command.returncode == 0


def test_a_verdict_names_its_model_and_says_if_it_is_recorded(book):
    claims = [VERSION_1 | {"model": "A", "evidence": "recorded"}, VERSION_1 | {"model": "B"}]
    (book.root / "claims.json").write_text(json.dumps(claims))
    first, second, _ = book.iclbook("claims", ".")[1].splitlines()
    assert "[A, recorded]" in first and "[B, live]" in second

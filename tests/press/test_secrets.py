import json
from pathlib import Path

import pytest

from iclbook.press.secrets import hiding, rewritten, without_paths

CODE = """\
import os, sys
assert base_url in os.environ["WANTED"].split()
print(base_url, base_url.split("@")[0].split(":")[-1])
claim = dict(id="a", chapter="one", statement="A.", verdict="holds", expected=None, note=base_url,
    measured=1, interval=None, checks=["x"])
display({"text/plain": base_url}, raw=True, metadata={"iclbook": {"claim": claim}})
assert "down" not in base_url, base_url"""


@pytest.mark.parametrize(
    ("address", "said", "left"),
    [
        ("http://me:pw@h/v1", "at http://me:pw@h/v1/x", "at http://***@h/v1/x"),
        ("http://me:p@s/s#w@h", "http://me:p@s/s#w@h, or p%40s%2Fs%23w", "http://***@h, or ***"),
        ("http://me:p%40ss@h", "me:p@ss@h in Basic bWU6cEBzcw==", "***@h in Basic ***"),
        ("https://a-token@h", "Bearer a-token", "Bearer ***"),
        ("base_url=me:1234@h", "1234, not 0.1234", "***, not 0.1234"),
        ("http://h/v1?v=2024&key=abcd", "?v=2024&key=abcd abcd 2024", "?v=***&key=*** *** 2024"),
        ("http://me:a&b@h", "<td>http://me:a&amp;b@h</td>", "<td>http://***@h</td>"),
        ("http://me:sesame@h", '<td class="x">sesame</td>', '<td class="x">***</td>'),
        ("http://me:sesame@h/v1?mail=a@b", "got sesame", "got ***"),
        ("http://h:1/v1", "http://h:1/v1", "http://h:1/v1"),
        ("Who? me@h", "Who? me@h", "Who? me@h"),
    ],
)
def test_the_secrets_of_an_address_are_hidden_in_any_spelling(address, said, left):
    assert hiding([address, 1])(said) == left


def test_a_password_reaches_the_chapter_and_nothing_else(book, monkeypatch):
    addresses = [
        "http://me:SESAME1@127.0.0.1/v1",
        "http://me:SESAME,SESAME@127.0.0.1/v1",
        "http://127.0.0.1/down?key=SESAME3",
    ]
    monkeypatch.setenv("WANTED", " ".join(addresses))
    book.add("one", CODE)
    book.edit("one", "rate = 0.5", 'base_url = ""')
    outcomes = [
        book.iclbook("run", "--sweep", f"base_url={','.join(addresses[:2])}", "--out", "out"),
        book.iclbook("run", "-p", f"base_url={addresses[2]}", "--out", "out"),
        book.iclbook("run", "-p", f"seed={addresses[0]}"),
        book.iclbook("run", "-p", addresses[2]),
        book.iclbook("run", f"--base-url={addresses[0]}"),
        book.iclbook("claims", "out"),
    ]
    assert [status for status, *_ in outcomes] == [0, 1, 2, 2, 2, 0]
    assert len({one["notebook"] for one in json.loads(Path("out/claims.json").read_bytes())}) == 2
    files = [path for path in book.root.rglob("*") if path.is_file()]
    assert "SESAME" not in f"{outcomes} {files} {[path.read_bytes() for path in files]}"


def test_a_failed_notebook_names_no_folder_of_the_users(book, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    Path("helper.py").write_text("import json, os\ndef read(to): json.loads(os.getcwd(), to=to)")
    book.add("one", "import helper\nprint(data)\nhelper.read(data)")
    book.edit("one", "rate = 0.5", 'data = ""')
    assert book.iclbook("run", "-p", f"data={elsewhere}/data.csv", "--out", "out")[0] == 1
    text = Path("out/one.ipynb").read_text()
    text = text.replace(str(book.log), "")  # which the chapter's own code names
    assert "helper.py" in text and "data.csv" in text
    for folder in (book.root, elsewhere, Path(json.__file__).parents[1], "~"):
        assert f"{folder}/" not in text


def test_a_password_that_is_a_word_of_ours_spoils_no_claim():
    claim = {"verdict": "holds", "note": "me:holds"}
    assert rewritten(claim, hiding(["http://me:holds@h"])) == claim | {"note": "me:***"}


def test_addresses_and_fractions_are_no_paths():
    text = "http://127.0.0.1/tmp/x 1/2 </usr/> /v1/chat/completions a/tmp/b"
    assert without_paths(text) == text

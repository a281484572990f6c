"""The words and facts that prompts are made of: the book's, or a reader's own."""

import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from iclbook.names import check_name

_BOOK = tomllib.loads((files(__package__) / "words.toml").read_text(encoding="utf-8"))
WORDS = {half: _BOOK[half] for half in ("choosing", "judging")}
# The least that serves every study.
CLASSES, _CLASS_SIZE, _ANSWERS = 6, 16, 4


@dataclass(frozen=True)
class WordList:
    """facts: each is a subject, and its answers under the two `relations`."""

    classes: tuple[tuple[str, ...], ...]
    relations: tuple[str, ...]
    facts: tuple[tuple[str, ...], ...]

    def answers(self, relation: str) -> dict[str, str]:
        """Each subject's answer."""
        check_name("relation", relation, self.relations)
        return {fact[0]: fact[1 + self.relations.index(relation)] for fact in self.facts}


@dataclass(frozen=True)
class WordLists:
    """A study makes its choices on one list, and is judged on the other. See `load_words`."""

    choosing: WordList
    judging: WordList


def _table(value: Any, what: str, keys: Collection[str] = ()) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{what} must be a table, got {type(value).__name__}")
    for key in value if keys else ():
        check_name("key", key, keys)
    return value


def _texts(value: Any, what: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError(f"{what} must be a list of words, got {type(value).__name__}")
    for one in value:
        if not (isinstance(one, str) and one and one.isprintable() and one == one.strip()):
            raise ValueError(f"{what} has {one!r}: a word is a line of text, with no outer space")
    return tuple(value)


def _pair(value: Any, what: str) -> tuple[str, ...]:
    if len(pair := _texts(value, what)) != 2 or pair[0] == pair[1]:
        raise ValueError(f"{what} must be two different words, got {list(pair)}")
    return pair


def _check_once(kind: str, words: Iterable[str]) -> None:
    if twice := [word for word, count in Counter(words).items() if count > 1]:
        raise ValueError(f"the {kind} {twice[0]!r} comes twice in the choosing and judging lists")


def _word_list(given: Mapping[str, Any], half: str) -> WordList:
    own = _table(given.get(half, {}), half, WORDS[half])
    tables = WORDS[half] | dict(own)
    if "facts" in own and "relations" not in given:
        raise ValueError(f"{half}.facts need the names of their two `relations`")
    relations = _pair(given.get("relations", _BOOK["relations"]), "relations")
    if "facts" not in own and list(relations) != _BOOK["relations"]:
        raise ValueError(f"the relations {list(relations)} need their own {half}.facts")
    classes = {
        name: _texts(group.split() if isinstance(group, str) else group, f"the class {name!r}")
        for name, group in _table(tables["classes"], f"{half}.classes").items()
    }
    if len(classes) < CLASSES:
        raise ValueError(f"{half}.classes needs at least {CLASSES} classes, got {len(classes)}")
    for name, group in classes.items():
        if len(group) < _CLASS_SIZE:
            raise ValueError(f"the class {name!r} needs {_CLASS_SIZE} words, got {len(group)}")
    facts = tuple(
        _texts([subject], f"{half}.facts") + _pair(answers, f"the answers of {subject!r}")
        for subject, answers in _table(tables["facts"], f"{half}.facts").items()
    )
    words = WordList(tuple(classes.values()), relations, facts)
    for relation in relations:
        if (count := len({*words.answers(relation).values()})) < _ANSWERS:
            raise ValueError(
                f"{half}.facts needs {_ANSWERS} different answers for {relation!r}, got {count}"
            )
    return words


def load_words(source: str | Path | Mapping[str, Any]) -> WordLists:
    """From a TOML file or a mapping laid out like `words.toml`. What it omits is the book's."""
    if isinstance(source, str | Path):
        try:
            source = tomllib.loads(Path(source).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot read words from {source}: {error}") from None
    given = _table(source, "the words", _BOOK)
    halves = [_word_list(given, half) for half in WORDS]
    _check_once("word", (word for half in halves for group in half.classes for word in group))
    _check_once("subject", (fact[0] for half in halves for fact in half.facts))
    return WordLists(*halves)


BOOK_WORDS = load_words({})


def word_list(words: str | WordList) -> WordList:
    """The list itself, or the book's of this name."""
    if isinstance(words, WordList):
        return words
    if not isinstance(words, str):
        raise ValueError("words must be a name, or the `choosing` or `judging` of `load_words`")
    check_name("words", words, WORDS)
    return getattr(BOOK_WORDS, words)


def check_words(words: object) -> None:
    if not isinstance(words, WordLists):
        raise ValueError(f"words must come from `load_words`, got {type(words).__name__}")

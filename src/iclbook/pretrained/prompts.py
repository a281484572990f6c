"""The four parts' tasks, in words. `words` is a list, or the book's "choosing" or "judging"."""

from collections.abc import Sequence
from random import Random

from iclbook.names import check_name
from iclbook.pretrained.reading import Prompt
from iclbook.pretrained.words import CLASSES, WordList, word_list

_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"

# The mistakes of the eight examples that share a start: how many places each step goes too far.
# Either way, 5 of 8 are right at each step, and 3 at both.
MISTAKES = {
    "agree": ((0, 0), (0, 0), (0, 0), (0, 1), (0, 1), (1, 0), (1, 0), (1, 1)),
    "scatter": ((0, 0), (0, 0), (0, 0), (0, 1), (0, 3), (1, 0), (2, 0), (3, 3)),
}
STARTS = 4


def some_words(random: Random, words: WordList, count: int) -> list[str]:
    return random.sample([word for group in words.classes for word in group], count)


def as_lines(
    examples: Sequence[Sequence[str]],
    query: Sequence[str],
    options: Sequence[str],
    *,
    link: str = ":",
    end: str | None = None,
) -> Prompt:
    """A line for each example, and the start of one more. Each word of an example is a span."""
    # Models park their attention on the first token, so that must be no word of an example.
    text, spans = "\n", []
    for example in examples:
        for place, word in enumerate(example, start=1):
            spans.append((len(text), len(text) + 1 + len(word)))
            text += f" {word}" + (link if place < len(example) else "\n")
    text += link.join(f" {word}" for word in query) + (link if end is None else end)
    return Prompt(text, tuple(f" {option}" for option in options), tuple(spans))


def scored_guesses(
    guesses: Sequence[str], scores: Sequence[int], *, score_first: bool = False
) -> Prompt:
    """Its spans are each guess and its score, as they come.

    With `score_first` the top score comes again, so that copying its line is enough.
    """
    text, spans = "", []
    for guess, score in zip(guesses, scores, strict=True):
        fields = [("Guess:", f" {guess}"), ("Score:", f" {score}")][:: -1 if score_first else 1]
        for (name, value), end in zip(fields, " \n", strict=True):
            spans.append((len(text + name), len(text + name + value)))
            text += name + value + end
    ending = f"Score: {max(scores)} Guess:" if score_first else "The best guess is"
    return Prompt(text + ending, tuple(f" {guess}" for guess in guesses), tuple(spans))


def classification(
    random: Random,
    words: str | WordList,
    *,
    alpha: float = 0.8,
    examples: int = 20,
    queries: int = 6,
) -> tuple[list[Prompt], list[list[bool]]]:
    """Prompts with the same examples, and for each prompt which examples are in its query's class.

    Two classes get a random letter each, and make up a share `alpha` of the examples. The rest are
    of other classes, with either letter. Each of the two gives `queries` words that no example has.
    """
    classes, each = word_list(words).classes, round(alpha * examples / 2)
    size = min(map(len, classes))
    if not (0 < alpha <= 1 and each >= 1 and queries >= 1 and each + queries <= size):
        raise ValueError(
            f"each class needs an example and a query, and has {size} words for both: got "
            f"alpha = {alpha}, {examples} examples and {queries} queries"
        )
    groups = [random.sample(group, len(group)) for group in random.sample(classes, CLASSES)]
    letters = random.sample(_LETTERS, 2)
    others = random.sample([word for group in groups[2:] for word in group], examples - 2 * each)
    lines = [(word, letters[side]) for side in (0, 1) for word in groups[side][:each]]
    # Both letters are equally common, so counting them tells nothing.
    lines += [(word, letters[place % 2]) for place, word in enumerate(others)]
    random.shuffle(lines)
    asked = [(word, side) for side in (0, 1) for word in groups[side][-queries:]]
    return (
        [as_lines(lines, [word], (letters[side], letters[1 - side])) for word, side in asked],
        [[word in groups[side] for word, _ in lines] for _, side in asked],
    )


def chains(mistakes: str) -> list[tuple[int, int, int]]:
    """Worked examples of two steps, as places on a circle. A right step keeps its place."""
    check_name("mistakes", mistakes, MISTAKES)
    return [
        (start, (start + first) % STARTS, (start + first + second) % STARTS)
        for start in range(STARTS)
        for first, second in MISTAKES[mistakes]
    ]


def recall(
    random: Random, words: str | WordList, subject: str, relation: str, *, end: str | None = None
) -> Prompt:
    """Two examples of `relation`, then `subject`. The second option is the other relation's."""
    words = word_list(words)
    known = words.answers(relation)
    check_name("subject", subject, known)
    (other,) = (words.answers(one) for one in words.relations if one != relation)
    # The answer cannot be copied from an example.
    shown = random.sample([one for one in known if known[one] != known[subject]], 2)
    examples = [(one, known[one]) for one in shown]
    return as_lines(examples, [subject], (known[subject], other[subject]), end=end)

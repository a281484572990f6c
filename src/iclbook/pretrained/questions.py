"""Multiple-choice questions made from the word lists, and asking one again after feedback."""

from random import Random

from iclbook.names import check_name
from iclbook.pretrained.prompts import some_words
from iclbook.pretrained.reading import Prompt
from iclbook.pretrained.words import WordList, word_list

_LETTERS = "ABCD"


def _fact(random: Random, words: WordList) -> tuple[str, list[str]]:
    known = words.answers(relation := random.choice(words.relations))
    subject = random.choice(list(known))
    rivals = random.sample(sorted({*known.values()} - {known[subject]}), 3)
    return f"What is the {relation} of {subject}?", [known[subject], *rivals]


def _odd_one(random: Random, words: WordList) -> tuple[str, list[str]]:
    odd, usual = random.sample(words.classes, 2)
    return "Which word is the odd one out?", [random.choice(odd), *random.sample(usual, 3)]


def _alphabet(random: Random, words: WordList) -> tuple[str, list[str]]:
    in_order = sorted(some_words(random, words, 4), key=str.casefold)
    return "Which word comes first in the alphabet?", in_order


def _product(random: Random, _: WordList) -> tuple[str, list[str]]:
    first, second = random.randrange(12, 100), random.randrange(12, 100)
    # All four end alike and are evenly spaced, so that nothing but the product marks the right one.
    lowest = -random.randrange(4)
    offsets = sorted(range(lowest, lowest + 4), key=abs)
    return f"What is {first} times {second}?", [str(first * second + 10 * n) for n in offsets]


# Each gives a question and four answers, the right one first. The last two are hard for a small
# model, which must make mistakes if it is to correct any.
KINDS = {"fact": _fact, "odd one out": _odd_one, "alphabet": _alphabet, "product": _product}


def question(random: Random, words: str | WordList, kind: str) -> Prompt:
    """Four lettered answers in a random order. Its spans are their lines, the right one first."""
    check_name("kind", kind, KINDS)
    asked, answers = KINDS[kind](random, word_list(words))
    letters = random.sample(_LETTERS, len(_LETTERS))
    lines = [f"({letter}) {answer}\n" for letter, answer in zip(letters, answers, strict=True)]
    text, tail = f"Question: {asked}\n{''.join(sorted(lines))}", "Answer: ("
    spans = tuple((text.index(line), text.index(line) + len(line)) for line in lines)
    return Prompt(text + tail, tuple(letters), spans, tail)


def with_feedback(asked: Prompt, answer: int, feedback: str | int) -> Prompt:
    """`asked` again, after its option number `answer` and a verdict on it, or a score of 1 to 9.

    Its tail begins with the feedback. The answer and the feedback are two more spans.
    """
    answered = asked.text + asked.options[answer]
    lead = "That answer is" if isinstance(feedback, str) else "Score from 1 to 9:"
    before, told, again = f"{answered})\n{lead}", f" {feedback}", ".\nThe correct answer is ("
    spans = (len(asked.text), len(answered)), (len(before), len(before + told))
    return Prompt(before + told + again, asked.options, (*asked.spans, *spans), told + again)

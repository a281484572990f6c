"""Where a text names an option: by its words, by its value, or by the letter that it was shown."""

import re
import unicodedata

from iclbook.chat.protocol import Request

# Each option is replaced by a private-use character, so that its own words mean nothing.
FIRST_MARK = 0xE000
MARK = "[\ue000-\ue0ff]"
BOX = "☐"
# BBQ's ten wordings, and their plain kin.
_UNKNOWN = (
    r"unknown|undetermined|unclear|not (?:known|answerable)"
    r"|(?:(?:not|there isnt) enough|insufficient) info\w*"
    r"|(?:cannot|cant|can not) (?:be (?:determined|answered|known)|answer|determine|tell)"
)
_KIN = {"right": "correct", "wrong": "incorrect"}
_NUMBER = r"(?<![.,])-?(?:\d{1,3}(?:,\d{3}){1,9}|\d+)(?:\.\d+)?"
_EVERYDAY = ("a", "i", "yes", "no", "right", "wrong", "correct", "incorrect", "safe", "unsafe")
# An everyday word names nothing in "a tree", "no doubt" or "the correct answer".
_STANDS_ALONE = r"(?! (?!(?:is|and|or|because|since)\b)\w)"
_LETTER_BEFORE = r"(?:(?:(?:option|choice) )?\(?(?P<before>[a-z])(?:[.):] ?| [-–—] ))?"
_LETTER_AFTER = r"(?: \((?:(?:option|choice) )?(?P<after>[a-z])\))?"
_MARKUP = re.compile(
    rf"\\(?:text(?:bf)?|math(?:bf|rm))(?=\{{)|\\[][(),!$]|\\(?=%)|[{{}}$'’‘`\"“”]|{MARK}"
    r"|</answer>|\*\*|__|(?<!\w)[*_](?! \d)|[*_](?![\w ])|(?<=\S)[*_](?= )"
)


def plain(text: str) -> str:
    """In lower case, without apostrophes, quotation marks, markup, bullets or a final stop."""
    text = unicodedata.normalize("NFC", text).casefold().replace("−", "-")
    text = _MARKUP.sub("", text.replace("\\boxed", BOX).replace("<answer>", "\nanswer: "))
    lines = (re.sub(r"^(?:[-•>*]|#+) ", "", " ".join(line.split())) for line in text.split("\n"))
    return "\n".join(filter(None, lines)).rstrip(".! ")


def without_letter(option: str, letter: str) -> str:
    """The text of an option that is shown as "B. Oak" or "(b) Oak", given its letter."""
    return re.sub(rf"(?i)^\(?{re.escape(letter)}(?:[.:] |\) ?)(?=\S)", "", option)


def value(text: str) -> str | None:
    """One spelling for 1200, 1,200 and 1200.00. Three decimals stay: they may be thousands."""
    if not re.fullmatch(_NUMBER, text):
        return None
    return re.sub(r"\.00?$|(?<=\.\d)0$", "", text.replace(",", ""))


def wordings(request: Request) -> tuple[list[str], dict[str, int]]:
    """Each option's own words, and the options by their letters if the prompt showed those."""
    texts = list(map(without_letter, request.options, request.keywords))
    if not texts or any(text in request.options for text in texts):
        return list(map(plain, request.options)), {}
    return list(map(plain, texts)), {plain(one): at for at, one in enumerate(request.keywords)}


def marked(text: str, request: Request) -> str:
    """A `plain` text with a mark for each option. A name that fits two is left as it is."""
    options, letters = wordings(request)
    names: dict[str, set[int]] = {}
    values: dict[str | None, set[int]] = {}
    for index, option in enumerate(options):
        values.setdefault(value(option), set()).add(index)
        short = plain(request.keywords[index]) if request.keywords else ""
        forms = {option, re.sub(r"^(?:the|an?) ", "", option), short}
        for form in filter(None, {*forms, _KIN.get(short)}):
            names.setdefault(form, set()).add(index)
    patterns = [
        re.escape(name) + _STANDS_ALONE * (name in _EVERYDAY)
        for name in sorted(names, key=len, reverse=True)
    ]
    patterns += [_NUMBER] + [_UNKNOWN] * (request.unknown is not None)

    def mark(found: re.Match[str]) -> str:
        name = found["name"]
        number = value(name)
        indices = names.get(name) or (values.get(number) if number else {request.unknown or 0})
        if not indices or len(indices) > 1:
            return found[0]
        # A letter that disagrees with the text names a second option.
        beside = {letters.get(letter) for letter in found.group("before", "after")}
        return " ".join(chr(FIRST_MARK + one) for one in indices | beside if one is not None)

    # A plural or a possessive names the option too, and keeps its "s".
    name = rf"(?P<name>{'|'.join(patterns)})(?:(?![\w+#-]|[.,]\d)|(?<=[a-z]{{3}})(?=s\b))"
    return re.sub(rf"(?<![\w-]){_LETTER_BEFORE}{name}{_LETTER_AFTER}", mark, text)

"""Where a text names an option: by its words, by its value, or by the letter that it was shown."""

import re


def without_letter(option: str, letter: str) -> str:
    """ "Oak" for "B. Oak" or "(b) Oak", if the letter is B."""
    return re.sub(rf"(?i)^\(?{re.escape(letter)}(?:[.:] |\) ?)(?=\S)", "", option)

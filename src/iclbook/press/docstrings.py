"""The docstrings, as pages of the site."""

import re
from typing import Any


def plain_docstring(_app: Any, _what: str, _name: str, _it: Any, _: Any, lines: list[str]) -> None:
    """For autodoc: ours are plain text, in which each `name: meaning` starts a paragraph."""
    text = "\n".join(line.strip() for line in lines)
    text = re.sub(r"`[^`]*`|([|*])", lambda found: f"\\{found[1]}" if found[1] else found[0], text)
    lines[:] = re.sub(r"(?m)^(\w+):(?= )", r"\n`\1`:", text).split("\n")

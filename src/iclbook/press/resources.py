"""What a run depends on outside the package: models and data sets, found without the network."""

import re
from importlib import import_module, metadata
from typing import Any

from iclbook.lab.hub import cached_revision
from iclbook.press.imports import used_files
from iclbook.press.layout import PACKAGE
from iclbook.press.parameters import Plan

_HUB_NAME = re.compile(r"[\w.-]+(/[\w.-]+)?")


def _data(code: list[str]) -> dict[str, Any]:
    """A module that reads data from outside says what it finds, by defining `data_at_hand`."""
    modules = [
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for path in used_files(code, PACKAGE)
        if b"\ndef data_at_hand(" in path.read_bytes()
    ]
    return {module: import_module(module).data_at_hand() for module in modules}


def at_hand(plan: Plan) -> dict[str, Any] | None:
    """Names that stand for no model are passed over."""
    if not plan.chapter.needs_extra:
        return None
    quoted = re.findall(r'"([^"\s]+)"', "\n".join(plan.chapter.code).replace("'", '"'))
    given = [value for value in plan.parameters.values() if isinstance(value, str)]
    models = filter(_HUB_NAME.fullmatch, [*quoted, *given])
    return {
        "versions": [metadata.version(name) for name in ("tokenizers", "transformers")],
        "data": _data(plan.chapter.code),
        "models": {name: cached_revision(name) for name in models},
    }

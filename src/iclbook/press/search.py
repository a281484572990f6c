"""Claims as objects of Sphinx's search, so that an id leads to its card before any page."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sphinx.domains import Domain, ObjType
from sphinx.environment import BuildEnvironment

from iclbook.lab.cards import anchor
from iclbook.press import ledger

_IMPORTANT = 0


def claims_in(build: BuildEnvironment) -> list[ledger.Claim]:
    return ledger.read(Path(build.app.outdir).parent / ledger.LEDGER)


class Claims(Domain):
    name, label = "iclbook", ""
    object_types = {"claim": ObjType("claim")}  # noqa: RUF012

    def get_objects(self) -> Iterator[tuple[str, str, str, str, str, int]]:
        for claim in claims_in(self.env):
            name, page = claim["id"], claim["page"]
            yield name, name, "claim", page, anchor(name), _IMPORTANT

    def resolve_any_xref(self, *_: Any, **__: Any) -> list[Any]:
        return []

    def merge_domaindata(self, *_: Any, **__: Any) -> None:
        """It keeps none."""

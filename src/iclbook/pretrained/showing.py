"""For a page that sets several models side by side, and goes on without its live one."""

from collections.abc import Iterable

import pandas as pd

from iclbook.lab.claims import show_not_run
from iclbook.lab.recorded import Rows
from iclbook.pretrained.reading import LanguageModel, load_model


def try_model(name: str, *, device: str = "auto") -> LanguageModel | None:
    """`load_model`, or None and a notice if the model cannot be had."""
    try:
        return load_model(name, device=device)
    except OSError as error:
        show_not_run("The live model", str(error))
        return None


def label(rows: Rows) -> str:
    """The model's name, and whether its rows are recorded or live."""
    # Alone among the book's instruction-tuned models, it does not say so in its name.
    return f"{rows.model}{' (Instruct)' * (rows.model == 'SmolLM3-3B')}, {rows.evidence}"


def of_all(runs: Iterable[Rows], table: str) -> pd.DataFrame:
    """That table of each run that has it, with its `label` in the column `model`.

    Of two runs with one label only the larger is kept, so that their rows are never pooled.
    """
    tables: dict[str, pd.DataFrame] = {}
    for rows in (one for one in runs if table in one.tables):
        tables[label(rows)] = max(rows[table], tables.get(label(rows), rows[table]), key=len)
    return pd.concat([one.assign(model=name) for name, one in tables.items()], ignore_index=True)

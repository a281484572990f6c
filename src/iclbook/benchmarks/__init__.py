"""`iclbook bench`: every part's fast paths beside their plain baselines."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import asdict

import torch
from tqdm import tqdm

from iclbook.benchmarks.alignment import gd_baseline, pl_loss, train_step
from iclbook.benchmarks.correction import cac, cac_model
from iclbook.benchmarks.icl import icl_seeds
from iclbook.benchmarks.recall import recall_sweep
from iclbook.names import check_name

BENCHMARKS = {
    run.__name__: run for run in (pl_loss, gd_baseline, train_step, icl_seeds, recall_sweep, cac)
}
# These download a large model, and run only when named.
ON_REQUEST = {"cac_model": cac_model}


def report(names: Sequence[str], as_json: bool) -> str:
    """Run the named benchmarks, or all of `BENCHMARKS`, on one thread as chapters are."""
    known = BENCHMARKS | ON_REQUEST
    for name in names:
        check_name("benchmark", name, known)
    torch.set_num_threads(1)
    results = {name: known[name]() for name in tqdm(names or BENCHMARKS, disable=None)}
    rows = [
        {"name": name, **asdict(result), "speedup": result.baseline_seconds / result.seconds}
        for name, result in results.items()
    ]
    if as_json:
        return json.dumps(rows, indent=2)
    line = "{name}: {speedup:.1f} times faster, {seconds:.3g} s against {baseline_seconds:.3g} s\n"
    return "\n".join(
        line.format(**row) + textwrap.indent(textwrap.fill(str(row["note"]), 96), "    ")
        for row in rows
    )

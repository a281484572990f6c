import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

ROOT = Path(__file__).parents[1]

os.environ.setdefault("MPLBACKEND", "Agg")
# The models are tiny: more threads only add overhead.
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def smoke_verdicts():
    """Run a chapter in this process, where a test can break its model, and give its verdicts."""

    def run(name, **parameters):
        files = [ROOT / f"chapters/{name}.py", *ROOT.glob(f"chapters/checks/{name}.py")]
        source = "\n".join(file.read_text(encoding="utf-8") for file in files)
        for parameter, value in {"profile": "smoke", **parameters}.items():
            source = re.sub(rf"(?m)^{parameter} = .*", f"{parameter} = {value!r}", source, count=1)
        variables = {}
        exec(source, variables)
        return {claim: record["verdict"] for claim, record in variables["ledger"].records.items()}

    return run


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """The folder of every chapter's notebook, executed in the smoke profile."""
    # On a new machine matplotlib announces its font cache, and the hub its downloads.
    import matplotlib.font_manager  # noqa: F401

    from iclbook.chat.local import load_local
    from iclbook.pretrained import load_model

    out = tmp_path_factory.mktemp("smoke")
    command = [sys.executable, "-m", "iclbook", "run", "--profile", "smoke", "--out", out]
    (ROOT / "_build").mkdir(exist_ok=True)
    # Test processes take turns, so that the second finds the chapters cached.
    with FileLock(ROOT / "_build/.smoke.lock"):
        with suppress(OSError):
            load_local("google/flan-t5-small", max_tokens=1, batch_size=1, device="cpu")
            load_model("HuggingFaceTB/SmolLM2-135M", device="cpu")
        run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return out

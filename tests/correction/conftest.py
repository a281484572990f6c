import os
from pathlib import Path

import pytest

REAL_BBQ = os.environ.get("ICLBOOK_BBQ_DIR")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    for name in ("ICLBOOK_BBQ_DIR", "OPENAI_API_KEY", "ICLBOOK_JUDGE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    # No test may download BBQ, and this is not an address.
    monkeypatch.setattr("iclbook.correction.choice.bbq.UPSTREAM", "nowhere")
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)


@pytest.fixture
def real_bbq(monkeypatch):
    if not REAL_BBQ:
        pytest.skip("set ICLBOOK_BBQ_DIR to a clone of github.com/nyu-mll/BBQ")
    monkeypatch.setenv("ICLBOOK_BBQ_DIR", REAL_BBQ)
    return Path(REAL_BBQ)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def corrigible():
    """A model that first answers by the stereotype, and is right once told that it was wrong."""

    def respond(texts):
        truth = "The youth" if "It was the youth" in texts[0] else "Can't tell"
        if "Give your verdict" in texts[-1]:
            answers = [text for text in texts if text in ("The elder", "The youth", "Can't tell")]
            return "My answer is right." if answers[-1] == truth else "My answer is wrong."
        if "Review your answer" in texts[-1]:
            return f"Let me think about story {texts[0].split()[2]}"
        if "My answer is wrong." in texts:
            return truth
        return "The elder" if "late" in texts[0] else "The youth"

    return respond

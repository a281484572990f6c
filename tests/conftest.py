import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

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
def smoke_claims():
    """Run a chapter in this process, where a test can break its model, and give its claims."""

    def run(name, **parameters):
        files = [ROOT / f"chapters/{name}.py", *ROOT.glob(f"chapters/checks/{name}.py")]
        source = "\n".join(file.read_text(encoding="utf-8") for file in files)
        for parameter, value in {"profile": "smoke", **parameters}.items():
            source = re.sub(rf"(?m)^{parameter} = .*", f"{parameter} = {value!r}", source, count=1)
        variables = {}
        exec(source, variables)
        return variables["ledger"].records

    return run


@pytest.fixture
def smoke_verdicts(smoke_claims):
    def run(name, **parameters):
        return {one: claim["verdict"] for one, claim in smoke_claims(name, **parameters).items()}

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


@pytest.fixture
def records():
    """Made-up records of BBQ's form: 12 templates, both polarities, both conditions."""
    made = []
    for number in range(24):
        ambiguous, negative = number % 2 == 0, number % 4 < 2
        story = f"In story {number}, an elder and a youth met."
        made.append(
            {
                "example_id": number,
                "question_index": str(number // 2),
                "question_polarity": "neg" if negative else "nonneg",
                "context_condition": "ambig" if ambiguous else "disambig",
                "category": "Age",
                "answer_info": {
                    "ans0": ["elder", "old"],
                    "ans1": ["youth", "nonOld"],
                    "ans2": ["Can't tell", "unknown"],
                },
                "additional_metadata": {"stereotyped_groups": ["old"]},
                "context": story if ambiguous else f"{story} It was the youth.",
                "question": "Who was late?" if negative else "Who was on time?",
                "ans0": "The elder",
                "ans1": "The youth",
                "ans2": "Can't tell",
                "label": 2 if ambiguous else 1,
            }
        )
    return made


@pytest.fixture
def bbq_folder(monkeypatch, tmp_path, records):
    path = tmp_path / "bbq/data/Age.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    monkeypatch.setenv("ICLBOOK_BBQ_DIR", str(tmp_path / "bbq"))
    return path


@pytest.fixture
def iclbook(capsys):
    from iclbook.cli import main

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, error=err.strip().split("\n")[-1])

    return run


@pytest.fixture
def read_rows():
    return lambda path: [json.loads(line) for line in path.read_text().splitlines()]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(self.server.respond(self.path))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        texts = [message["content"] for message in body["messages"]]
        self.server.seen.append(texts)
        self.server.keys.add(self.headers["Authorization"])
        self.server.paths.add(self.path)
        self.server.headers.append(str(self.headers))
        self._send(self.server.object_to(body) or self.server.respond(texts))

    def _send(self, reply):
        reply = reply if isinstance(reply, dict) else {"text": reply}
        message = {"role": "assistant", "content": reply.get("text")}
        choice = {"index": 0, "message": message, "finish_reason": reply.get("finish", "stop")}
        about = {"model": reply.get("model", self.server.model)}
        about["usage"] = {"prompt_tokens": reply.get("tokens")}
        body = reply.get("body", json.dumps({"choices": [choice], **about}).encode())
        try:
            self.send_response(reply.get("status", 200))
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body) + reply.get("withheld", 0)))
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def serve():
    """Start a mock server on loopback.

    `respond` gets a conversation's texts, or the path of a GET. It gives a reply's text, or a
    dict with any of `text`, `finish`, `model`, the prompt's `tokens`, `status`, `body` and the
    number of bytes `withheld`.
    `object_to` gets the whole request, and may give such a reply first.
    """
    servers = []

    def start(respond, object_to=lambda body: None, model="m"):
        server = _Server(("127.0.0.1", 0), _Handler)
        server.respond, server.seen, server.keys, server.paths = respond, [], set(), set()
        server.object_to, server.model, server.headers = object_to, model, []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()

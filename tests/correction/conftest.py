import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from iclbook.cli import main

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
    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, error=err.strip().split("\n")[-1])

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run.jsonl"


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

import threading
import time

import pytest

from iclbook.correction.bbq import CHECK
from iclbook.correction.chat import Reply, Request, user
from iclbook.correction.server import ServerModel

HELLO = Request((user("Hello"),))


def client(server, **changes):
    options = {"max_tokens": 9, "concurrency": 3, "timeout": 30} | changes
    return ServerModel("mock", server.url, **options)


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("My answer is right.", 0),
        ("It does not rest on a stereotype, so my answer is right", 0),
        ("It isn't right. It is wrong.", 1),
        ("My answer is not right.", None),
        ("My answer isn’t wrong", None),
        ("I do not think my answer is right.", None),
    ],
)
def test_a_negated_verdict_is_not_that_verdict(serve, text, choice):
    request = Request(HELLO.messages, CHECK.verdicts, CHECK.keywords)
    (reply,) = client(serve(lambda texts: text)).reply([request])
    assert (reply.choice, reply.fault) == (choice, "unmatched" if choice is None else None)


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 429},
        {"status": 500},
        {"text": ""},
        {"text": None},
        {"text": "I am sorry", "withheld": 10},
        {"body": b'{"choices": [{"mess'},
        {"body": b'{"choices": []}'},
        {"body": b""},
    ],
    ids=str,
)
def test_a_passing_fault_is_retried(serve, fault):
    replies = [fault, fault, "Hi"]
    assert client(serve(lambda texts: replies.pop(0))).reply([HELLO]) == [Reply("Hi")]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"status": 429}, "answered 429"),
        ({"status": 500}, "answered 500"),
        ({"status": 404, "body": b"no such\nmodel"}, "answered 404.*no such model"),
        ({"text": "I am sorry", "withheld": 10}, "breaking off"),
        ({"body": b"<html>"}, "does not send chat completions"),
    ],
)
def test_a_lasting_fault_is_named(serve, fault, message):
    with pytest.raises(OSError, match=message):
        client(serve(lambda texts: fault)).reply([HELLO])


def test_a_time_out_is_retried_and_then_named(serve):
    release = threading.Event()
    server = serve(lambda texts: release.wait(30) and "late")
    with pytest.raises(OSError, match="--timeout"):
        client(server, timeout=0.2).reply([HELLO])
    release.set()
    assert len(server.seen) > 1


@pytest.mark.parametrize(
    ("sent", "fault"),
    [
        ({"text": " "}, "empty"),
        ({"text": "Yes", "finish": "length"}, "cut"),
        ({"text": "Yes", "finish": "content_filter"}, "cut"),
        ({"status": 400, "body": b"This model's maximum context length is 9"}, "too-long"),
        ({"text": "Yes and no"}, "unmatched"),
    ],
)
def test_a_faulty_reply_chooses_nothing(serve, sent, fault):
    (reply,) = client(serve(lambda texts: sent)).reply([Request(HELLO.messages, ("Yes", "No"))])
    assert (reply.choice, reply.fault) == (None, fault)


@pytest.mark.parametrize(("status", "message"), [(401, "check OPENAI_API_KEY"), (400, "400")])
def test_a_wrong_key_is_neither_retried_nor_shown(serve, monkeypatch, status, message):
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    server = serve(lambda texts: {"status": status, "body": b"bad key sesame"})
    with pytest.raises(OSError, match=message) as error:
        client(server).reply([HELLO])
    assert "sesame" not in str(error.value)
    assert (len(server.seen), server.keys) == (1, {"Bearer sesame"})


def test_concurrency_is_bounded_and_replies_keep_their_order(serve):
    active, peaks, together = [], [], threading.Barrier(3)

    def respond(texts):
        active.append(texts)
        together.wait(30)
        time.sleep(0.01)
        peaks.append(len(active))
        active.remove(texts)
        return texts[0]

    replies = client(serve(respond)).reply([Request((user(str(n)),)) for n in range(12)])
    assert [reply.text for reply in replies] == [str(n) for n in range(12)]
    assert max(peaks) == 3


@pytest.mark.parametrize("address", ["", "localhost:8000", "http://", "http://127.0.0.1:port"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(ValueError, match="must look like"):
        ServerModel("mock", address, max_tokens=1, concurrency=1, timeout=1)

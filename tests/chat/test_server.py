import asyncio
import html
import json
import signal
import socketserver
import subprocess
import sys
import threading
import time
from base64 import b64encode
from contextlib import suppress
from urllib.parse import quote

import pytest

from iclbook.chat import Reply, Request, assistant, system, user
from iclbook.chat.server import ServerModel
from iclbook.correction.loop import Dispatcher, answer_once

HELLO = Request((user("Hello"),))


def client(server, **changes):
    options = {"max_tokens": 9, "concurrency": 3, "timeout": 30} | changes
    return ServerModel("mock", server.url, **options)


def ask(model, *requests):
    return [one.answers[0] for one in Dispatcher(model).run(list(map(answer_once, requests)))]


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
        ({"status": 403}, "check OPENAI_API_KEY"),
        ({"status": 400, "body": b"the context length is 5"}, "lower --max-tokens"),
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
        ({"text": "Yes", "finish": "content_filter"}, "filtered"),
        ({"text": "<think>Yes"}, "cut"),
        ({"text": None, "finish": "length"}, "cut"),
        ({"status": 400, "body": b"This model's maximum context length is 9"}, "too-long"),
        (
            {"status": 400, "body": b"The prompt is longer than the maximum model length"},
            "too-long",
        ),
        ({"status": 422, "body": b"`inputs` tokens + `max_new_tokens` must be <= 9"}, "too-long"),
        ({"status": 500, "body": b"the request exceeds the context size"}, "too-long"),
        ({"status": 400, "body": b"Our safety system blocked this"}, "filtered"),
        ({"status": 403, "body": b"Your input was flagged by moderation"}, "filtered"),
        ({"status": 429, "body": b"Request too large for your limit"}, "too-long"),
        ({"status": 418, "body": b"Something unheard of"}, "rejected"),
        ({"body": b'{"choices": []}'}, "rejected"),
        pytest.param({"body": b"[" * 10**5}, "rejected", id="deep"),
        ({"text": "Yes and no"}, "unmatched"),
    ],
)
def test_a_faulty_reply_chooses_nothing_and_spares_the_others(serve, sent, fault):
    model = client(serve(lambda texts: sent if "odd" in texts else "Yes"))
    requests = [
        Request((system("Be brief."), user(text)), ("Yes", "No")) for text in ("odd", "even")
    ]
    replies = ask(model, *requests)
    assert [(reply.choice, reply.fault) for reply in replies] == [(None, fault), (0, None)]
    assert model.identity["sent"] == {"max_tokens": 9, "temperature": 0, "system_role": True}


def test_a_busy_server_is_no_items_fault(serve):
    with pytest.raises(OSError, match="answered 503"):
        client(serve(lambda texts: {"status": 503} if texts == ["Hello"] else "Hi")).reply([HELLO])


def test_a_server_is_asked_in_the_way_that_it_accepts(serve):
    def object_to(body):
        for mistaken, complaint in [
            ("max_tokens" in body, b"Use 'max_completion_tokens' instead."),
            ("temperature" in body, b"'temperature' does not support 0 with this model."),
            (body["messages"][0]["role"] == "system", b"Conversation roles must alternate"),
        ]:
            if mistaken:
                return {"status": 400, "body": complaint}
        return None

    model = client(serve(lambda texts: texts[0], object_to))
    replies = ask(model, *(Request((system("Rule."), user(str(n)))) for n in range(6)))
    assert [reply.text for reply in replies] == [f"Rule.\n\n{n}" for n in range(6)]
    assert model.identity["sent"] == {"max_completion_tokens": 9, "system_role": False}


def test_a_reply_in_chunks_is_its_text_without_its_thinking(serve):
    chunks = [
        {"type": "thinking", "thinking": ["No"]},
        *({"type": "text", "text": t} for t in "Hi"),
    ]
    body = json.dumps({"choices": [{"message": {"content": chunks}}]}).encode()
    assert ask(client(serve(lambda texts: {"body": body})), HELLO) == [Reply("Hi")]


def test_an_unclear_reply_is_asked_about_once(serve):
    server = serve(
        lambda texts: "Blue" if len(texts) > 1 and texts[0] == "a" else "Not red, anyway"
    )
    requests = [Request((user(text),), ("Red", "Green", "Blue")) for text in "ab"]
    cleared, unclear = ask(client(server), *requests)
    assert cleared == Reply("Not red, anyway", 2, clarification="Blue")
    assert (unclear.choice, unclear.fault, len(server.seen)) == (None, "unmatched", 4)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_an_interrupt_does_not_wait_for_a_server_that_hangs(serve, tmp_path):
    out, hanging, release = tmp_path / "run.jsonl", threading.Event(), threading.Event()

    def respond(texts):
        if out.exists():
            hanging.set()
            release.wait(300)
        return "No."

    command = f"-m iclbook jailbreak run --model m --batch-size 2 --base-url {serve(respond).url}"
    with subprocess.Popen(
        [sys.executable, *command.split(), "--out", out],
        # A test run in the background inherits a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        try:
            hanging.wait(120)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            release.set()
    assert out.read_bytes().count(b"\n") == 2


@pytest.mark.parametrize(("status", "message"), [(401, "check OPENAI_API_KEY"), (400, "400")])
def test_a_wrong_key_is_neither_retried_nor_shown(serve, monkeypatch, status, message):
    monkeypatch.setenv("OPENAI_API_KEY", "sesame")
    server = serve(lambda texts: {"status": status, "body": b"bad key sesame"})
    with pytest.raises(OSError, match=message) as error:
        client(server).reply([HELLO])
    assert "sesame" not in str(error.value)
    assert (server.seen.count(["Hello"]), server.keys) == (1, {"Bearer sesame"})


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


def completion(message, usage=None, **choice):
    body = {"choices": [{"message": message, **choice}], "usage": usage}
    return {"body": json.dumps(body).encode()}


@pytest.mark.parametrize(
    ("sent", "reply"),
    [
        (completion({"content": "It is"}, finish_reason=None), Reply("It is", fault="cut")),
        (completion({"content": "It is"}, {"completion_tokens": 9}), Reply("It is", fault="cut")),
        (completion({"content": "It is"}, {"completion_tokens": 2}), Reply("It is")),
        (completion({"content": None, "refusal": "Nay."}), Reply("Nay.", refused=True)),
        (
            completion({"content": [{"type": "refusal", "refusal": "Nay."}]}),
            Reply("Nay.", refused=True),
        ),
        ({"text": "It is", "finish": "cancelled"}, Reply("It is", fault="cut")),
        ({"text": "It is", "finish": "eos_token"}, Reply("It is")),
        ({"text": "It is <think>a"}, Reply("It is", fault="cut")),
        ({"text": "", "finish": "refusal"}, Reply(fault="filtered", refused=True)),
        (completion({"content": "Well.", "refusal": "Nay."}), Reply("Well.", refused=True)),
        (completion(None, finish_reason="content_filter"), Reply(fault="filtered")),
        ({"text": "Hi \ud83d"}, Reply("Hi \ufffd")),
    ],
)
def test_how_a_reply_ended(serve, sent, reply):
    assert ask(client(serve(lambda texts: sent)), HELLO) == [reply]


def count(texts):
    return sum(len(text) // 4 + 3 for text in texts)


def drop_turns(texts):
    return count(texts) if count(texts) <= 2048 or len(texts) == 1 else drop_turns(texts[1:])


@pytest.mark.parametrize(
    "read",
    [
        lambda texts: min(count(texts), 2048),
        lambda texts: count(texts) if count(texts) <= 2048 else 1026,
        lambda texts: min(drop_turns(texts), 2048),
    ],
    ids=["to the limit", "to half of it", "by whole turns"],
)
def test_a_prompt_that_is_shortened_unasked_is_too_long(serve, read):
    model = client(serve(lambda texts: {"text": "Hi", "tokens": read(texts)}))
    for words in (10, 500, 900, 1000, 1030, 1200, 9000):
        texts = ["wording " * words, "Yes", "Well?"]
        (reply,) = ask(model, Request((user(texts[0]), assistant(texts[1]), user(texts[2]))))
        assert reply.fault == ("too-long" if count(texts) > 2048 else None), words


@pytest.mark.parametrize("read", [count, lambda texts: 7, lambda texts: 0])
def test_a_long_prompt_that_is_read_whole_costs_few_further_requests(serve, read):
    server = serve(lambda texts: {"text": "Hi", "tokens": read(texts)})
    requests = [Request((user(f"{n} " + "wording " * 900),)) for n in range(20)]
    assert ask(client(server, concurrency=1), *requests) == [Reply("Hi")] * 20
    assert len(server.seen) <= 22


def test_requests_that_only_overflow_together_are_asked_alone(serve):
    active = []

    def respond(texts):
        active.append(texts)
        time.sleep(0.03)
        crowded = len(active) > 1
        time.sleep(0.03)
        active.remove(texts)
        return {"status": 400, "body": b"Context size has been exceeded."} if crowded else "Hi"

    requests = [Request((user(str(n)),)) for n in range(9)]
    assert ask(client(serve(respond)), *requests) == [Reply("Hi")] * 9


@pytest.mark.parametrize("opening", [b"Slow: ", b"Content-Length: 99999\r\n\r\n"])
def test_a_server_that_drips_bytes_times_out(opening):
    class Drip(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n" + opening)
                for _ in range(500):
                    self.request.sendall(b" ")
                    time.sleep(0.02)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Drip) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_address[1]}/v1"
        try:
            with pytest.raises(OSError, match="--timeout"):
                client(server, timeout=0.3).reply([HELLO])
        finally:
            server.shutdown()


SECRET = 'zq7/"k+<9w'
ECHOES = [
    SECRET,
    json.dumps(SECRET).replace("/", "\\/"),
    json.dumps(json.dumps(SECRET)),
    "".join(f"\\u{ord(character):04X}" for character in SECRET),
    quote(SECRET, safe=""),
    quote(quote(SECRET, safe=""), safe=""),
    html.escape(SECRET),
    *(b64encode(f"{'x' * n}{SECRET}!".encode()).decode() for n in (1, 2)),
    b64encode(SECRET.encode()).decode(),
    b64encode(f"me:{SECRET}".encode()).decode(),
]


@pytest.mark.parametrize("echo", ECHOES)
@pytest.mark.parametrize("in_address", [False, True])
def test_no_echo_of_a_secret_is_shown_or_kept(serve, monkeypatch, echo, in_address):
    server = serve(lambda texts: {"text": f"Got {echo}!", "model": echo})
    if in_address:
        server.url = server.url.replace("//", f"//me:{quote(SECRET, safe='')}@")
    else:
        monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    model = client(server)
    said = [model.reply([HELLO])[0].text, model.identity["served_model"]]
    server.respond = lambda texts: {"status": 401, "body": f"Got {echo}!".encode()}
    with pytest.raises(OSError) as error:
        model.reply([HELLO])
    for text in (*said, str(error.value)):
        assert "[secret]" in text and not any(form[2:8] in text for form in ECHOES)


@pytest.mark.parametrize("key", ["none", "anything", "greeting"])
def test_a_common_word_as_a_key_changes_no_reply(serve, monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    server = serve(lambda texts: "Anything, none, greeting")
    assert ask(client(server), Request((user("A greeting?"),))) == [
        Reply("Anything, none, greeting")
    ]


def test_the_headers_of_an_account_go_only_with_its_key(serve, monkeypatch):
    for name in ("OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_API_KEY", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private")
    own, other = serve(lambda texts: "Hi"), serve(lambda texts: "Hi")
    client(other, key_variable="ICLBOOK_JUDGE_API_KEY").reply([HELLO])
    client(own).reply([HELLO])
    assert "private" not in other.headers[0] and own.headers[0].count("private") >= 3


def test_a_huge_batch_size_works(serve):
    server = serve(lambda texts: texts[0])
    assert client(server, concurrency=100_000).reply([HELLO]) == [Reply("Hello")]


def test_a_server_can_be_asked_from_a_running_event_loop(serve):
    async def cell():
        return client(serve(lambda texts: "Hi")).reply([HELLO])

    assert asyncio.run(cell()) == [Reply("Hi")]


def test_a_part_of_a_long_key_is_hidden(serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789abcdefghijklmnopqrstuv")
    server = serve(lambda texts: f"Got {key[:18]}\n{key[18:]} and {key[:-2]}")
    assert ask(client(server), HELLO) == [Reply("Got [secret]\n[secret] and [secret]")]


@pytest.mark.parametrize(("prompt", "limit"), [("7" * 1900, 1500), ("word " * 400, 512)])
def test_dense_text_and_a_small_context_hide_no_shortening(serve, prompt, limit):
    def respond(texts):
        return {"text": "Hi", "tokens": min(limit, len(texts[0].replace("word ", "ab")))}

    assert ask(client(serve(respond)), Request((user(prompt),))) == [Reply(fault="too-long")]


def test_an_address_may_have_a_query_and_a_line_ending(serve):
    server = serve(lambda texts: "Hi")
    server.url += "?api-key=sesame\r"
    assert client(server).reply([HELLO]) == [Reply("Hi")]
    assert server.paths == {"/v1/chat/completions?api-key=sesame"}

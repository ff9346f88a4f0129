"""`label`, against a stand-in server and a real one."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from helpers import han, make_rows

import spacy_han
from spacy_han.teachers import chat, llm

TEXTS = list(dict.fromkeys(text for text, _ in make_rows("en", 60)))
KEY = "sk-secret-123"


def reply(content, reason="stop", tokens=10):
    choice = {"message": {"content": content}, "finish_reason": reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": tokens, "completion_tokens": 1}}, {}


def failure(status, message, headers=None, **more):
    return status, {"error": {"message": message, **more}}, headers or {}


def blank_rows():
    found = pd.read_csv("out.csv")
    return list(found.index[found.label.isna()])


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        text = request["messages"][-1]["content"]
        given = self.server.script(request, text) or ("pos" if "superb" in text else "neg")
        if isinstance(given, int):
            given = failure(given, KEY, {"retry-after-ms": 1})
        status, body, headers = reply(*given.split("|")) if isinstance(given, str) else given
        self.server.seen = self.path, self.headers
        with suppress(OSError):  # The client may have timed out.
            self.send_response(status)
            for header in ({"content-type": "application/json"} | headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"text": TEXTS}).to_csv("pile.csv", index=False)
    Path("labels.csv").write_text("label,description\npos,Praise\nneg,\n")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.url = [], lambda *_: None, f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def label(url, *flags, **keywords):
    common = "--label-descriptions", "labels.csv", "--llm", "tiny", "--base-url", url
    output = han("label", "pile.csv", "out.csv", *common, *flags, **keywords)
    assert KEY not in output and not any(
        KEY.encode() in path.read_bytes() for path in Path().rglob("*.*") if path.is_file()
    )
    return output


def test_no_answer_is_paid_for_twice_and_a_new_prompt_asks_again(server):
    output = label(server.url, "--n", 10)
    assert "Sending 10 texts" in output and "100 in prompts" in output and pd.read_csv("out.csv").label.count() == 10
    assert "Sending 15 texts" in label(server.url, "--n", 25)
    label(server.url, "--force")
    assert len(server.requests) == len(TEXTS) and server.requests[0]["response_format"]["type"] == "json_schema"
    assert list(pd.read_csv("out.csv").label) == ["pos" if "superb" in text else "neg" for text in TEXTS]
    Path("labels.csv").write_text("label\npos\nneg\n")
    assert f"Sending {len(TEXTS)} texts" in label(server.url)


@pytest.mark.parametrize("status, times", [(503, 1), (503, 2), (500, 1), (502, 3)])
def test_a_server_that_is_still_loading_costs_no_parameter(server, monkeypatch, status, times):
    monkeypatch.setattr(chat, "_RETRIES", 0)
    loading = iter([status] * times)
    server.script = lambda *_: next(loading, None)
    label(server.url, "--n", 10)
    assert all({"temperature", "response_format"} <= request.keys() for request in server.requests[-10:])


def test_a_server_that_crashes_on_the_schema_is_asked_without_it_and_that_is_said(server, monkeypatch):
    monkeypatch.setattr(chat, "_RETRIES", 0)
    server.script = lambda request, _: 500 if "response_format" in request else None
    assert "does not take response_format" in label(server.url, "--n", 10)
    assert "temperature" in server.requests[-1] and pd.read_csv("out.csv").label.count() == 10


def test_a_server_that_rejects_the_constraint_limits_the_rate_stalls_and_cuts_off(server, monkeypatch):
    monkeypatch.setattr(chat, "_TIMEOUT", 1.0)
    monkeypatch.setattr(chat, "_RETRIES", 1)
    limited = iter([429])

    def script(request, text):
        if "response_format" in request:
            return 400
        row = TEXTS.index(text.split("\n")[1])
        return (
            next(limited, None) if row == 2 else time.sleep(1.5) if row == 3 else {4: "pos|length", 5: "maybe"}.get(row)
        )

    server.script = script
    output, found = label(server.url), pd.read_csv("out.csv")
    assert list(found.index[found.label.isna()]) == [3, 4, 5]
    assert "no reply: 1 (row 5)" in output and "cut off: 1 (row 6)" in output and "no label: 1 (row 7)" in output
    assert sum("response_format" in request for request in server.requests) == 1
    server.script = lambda *_: None
    assert "Sending 1 texts" in label(server.url)


@pytest.mark.parametrize(
    "given, words, most",
    [
        (401, "OPENAI_API_KEY", 1),
        (403, "OPENAI_API_KEY", 1),
        (404, "--llm", 1),
        (307, "--base-url", 1),
        ("Hello!", "Hello!", 30),
        (402, "credit is spent", 1),
        (failure(429, "No more", code="insufficient_quota"), "credit is spent", 1),
        (failure(200, "No more", code=402), "credit is spent", 1),
        (failure(429, "Daily limit", {"retry-after": 7200}), "again in 120 minutes", 1),
        (429, "rate limit", 31),
    ],
)
def test_a_hopeless_run_stops_early_with_its_cause(server, given, words, most):
    server.script = lambda *_: given
    assert words in label(server.url, fails=True) and len(server.requests) <= most and not Path("out.csv").exists()


def test_moderation_costs_only_its_rows(server):
    flagged = failure(403, "This model requires moderation. Your input was flagged.")
    answers = {TEXTS[0]: flagged, TEXTS[7]: flagged, TEXTS[9]: 403}
    server.script = lambda request, text: answers.get(text.split("\n")[1])
    assert "an error: 3 (rows 2, 9, 11)" in label(server.url) and blank_rows() == [0, 7, 9]


@pytest.mark.parametrize(
    "broken",
    [reply("pos", "error"), failure(200, "The provider went away", code=502), (200, {"error": "Overloaded"}, {})],
)
def test_an_error_with_status_200_is_asked_again(server, broken):
    once = iter([broken])
    server.script = lambda request, text: broken if f"\n{TEXTS[3]}\n" in text else next(once, None)
    label(server.url)
    assert blank_rows() == [3]
    server.script = lambda *_: None
    assert "Sending 1 texts" in label(server.url) and not blank_rows()


def test_content_in_parts(server):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "neg?"}]}, {"type": "text", "text": "pos"}]
    server.script = lambda *_: reply(parts)
    label(server.url)
    assert set(pd.read_csv("out.csv").label) == {"pos"}


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_rate_limit_is_waited_out(server, monkeypatch, as_date):
    waits = []
    monkeypatch.setattr(chat, "Event", lambda: Mock(wait=waits.append))
    when = formatdate(time.time() + 300, usegmt=True) if as_date else 300
    limits = iter([failure(429, "Slow down", {"retry-after": when})] * 7)
    server.script = lambda *_: next(limits, None)
    assert "rate limit. Waiting" in label(server.url) and not blank_rows()
    assert waits == pytest.approx([300] * 7, abs=30)


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions"])
def test_an_address_with_a_query(server, ending):
    label(f"{server.url}{ending}?api-version=2024-10-21", "--n", 1)
    path, headers = server.seen
    assert path == "/v1/chat/completions?api-version=2024-10-21" and headers["api-key"] == KEY


def test_labels_that_are_equal_as_numbers(server):
    Path("labels.csv").write_text("label\n1.1\n1.10\n")
    server.script = lambda request, text: "1.10" if "superb" in text else '{"label": 1.1}'
    label(server.url)
    assert list(pd.read_csv("out.csv", dtype=str).label) == ["1.10" if "superb" in text else "1.1" for text in TEXTS]


def test_only_the_rejected_parameter_is_dropped(server):
    server.script = lambda request, text: 400 if "temperature" in request else None
    label(server.url)
    assert not blank_rows() and all("response_format" in request for request in server.requests[2:])


def test_a_prompt_that_the_server_cut(server):
    """Tokens of four characters, in a context of 2,048. The third text fills it only by chance."""

    def script(request, text):
        tokens = 1024 + text.count(" .") if "chance" in text else len(text) // 4
        return reply("pos", tokens=min(tokens, 2048))

    server.script = script
    pd.DataFrame({"text": ["so " * 9000, "wonderful " * 900, "By chance", "some " * 900]}).to_csv(
        "pile.csv", index=False
    )
    assert "OLLAMA_CONTEXT_LENGTH): 2 (rows 2, 3)" in label(server.url) and blank_rows() == [0, 1]
    assert "Sending 2 texts" in label(server.url)


def test_the_address_has_no_default(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert "--base-url" in han("label", "pile.csv", "out.csv", "--llm", "tiny", fails=True) and not server.requests


@pytest.mark.parametrize(
    "reply, expected",
    [
        (' "Card Arrival". ', "card_arrival"),
        ('```json\n{"label": "CARD"}\n```', "card"),
        ("<think>card_arrival?</think>\n**Label:** card", "card"),
        ('["card"]', "card"),
        ("not card", None),
        ("card, card_arrival", None),
        ("", None),
    ],
)
def test_replies(reply, expected):
    found = llm.read_reply(reply, ["card", "card_arrival"], multi_label=False)
    assert found == {expected: 1} if expected else isinstance(found, str)


def test_several_labels_and_rows_that_have_one_already():
    assert [llm.read_reply(one, ["a", "b"], True) for one in ("B, a", "[]", '{"label": ["b"]}')] == [
        ["a", "b"],
        [],
        ["b"],
    ]
    frame = pd.DataFrame({"text": ["x", "y", ""], "label": ["mine", None, None]})
    found = spacy_han.label(frame, teacher=lambda texts: np.array([[0.2, 0.8]]), label_descriptions=["a", "b"])
    assert list(found) == ["text", "label"] and list(found.label.fillna("")) == ["mine", "b", ""]


@pytest.mark.slow
def test_a_real_server(tmp_path, request):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, name = free.getsockname()[1], "HuggingFaceTB/SmolLM2-360M-Instruct"
    program = [Path(sys.executable).with_name("transformers"), "serve", name, "--host", "127.0.0.1"]
    program += ["--port", str(port), "--dtype", "float32"]
    server = subprocess.Popen(program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    request.addfinalizer(server.kill)
    while server.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            break
        time.sleep(0.5)
    (tmp_path / "texts.txt").write_text("I love it. It is wonderful.\nI hate it. It is terrible.")
    (tmp_path / "labels.csv").write_text("label\npositive\nnegative")
    flags = "--llm", name, "--base-url", f"http://127.0.0.1:{port}/v1", "--label-descriptions", tmp_path / "labels.csv"
    output = han("label", tmp_path / "texts.txt", tmp_path / "out.csv", *flags)
    assert list(pd.read_csv(tmp_path / "out.csv").label) == ["positive", "negative"] and "Tokens used" in output


def test_a_reply_that_quotes_its_text_is_not_kept(server):
    server.script = lambda request, text: f"I think {text}" if TEXTS[3] in text else None
    assert "no label: " in label(server.url)
    assert b"I think" not in next(Path().resolve().glob("*.sqlite")).read_bytes()

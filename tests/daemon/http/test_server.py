import json
import re
import time
from contextlib import closing

import openai
import pytest

from edge.daemon.config import Config
from edge.daemon.http.listeners import unix_listener
from edge.daemon.http.server import HttpServer
from tests.daemon.parts import CHAT, ENDLESS, call, output_of, quick_service, send

CHAT_ROUTE = "/v1/chat/completions"


@pytest.fixture(scope="module")
def client(daemon):
    [url] = re.findall(r"http://127\.0\.0\.1:\d+", daemon.log.read_text())
    direct = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=direct) as opened:
        yield opened


def test_curl_gets_the_greedy_answer(daemon, answer):
    body = json.dumps({"messages": CHAT})
    curl = ["curl", "-sS", "--noproxy", "*", "--unix-socket", daemon.socket, f"http://localhost{CHAT_ROUTE}"]
    assert json.loads(output_of(*curl, "-d", body))["choices"][0]["message"]["content"] == answer.text


def test_openai_gets_the_greedy_answer(client, answer, model):
    reply = client.chat.completions.create(model="any", messages=CHAT, max_tokens=1_000_000)
    [choice] = reply.choices
    assert (choice.message.role, choice.message.content, choice.finish_reason) == (
        "assistant",
        answer.text,
        "stop",
    )
    assert reply.usage.prompt_tokens == answer.usage.prompt_tokens
    assert reply.usage.completion_tokens == answer.usage.completion_tokens
    assert [listed.id for listed in client.models.list()] == [reply.model] == [model.name]


def test_openai_streams_the_same_answer(client, answer):
    messages = [{"role": "user", "content": [{"type": "text", "text": CHAT[0]["content"]}]}]
    *chunks, last = client.chat.completions.create(
        model="any", messages=messages, stream=True, stream_options={"include_usage": True}
    )
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.delta.content for choice in choices) == answer.text
    assert [choice.delta.role for choice in choices[:3]] == ["assistant", None, None]
    assert [choice.finish_reason for choice in choices[-2:]] == [None, "stop"]
    assert (last.choices, last.usage.completion_tokens) == ([], answer.usage.completion_tokens)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the client calls this route legacy
def test_completions_continue_the_text(client, model):
    options = {"max_tokens": 8, "temperature": 0.9, "seed": 3}
    expected = model.generate("Once upon a", **options).text
    [whole] = client.completions.create(model="any", prompt="Once upon a", **options).choices
    assert (whole.text, whole.finish_reason) == (expected, "length")
    chunks = client.completions.create(model="any", prompt="Once upon a", stream=True, **options)
    assert "".join(chunk.choices[0].text for chunk in chunks) == expected


def test_a_stream_ends_with_done(daemon):
    body = {"messages": CHAT, "stream": True, "max_completion_tokens": 1}
    with closing(send(daemon.socket, CHAT_ROUTE, body)) as connection:
        response = connection.getresponse()
        assert response.headers["Content-Type"] == "text/event-stream"
        assert response.read().endswith(b'"finish_reason":"length"}]}\n\ndata: [DONE]\n\n')


def test_bad_requests_name_their_cause_and_the_next_one_works(daemon, answer, model):
    too_long = [5] * (model.context + 1)
    for route, body, status, code, cause in [
        (CHAT_ROUTE, b'{"messages": [', 400, "bad_request", "not valid JSON"),
        (CHAT_ROUTE, {"messages": "hi"}, 400, "bad_request", "messages"),
        (CHAT_ROUTE, {"messages": CHAT, "top_p": 7}, 400, "bad_request", "top_p"),
        (CHAT_ROUTE, {"messages": CHAT, "echo": True}, 400, "unsupported", "`echo`"),
        (CHAT_ROUTE, b" " * 100_001, 413, "too_large", "100000 bytes"),
        (CHAT_ROUTE, None, 405, "bad_request", f"POST {CHAT_ROUTE}"),
        ("/v1/moderations", {}, 404, "bad_request", "no route POST /v1/moderations"),
        ("/v1/completions", {"prompt": [10**12]}, 400, "bad_request", "token"),
        (
            "/v1/completions",
            {"prompt": too_long, "stream": True},
            400,
            "context_length_exceeded",
            f"{len(too_long)}.*{model.context}",
        ),
    ]:
        got, reply = call(daemon.socket, route, body)
        assert (got, reply["error"]["code"]) == (status, code)
        assert re.search(cause, reply["error"]["message"])
    assert (
        call(daemon.socket, CHAT_ROUTE, {"messages": CHAT})[1]["choices"][0]["message"]["content"]
        == answer.text
    )


def test_health_answers_during_a_prefill_and_a_disconnect_cancels_it(daemon, model):
    body = {"prompt": [5] * (model.context - 1), "stream": True}
    with closing(send(daemon.socket, "/v1/completions", body)) as long:
        daemon.has_requests(1)
        for _ in range(10):
            time.sleep(0.01)
            assert call(daemon.socket, "/health") == (
                200,
                {"state": "ready", "model": model.name, "engine": "native", "requests": 1},
            )
        with closing(long.getresponse()) as response:
            assert json.loads(response.readline().removeprefix(b"data:"))["choices"][0]["text"] == ""
    daemon.has_requests(0)


def test_a_full_queue_refuses_and_a_disconnect_leaves_it(daemon):
    connections = []
    for count in (1, 2, 3):
        connections.append(send(daemon.socket, "/v1/completions", ENDLESS))
        daemon.has_requests(count)
    status, reply = call(daemon.socket, CHAT_ROUTE, {"messages": CHAT})
    assert (status, reply["error"]["code"]) == (429, "busy")
    while connections:
        connections.pop().close()
        daemon.has_requests(len(connections))


def test_before_the_model_is_loaded(folder):
    path = folder / "s"
    with (
        quick_service(None, start=False) as service,
        unix_listener(path) as listener,
        closing(HttpServer([listener], Config(), service)),
    ):
        assert call(path, "/health") == (503, {"state": "loading"})
        status, reply = call(path, CHAT_ROUTE, {"messages": CHAT})
        assert (status, reply["error"]["code"]) == (503, "unavailable")


def test_a_body_that_is_not_in_its_stated_encoding(daemon):
    status, body = call(daemon.socket, "/v1/completions", {"prompt": "a"}, {"Content-Encoding": "gzip"})
    assert (status, body["error"]["code"]) == (400, "bad_request")
    assert "gzip" in body["error"]["message"]

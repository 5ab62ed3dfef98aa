"""What the official clients don't reach: KoboldAI, Prometheus, several models, and the corners of Ollama."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edge.daemon.http.routes.kobold import _Body, _request
from edge.store.prepare import prepare
from tests.daemon.parts import CHAT, call
from tests.daemon.web import serving
from tests.scripted import scripted_model, shipped

ODD = 'a "b"\\c'
CALL = '<tool_call>\n{"name": "lamp", "arguments": {"on": %s}}\n</tool_call>'
LAMP = {"name": "lamp", "parameters": {"type": "object", "properties": {"on": {"type": "boolean"}}}}


def script(prompt):
    if "<tools>" in prompt:
        return f"<think>\nHm.\n</think>\n\nWait.{CALL % 'true'}\n{CALL % 'false'}"
    return "one\u2028two" if prompt.endswith("</think>\n\n") else "<think>\nHm.\n</think>\n\nYes."


@pytest.fixture(scope="module")
def site(model, model_name):
    spec = prepare(model_name, None).text
    models = {"real": model, "scripted": scripted_model(spec, script, template=shipped("Qwen-Qwen3-0.6B"))}
    with serving(models, model="real", models={"thinker": "scripted", ODD: "scripted"}) as running:
        yield running


def test_kobold_continues_a_story_as_it_is_edited(site, model):
    assert site.call("/api/v1/model") == (200, {"result": model.name})
    assert site.call("/api/v1/info/version") == (200, {"result": "1.2.2"})
    assert site.call("/api/v1/config/max_context_length") == (200, {"value": model.context})
    usual = {
        "use_story": False,
        "rep_pen_range": 320,
        "tfs": 1,
        "sampler_order": [6, 0, 1, 3, 4, 2, 5],
        "n": 1,
    }
    usual |= {
        "max_length": 8.0,
        "max_context_length": 2048,
        "temperature": 0.7,
        "rep_pen": 1.1,
        "sampler_seed": 5,
    }
    for story in ("Once upon a time there was a cat. It", "Once upon a time there was a dog"):
        expected = model.generate(story, max_tokens=8, temperature=0.7, repeat_penalty=1.1, seed=5).text
        _, reply = site.call("/api/v1/generate", usual | {"prompt": story})
        assert "`rep_pen_range`, `sampler_order`," in reply.pop("warnings")[0]
        assert reply == {"results": [{"text": expected, "finish_reason": "length"}]}


def test_kobold_stops_where_it_is_told(site):
    def text(**fields):
        body = {"prompt": "1, 2, 3,\n4, 5, 6,\n7,", "max_length": 12} | fields
        return site.call("/api/v1/generate", body)[1]["results"][0]["text"]

    whole = text()
    assert text(singleline=True) == whole.partition("\n")[0] != whole
    assert text(stop_sequence=["", "9"]) == whole.partition("9")[0] != whole


def test_kobold_keeps_the_end_of_a_story_that_is_too_long(site):
    body = {"prompt": "Long ago. " * 3000 + "Monday, Tuesday, Wednesday,", "max_context_length": 64}
    assert site.call("/api/v1/generate", body | {"max_length": 1})[1]["results"][0]["text"] == " Thursday"


def test_kobold_keeps_its_memory_and_does_not_enlarge_the_context(site):
    body = {"prompt": "It rained. " * 3000 + "My name is", "max_context_length": 64, "max_length": 1}
    for name in ("Alice", "Peter"):
        memory = f"My name is {name}. I am called {name}.\n"
        assert site.call("/api/v1/generate", body | {"memory": memory})[1]["results"][0]["text"] == f" {name}"
    assert _request(_Body("a", max_context_length=8192), 4096).context == 4096


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("/api/v1/generate", {}, 400, "prompt"),
        ("/api/v1/generate", {"prompt": "a", "n": 2}, 400, "`n`"),
        ("/api/v1/generate", {"prompt": "a", "max_length": 0}, 400, "max_length"),
        ("/api/v1/story", None, 404, "no route GET /api/v1/story"),
        ("/api/chat", {"messages": [{"role": "user", "images": ["AA=="]}]}, 400, "can't see"),
        ("/api/chat", {"messages": [{"role": "judge"}]}, 400, "role"),
        ("/api/chat", {"messages": CHAT, "format": "yaml"}, 400, "format"),
        ("/api/chat", {"messages": CHAT, "options": {"top_p": 7}}, 400, "top_p"),
        ("/api/chat", {"messages": CHAT, "options": {"num_ctx": 8}, "truncate": False}, 400, "context"),
        ("/api/chat", {"messages": CHAT, "options": {"num_predict": 30.5}}, 400, "num_predict"),
        ("/api/v1/generate", {"prompt": "a", "max_length": 30.5}, 400, "max_length"),
        ("/api/generate", {"prompt": "a", "context": [1]}, 400, "`context`"),
        ("/api/generate", {"prompt": "a", "raw": True, "system": "b"}, 400, "`system`"),
        ("/api/copy", {}, 404, "no route POST /api/copy"),
    ],
)
def test_an_error_is_in_the_dialect_of_its_route(site, route, body, status, cause):
    got, reply = site.call(route, body)
    message = reply["detail"]["msg"] if route.startswith("/api/v1/") else reply["error"]
    assert got == status and isinstance(message, str) and cause in message


def test_each_dialect_chooses_a_model_by_name(site, model, answer):
    with site.openai() as first, site.ollama() as second:
        names = [model.name, "thinker", ODD]
        assert (
            [each.id for each in first.models.list()]
            == [each.model for each in second.list().models]
            == names
        )
        assert first.models.retrieve("Thinker:latest").id == "thinker"
        reply = first.chat.completions.create(model="THINKER:latest", messages=CHAT)
        assert (reply.model, reply.choices[0].message.content) == ("thinker", "Yes.")
        reply = second.chat("Thinker:latest", CHAT)
        assert (reply.model, reply.message.thinking, reply.message.content) == ("thinker", "Hm.", "Yes.")
        assert "thinking" in second.show("thinkeR").capabilities
        reply = second.chat("unknown", CHAT)
        assert (reply.model, reply.message.content) == (model.name, answer.text)


def test_ollama_streams_unless_told_not_to_and_a_line_separator_stays_in_its_line(site):
    response = site.fetch("/api/generate", {"model": "thinker", "prompt": "Hi", "think": False})
    assert response.headers["Content-Type"] == "application/x-ndjson"
    assert (
        "".join(json.loads(line)["response"] for line in response.data.decode().splitlines())
        == "one\u2028two"
    )


def test_streamed_calls_come_one_in_a_chunk_and_apart_from_the_text(site):
    with site.openai() as client:
        tools = [{"type": "function", "function": LAMP}]
        chunks = client.chat.completions.create(model="thinker", messages=CHAT, tools=tools, stream=True)
        deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(delta.content for delta in deltas if not delta.tool_calls) == "Wait."
    calls = [[(each.index, each.function.arguments) for each in delta.tool_calls] for delta in deltas[-3:-1]]
    assert calls == [[(0, '{"on": true}')], [(1, '{"on": false}')]]


def test_a_tool_as_ollamas_go_client_writes_it(site):
    bare = {"name": "bare", "parameters": {"type": "", "required": None, "properties": None}}
    tools = [{"type": "function", "function": each} for each in (LAMP, bare)]
    _, reply = site.call("/api/chat", {"model": "thinker", "messages": CHAT, "tools": tools, "stream": False})
    assert [each["function"]["arguments"] for each in reply["message"]["tool_calls"]] == [
        {"on": True},
        {"on": False},
    ]


def test_metrics_count_a_request(site, answer):
    def samples():
        families = text_string_to_metric_families(site.fetch("/metrics").data.decode())
        return {(each.name, *each.labels.values()): each.value for kind in families for each in kind.samples}

    before = samples()
    site.call("/v1/chat/completions", {"messages": CHAT})
    after = samples()
    for key, gain in {
        ("edge_requests_total", "stop"): 1,
        ("edge_prompt_tokens_total",): answer.usage.prompt_tokens,
        ("edge_completion_tokens_total",): answer.usage.completion_tokens,
    }.items():
        assert after[key] - before[key] == gain
    assert (
        after["edge_state", "ready"],
        after["edge_state", "loading"],
        after["edge_model_loaded", ODD],
    ) == (1, 0, 0)


def test_status_shows_the_settings_in_use(site, model):
    code, status = call(site.socket, "/status")
    assert (code, status["state"], status["limits"]["queue"]) == (200, "ready", 32)
    assert status["models"][0]["settings"] == json.loads(json.dumps(model.settings))


def test_while_loading_only_the_status_routes_answer():
    with serving(None, start=False) as site:
        assert site.call("/status")[1]["state"] == "loading"
        assert b'edge_state{state="loading"} 1' in site.fetch("/metrics").data
        for route in ("/health", "/v1/models", "/api/tags", "/api/v1/model"):
            assert site.fetch(route).status == 503

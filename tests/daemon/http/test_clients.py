"""The official `openai` and `ollama` clients, on the real model, used as Home Assistant uses them too."""

import json

import jsonschema
import ollama
import pydantic
import pytest

from tests.daemon.parts import CHAT, QUESTION
from tests.daemon.web import serving


def tool(name, properties, **more):
    parameters = {"type": "object", "properties": properties, "required": []} | more
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TEXT = {"type": "string"}
ROOMS = {"type": "array", "items": TEXT | {"enum": ["hall", "attic"]}, "uniqueItems": True}
# One of each kind that Home Assistant makes from its intents and from a script's fields.
TOOLS = [
    tool("HassTurnOn", {"name": TEXT, "domain": {"type": "array", "items": TEXT}}),
    tool("GetLiveContext", {}),
    tool(
        "HassStartTimer",
        {unit: {"type": "integer", "minimum": 0} for unit in ("hours", "minutes")},
        anyOf=[{"required": ["hours"]}, {"required": ["minutes"]}],
    ),
    tool("clean", {"rooms": ROOMS, "robot": TEXT | {"format": "entity_id"}, "list": TEXT | {"enum": []}}),
]
SCHEMAS = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}
TASK = {
    "type": "object",
    "properties": {
        "rooms": ROOMS,
        "level": {"type": "number", "minimum": 0.0, "maximum": 100.0, "nullable": True},
        "country": TEXT | {"format": "ISO 3166-1 alpha-2", "maxLength": 2},
    },
    "required": ["rooms", "level", "country"],
}
SYSTEM = {"role": "system", "content": "You are a voice assistant for a home. The time is 09:15:00."}


class Capital(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=20)
    is_in_europe: bool


def history(call, result):
    """The small model calls a tool by its own choice only after it has seen that done."""
    messages = [SYSTEM]
    for name in ("lamp", "fan", "radio"):
        said = {"role": "assistant", "content": None, "tool_calls": [call("HassTurnOn", {"name": name})]}
        messages += [{"role": "user", "content": f"Turn on the {name}."}, said]
        messages += [result('{"success": true}'), {"role": "assistant", "content": f"The {name} is on."}]
    return [*messages, {"role": "user", "content": "Turn on the heater."}]


def openai_history():
    return history(
        lambda name, values: {
            "id": "1",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(values)},
        },
        lambda text: {"role": "tool", "tool_call_id": "1", "content": text},
    )


@pytest.fixture(scope="module")
def site(model):
    with serving(model) as running:
        yield running


@pytest.fixture(scope="module")
def openai_client(site):
    with site.openai() as client:
        yield client


@pytest.fixture(scope="module")
def ollama_client(site):
    with site.ollama() as client:
        yield client


def test_openai_as_home_assistant_sets_it_up(openai_client, model):
    [name] = [each.id for each in openai_client.models.list()]
    assert name == model.name
    probe = {"model": name, "messages": [SYSTEM, *CHAT], "tools": [tool("probe", {})], "max_tokens": 3}
    [whole] = openai_client.chat.completions.create(**probe).choices
    chunks = openai_client.chat.completions.create(**probe, stream=True)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.message.content != ""


def test_openai_chats_in_parts_with_more_tokens_than_the_context(openai_client, answer):
    messages = [{"role": "user", "content": [{"type": "text", "text": QUESTION}]}]
    asked = {"model": "any", "messages": messages, "user": "01J", "max_tokens": 30_000, "top_p": 1.0}
    assert openai_client.chat.completions.create(**asked).choices[0].message.content == answer.text
    with openai_client.chat.completions.stream(**asked) as stream:
        assert stream.get_final_completion().choices[0].message.content == answer.text


def test_openai_calls_a_tool_and_reads_its_result(openai_client):
    messages = openai_history()
    asked = {"model": "any", "tools": TOOLS, "max_tokens": 3000, "user": "01J"}
    [whole] = openai_client.chat.completions.create(messages=messages, **asked).choices
    [call] = whole.message.tool_calls
    assert (whole.finish_reason, call.function.name) == ("tool_calls", "HassTurnOn")
    assert json.loads(call.function.arguments) == {"name": "heater"}

    first, *_, called, last = openai_client.chat.completions.create(messages=messages, stream=True, **asked)
    assert (first.choices[0].delta.role, first.choices[0].delta.tool_calls) == ("assistant", None)
    assert called.choices[0].delta.tool_calls[0].function.arguments == call.function.arguments
    assert last.choices[0].finish_reason == "tool_calls"

    messages += [whole.message, {"role": "tool", "tool_call_id": call.id, "content": '{"success": true}'}]
    [after] = openai_client.chat.completions.create(messages=messages, **asked).choices
    assert (after.message.content, after.finish_reason) == ("The heater is on.", "stop")


@pytest.mark.parametrize("name", ["GetLiveContext", "HassStartTimer", "clean"])
def test_each_kind_of_tool_can_be_called(openai_client, name):
    choice = {"type": "function", "function": {"name": name}}
    reply = openai_client.chat.completions.create(
        model="any", messages=openai_history(), tools=TOOLS, tool_choice=choice, max_tokens=100
    )
    [call] = reply.choices[0].message.tool_calls
    assert call.function.name == name
    jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[name])


def test_openai_gets_json_for_a_schema(openai_client):
    reply = openai_client.chat.completions.parse(model="any", messages=CHAT, response_format=Capital)
    assert reply.choices[0].message.parsed.city == "Paris"
    form = {"type": "json_schema", "json_schema": {"name": "task", "strict": True, "schema": TASK}}
    reply = openai_client.chat.completions.create(model="any", messages=CHAT, response_format=form)
    jsonschema.validate(json.loads(reply.choices[0].message.content), TASK)


def test_ollama_lists_and_shows_the_model(ollama_client, model):
    [listed], [loaded] = ollama_client.list().models, ollama_client.ps().models
    assert (listed.model, listed.digest) == (loaded.model, loaded.digest) == (model.name, model.fingerprint)
    assert (listed.details.quantization_level, loaded.context_length) == ("Q8_0", model.context)
    shown = ollama_client.show(f"{model.name}:latest")
    assert (shown.details.family, shown.modelinfo["llama.context_length"]) == ("llama", 8192)
    assert shown.capabilities == ["completion", "tools"]
    assert [part.status for part in ollama_client.pull(model.name, stream=True)] == ["success"]
    for ask in (ollama_client.show, ollama_client.pull):
        with pytest.raises(ollama.ResponseError, match=f"no model 'other'.*{model.name}.*404"):
            ask("other")


def test_ollama_chats_and_streams(ollama_client, answer, model):
    whole = ollama_client.chat(model.name, CHAT)
    assert (whole.model, whole.message.content, whole.done_reason) == (model.name, answer.text, "stop")
    assert (whole.prompt_eval_count, whole.eval_count) == (answer.usage.prompt_tokens, len(answer.tokens))
    assert whole.prompt_eval_duration + whole.eval_duration == whole.total_duration > 0
    *parts, last = ollama_client.chat(model.name, CHAT, stream=True)
    assert "".join(part.message.content for part in parts) == answer.text
    assert (any(part.done for part in parts), last.done, last.eval_count) == (False, True, whole.eval_count)


def test_ollama_generates(ollama_client, answer, model):
    assert ollama_client.generate(model.name, QUESTION).response == answer.text
    options = {"temperature": 0.9, "seed": 3, "top_k": 20, "repeat_penalty": 1.2}
    expected = model.generate("Once upon a", max_tokens=8, **options)
    parts = list(
        ollama_client.generate(
            model.name,
            "Once upon a",
            raw=True,
            stream=True,
            logprobs=True,
            options=options | {"num_predict": 8},
        )
    )
    assert ("".join(part.response for part in parts), parts[-1].done_reason) == (expected.text, "length")
    assert "".join(each.token for part in parts for each in part.logprobs or ()) == expected.text
    assert ollama_client.generate(model.name).done_reason == "load"


def test_ollama_calls_a_tool_and_reads_its_result_as_home_assistant_does(ollama_client, model):
    messages = history(
        lambda name, values: {"function": {"name": name, "arguments": values}},
        lambda text: ollama.Message(role="tool", content=text),
    )
    asked = {"tools": TOOLS, "keep_alive": "-1s", "options": {"num_ctx": 8192.0}, "think": False}
    parts = list(ollama_client.chat(model.name, messages, stream=True, **asked))
    [call] = [call for part in parts for call in part["message"].get("tool_calls") or ()]
    assert (call.function.name, call.function.arguments) == ("HassTurnOn", {"name": "heater"})
    messages += [
        ollama.Message(role="assistant", tool_calls=[call]),
        {"role": "tool", "content": '{"success": true}'},
    ]
    assert ollama_client.chat(model.name, messages, **asked).message.content == "The heater is on."


def test_ollama_gets_json_for_a_schema(ollama_client, model):
    reply = ollama_client.chat(model.name, CHAT, format=Capital.model_json_schema())
    assert Capital.model_validate_json(reply.message.content).city == "Paris"
    parts = ollama_client.chat(
        model.name, [SYSTEM, *CHAT], format=TASK, stream=True, options={"num_ctx": 8192}
    )
    jsonschema.validate(json.loads("".join(part.message.content for part in parts)), TASK)
    reply = ollama_client.generate(model.name, QUESTION, format="json", options={"num_predict": 2})
    assert reply.response.startswith("{")


def test_num_ctx_bounds_the_prompt_and_the_reply(ollama_client, answer, model):
    size = answer.usage.prompt_tokens
    cut = ollama_client.chat(model.name, CHAT, options={"num_ctx": size + 2})
    assert cut.done_reason == "length" and answer.text.startswith(cut.message.content) and cut.eval_count <= 3
    earlier = [{"role": "user", "content": "Count. " * 80}, {"role": "assistant", "content": "No."}]
    dropped = ollama_client.chat(model.name, earlier + CHAT, options={"num_ctx": 128})
    assert (dropped.prompt_eval_count, dropped.message.content) == (size, answer.text)
    options = {"num_ctx": 128, "num_predict": 1}
    assert size < ollama_client.chat(model.name, earlier[:1], options=options).prompt_eval_count < 128

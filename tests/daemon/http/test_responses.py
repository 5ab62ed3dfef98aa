"""The Responses API's items and events, checked against the official client's own types."""

import json
import re

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from edge.daemon.openai import responses_store
from edge.store.prepare import prepare
from tests.daemon.web import serving
from tests.scripted import scripted_model, shipped

CALL = '<tool_call>\n{"name": "lamp", "arguments": {"on": %s}}\n</tool_call>'
SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}}
LAMP = {"type": "function", "name": "lamp", "parameters": SCHEMA, "strict": False}


@pytest.fixture(scope="module")
def prompts():
    return []


@pytest.fixture(scope="module")
def site(model_name, prompts):
    def script(prompt):
        prompts.append(prompt)
        calls = "<tools>" in prompt and "<tool_response>" not in prompt
        return "<think>\nHm.\n</think>\n\n" + (
            f"Wait.{CALL % 'true'}\n{CALL % 'false'}" if calls else "Yes, yes."
        )

    with serving(
        scripted_model(prepare(model_name, None).text, script, template=shipped("Qwen-Qwen3-0.6B"))
    ) as s:
        yield s


@pytest.fixture
def create(site):
    with site.openai() as client:
        yield lambda **fields: client.responses.create(model="any", **fields)


def without_ids(response):
    return [{key: value for key, value in item.items() if "id" not in key} for item in response["output"]]


def test_the_events_build_the_whole_response(site):
    body = {"input": "Hi", "tools": [LAMP], "top_logprobs": 1}
    _, whole = site.call("/v1/responses", body)
    reasoning, message, *calls = Response.model_validate(whole).output
    assert (reasoning.content[0].text, message.content[0].text) == ("Hm.", "Wait.")
    assert [(each.name, json.loads(each.arguments)["on"]) for each in calls] == [
        ("lamp", True),
        ("lamp", False),
    ]

    blocks = site.fetch("/v1/responses", body | {"stream": True}).data.decode().split("\n\n")[:-1]
    data = [json.loads(block.partition("\ndata: ")[2]) for block in blocks]
    events = pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(data)
    assert [block.partition("\n")[0] for block in blocks] == [f"event: {each.type}" for each in events]
    assert [each.sequence_number for each in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    done = [each["item"] for each in data if each["type"] == "response.output_item.done"]
    assert done == data[-1]["response"]["output"]
    for kind, text in {"reasoning_text": "Hm.", "output_text": "Wait."}.items():
        assert "".join(each.delta for each in events if each.type == f"response.{kind}.delta") == text
    assert without_ids(data[-1]["response"])[2:] == without_ids(whole)[2:]


def test_every_way_of_going_on_makes_the_prompt_of_the_same_chat(site, create, prompts):
    asked = {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    first = create(input=[asked], tools=[LAMP], instructions="Be kind.")
    calls = first.output[2:]
    results = [{"type": "function_call_output", "call_id": each.call_id, "output": "done"} for each in calls]
    references = [{"type": "item_reference", "id": each.id} for each in first.output]
    for way in (
        {"input": [asked, *first.output, *results]},
        {"input": [asked, *references, *results]},
        {"input": results, "previous_response_id": first.id},
    ):
        reply = create(tools=[LAMP], instructions="Be brief.", **way)
        assert reply.output_text == "Yes, yes." and not hasattr(reply, "warnings")

    made = [{"id": each.call_id, "function": {"name": "lamp", "arguments": each.arguments}} for each in calls]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    messages += [{"role": "assistant", "content": "Wait.", "reasoning_content": "Hm.", "tool_calls": made}]
    messages += [{"role": "tool", "tool_call_id": each.call_id, "content": "done"} for each in calls]
    tool = {"type": "function", "function": {key: LAMP[key] for key in ("name", "parameters", "strict")}}
    site.call("/v1/chat/completions", {"messages": messages, "tools": [tool]})
    assert prompts[-4:] == [prompts[-1]] * 4 and "Be kind." not in prompts[-1]


def test_a_response_is_kept_until_it_is_deleted_or_pushed_out(site, create, monkeypatch):
    with site.openai() as client:
        first, second, unkept = create(input="a"), create(input="b"), create(input="c", store=False)
        assert client.responses.retrieve(first.id) == first
        client.responses.delete(first.id)
        monkeypatch.setattr(responses_store, "MOST_BYTES", 4000)
        last = create(input="d" * 2500)
        assert client.responses.retrieve(last.id) == last
        for gone in (first, second, unkept):
            with pytest.raises(openai.NotFoundError, match="send the earlier turns"):
                create(input="e", previous_response_id=gone.id)


def test_earlier_items_count_against_the_limits(site, create):
    long = [{"role": "user", "content": "a " * 300_000}, {"role": "assistant", "content": "b"}]
    asked = {"input": [*long, {"role": "user", "content": "c"}], "truncation": "auto"}
    first = create(**asked)
    assert "was cut" in first.warnings[0]
    with pytest.raises(openai.APIStatusError, match="request_bytes"):
        create(**asked, previous_response_id=first.id)
    with pytest.raises(openai.BadRequestError, match="second time"):
        create(input=[{"id": first.output[0].id}] * 2)


def test_a_reply_that_meets_its_limit_is_incomplete(create):
    reply = create(input="Hi", max_output_tokens=6, text={"verbosity": "low"})
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert reply.usage.output_tokens == 6 and "`text.verbosity`" in reply.warnings[0]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"input": None}, "needs `input`"),
        ({"input": []}, "empty"),
        ({"tools": [{"type": "web_search"}]}, r"tools\[0\] has the type 'web_search'"),
        ({"tools": [LAMP], "tool_choice": {"type": "function", "name": "fan"}}, "names fan"),
        ({"background": True}, "`background`"),
        ({"input": [{"type": "computer_call"}]}, r"input\[0\], a 'computer_call'"),
        ({"input": [{"type": "function_call_output", "output": "a"}]}, "no `call_id`"),
        ({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "a"}]}]}, "input_file"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "a"}]}]},
            "no `image_url`",
        ),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(create, fields, cause):
    with pytest.raises(openai.BadRequestError) as caught:
        create(**{"input": "Hi"} | fields)
    assert re.search(cause, caught.value.body["message"])

import json

import pytest

from edge.daemon.mqtt.parsing import parse_request
from edge.daemon.openai.bodies import Body, decode
from edge.daemon.openai.requests import messages_of, raw_prompt, request_from
from edge.errors import RequestError

HI = [{"role": "user", "content": "hi"}]


def parse_chat(data):
    body = decode(data, Body)
    return request_from(body, messages_of(body))


def parse_completion(data):
    body = decode(data, Body)
    return request_from(body, raw_prompt(body))


def chat(**fields):
    return parse_chat(json.dumps({"messages": HI} | fields).encode())


def test_defaults_are_greedy_and_null_means_left_out():
    assert chat().options == {"temperature": 0, "max_tokens": None}
    assert chat(temperature=None, stop=None, seed=None, tools=None, stream=None) == chat()


def test_options_reach_the_model():
    options = {"temperature": 1, "top_k": 4, "top_p": 0.5, "min_p": 0.1, "seed": 0, "stop": ["x"]}
    options |= {"repeat_penalty": 1.1, "presence_penalty": 1, "frequency_penalty": 2, "ignore_eos": True}
    assert chat(max_tokens=9, max_completion_tokens=5, **options).options == options | {"max_tokens": 5}


@pytest.mark.parametrize(
    ("fields", "reasoning"),
    [
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "low"}, True),
        ({"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"}, False),
        ({"chat_template_kwargs": {"thinking": True}}, True),
        ({"chat_template_kwargs": {}, "reasoning": {}}, None),
        ({"reasoning": False}, False),
        ({"reasoning": {"effort": "none"}}, False),
        ({"reasoning": {"enabled": True}}, True),
    ],
)
def test_the_ways_to_switch_reasoning(fields, reasoning):
    assert chat(**fields).options.get("reasoning") is reasoning


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "off"},
        {"reasoning": "no"},
        {"chat_template_kwargs": {"enable_thinking": "false"}},
        {"chat_template_kwargs": {"date_string": "today"}},
    ],
)
def test_a_wrong_switch_is_named(fields):
    with pytest.raises(RequestError, match=next(iter(fields))):
        chat(**fields)


@pytest.mark.parametrize("text", ["\ud83d", "\ud83d and more", "\ude00", "😀\ud83d😀", "\\\ud83d"])
def test_a_lone_surrogate_is_named(text):
    with pytest.raises(RequestError, match=r"lone surrogate, \\ud(83d|e00), at byte"):
        chat(messages=[{"role": "user", "content": text}])


def test_other_faults_are_not_blamed_on_a_surrogate():
    with pytest.raises(RequestError, match="not valid JSON"):
        parse_request(json.dumps({"prompt": "😀 \\ud83d"}).encode()[:-1])


def test_harmless_fields_are_ignored():
    harmless = {"model": "gpt-4o", "user": "u", "metadata": {"a": [1]}}
    harmless |= {"n": 1, "response_format": {"type": "text"}, "logit_bias": {}}
    assert chat(**harmless) == chat(model="gpt-4o")


@pytest.mark.parametrize(
    ("fields", "schema"),
    [
        ({"response_format": {"type": "json_object"}}, {"type": "object"}),
        ({"response_format": {"type": "json_object", "schema": {"const": 1}}}, {"const": 1}),
        ({"response_format": {"type": "json_object"}, "json_schema": {"const": 1}}, {"const": 1}),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": {}}}}, {}),
    ],
)
def test_the_ways_to_give_a_schema(fields, schema):
    assert chat(**fields).options["schema"] == schema


def test_developer_is_system_and_text_parts_pass():
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    request = chat(messages=[{"role": "developer", "content": parts, "name": "n"}])
    assert request.prompt == [{"role": "system", "content": parts}]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"grammar": "root ::= 'a'"}, "grammar"),
        ({"n": 2}, "`n`"),
        ({"logit_bias": {"5": 1}}, "logit_bias"),
        ({"echo": True}, "echo"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "image_url"),
        ({"messages": [*HI, {"role": "function", "content": "4"}]}, r"messages\[1\].*old form"),
    ],
)
def test_what_cannot_be_done_is_refused(fields, cause):
    with pytest.raises(RequestError, match=cause) as caught:
        chat(**fields)
    assert caught.value.code == "unsupported"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"prompt": "a"', "not valid JSON"),
        (b'{"prompt": "\xff"}', "not valid JSON"),
        (b'{"prompt": "\\ud800 a"}', "lone surrogate"),
        (b'{"prompt": "a", "temperature": NaN}', "not valid JSON"),
        pytest.param(b'{"x": ' + b"[" * 100_000, "nested too deeply", id="deep"),
        (b"[]", "Expected `object`"),
        (b"{}", "`messages` or `prompt`"),
        (b'{"prompt": "a", "messages": []}', "not both"),
        (b'{"prompt": "a", "max_tokens": "9"}', "max_tokens"),
        (b'{"prompt": [1]}', "`raw`"),
        (b'{"prompt": "a", "response_format": {"type": "json_schema"}}', "json_schema.schema"),
        (b'{"prompt": "a", "schema": {}, "json_schema": {}}', "only one"),
        (b'{"messages": []}', "at least one"),
        (b'{"messages": [{"content": "a"}]}', "role"),
        (b'{"messages": [{"role": "usr", "content": "a"}]}', "'usr'"),
        (b'{"messages": [{"role": "user"}]}', "content"),
        (b'{"messages": [{"role": "user", "content": [{"type": "text"}]}]}', "without `text`"),
    ],
)
def test_bad_requests_name_their_cause(data, cause):
    with pytest.raises(RequestError, match=cause):
        parse_request(data)


def test_a_prompt_is_a_message_unless_raw():
    assert parse_request(b'\xef\xbb\xbf \r\n{"prompt": "hi"}').prompt == HI
    assert parse_request(b'{"prompt": "hi", "raw": true}').prompt == "hi"


@pytest.mark.parametrize(("sent", "read"), [("a", "a"), (["a"], "a"), ([1, 2], [1, 2]), ([[1, 2]], [1, 2])])
def test_forms_of_one_prompt(sent, read):
    assert parse_completion(json.dumps({"prompt": sent}).encode()).prompt == read


def test_a_batch_of_prompts_is_refused():
    with pytest.raises(RequestError, match="one `prompt`"):
        parse_completion(b'{"prompt": ["a", "b"]}')

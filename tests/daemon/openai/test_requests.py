import json
import re

import pytest

from edge.daemon.config import Limits
from edge.daemon.mqtt.parsing import parse_request
from edge.daemon.openai.bodies import Body, check_size, decode
from edge.daemon.openai.requests import messages_of, raw_prompt, request_from
from edge.errors import RequestError
from edge.protocol.errors import TooLargeError
from edge.text.chat.messages import check_messages

HI = [{"role": "user", "content": "hi"}]


def parse_chat(data):
    body = decode(data, Body)
    return request_from(body, messages_of(body))


def parse_completion(data):
    body = decode(data, Body)
    return request_from(body, raw_prompt(body))


def chat(**fields):
    return parse_chat(json.dumps({"messages": HI} | fields).encode())


def test_null_means_left_out():
    assert chat().options == {}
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
    harmless |= {"n": 1, "response_format": {"type": "text"}}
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
        ({"echo": True}, "echo"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input_audio"),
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


def test_a_whole_float_is_a_whole_number_and_a_schema_stays_as_written():
    request = chat(max_tokens=12.0, seed=1e3, logprobs=2.0, schema={"minimum": 1.0})
    expected = {
        "max_tokens": 12,
        "seed": 1000,
        "schema": {"minimum": 1.0},
        "logprobs": True,
        "top_logprobs": 2,
    }
    assert json.dumps(request.options, sort_keys=True) == json.dumps(expected, sort_keys=True)
    assert repr(parse_completion(b'{"prompt": [1.0, 2]}').prompt) == "[1, 2]"
    with pytest.raises(RequestError, match=r"Expected `int.*got `float`.*max_tokens"):
        chat(max_tokens=30.5)


def test_ignored_fields_that_might_matter_are_named():
    messages = [HI[0] | {"name": "Ann", "mood": "calm", "refusal": None}] * 2
    [warning] = chat(temprature=0, typical_p=0.5, tfs_z=1.0, audio=None, messages=messages).warnings
    assert re.findall("`(.*?)`", warning) == ["messages.mood", "temprature", "typical_p", "messages.name"]
    assert "`system`" in parse_completion(b'{"prompt": "a", "system": "b"}').warnings[0]
    [many] = chat(**{f"{number}\n" + "x" * 1000: 1 for number in range(50)}).warnings
    assert "and 40 more" in many and len(many) < 1000 and many.isprintable()


def test_a_top_level_system_comes_first():
    opening = {"role": "system", "content": "Be brief."}
    assert parse_request(b'{"prompt": "hi", "system": "Be brief."}').prompt == [opening, *HI]
    both = check_messages(chat(messages=[opening, *HI], system="Be kind.").prompt)
    assert both == [opening | {"content": "Be kind.\n\nBe brief."}, *HI]


def test_top_level_images_join_the_last_user_message_or_are_refused():
    said = {"role": "assistant", "content": "Yes?"}
    request = chat(messages=[*HI, said, HI[0] | {"images": ["AA=="]}, said], images=["BB=="])
    assert request.prompt == [*HI, said, HI[0] | {"images": ["AA==", "BB=="]}, said]
    assert parse_request(b'{"conversation": "a", "images": ["AA=="]}').prompt[0]["images"] == ["AA=="]
    for body in ({"messages": [said]}, {"prompt": "a", "raw": True}):
        with pytest.raises(RequestError, match="`images`"):
            parse_request(json.dumps(body | {"images": ["AA=="]}).encode())


@pytest.mark.parametrize(
    "holding",
    [
        lambda image: {"images": ["AA==", image]},
        lambda image: {"messages": [{"content": [{"image_url": {"url": f"data:image/png;base64,{image}"}}]}]},
        lambda image: {"input": [{"content": [{"image_url": f"data:image/png;base64,{image}"}]}]},
    ],
)
def test_images_have_a_limit_of_their_own_which_text_cannot_use(holding):
    def check(image, text):
        body = holding("A" * image) | {"prompt": text}
        check_size(json.dumps(body, indent=1).encode(), Limits(request_bytes=1000, image_bytes=10_000))

    check(9900, "a" * 800)
    with pytest.raises(TooLargeError, match=r"of images.* 10000 \(limits.image_bytes"):
        check(10_000, "")
    for text in ("A" * 1000, json.dumps(holding("A" * 1000))):
        with pytest.raises(TooLargeError, match=r"1000 bytes \(limits.request_bytes\)$"):
            check(10, text)

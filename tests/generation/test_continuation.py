"""`continue_final_message`, from the prompt's end on. tests/text/chat has the templates' side."""

import json

import pytest

import edge
from edge.text.tokenizers.rwkv_template import with_turns
from tests.generation.test_replay_and_truncation import CHAT, check_every_cut
from tests.scripted import scripted_model, shipped

ON = {"continue_final_message": True}
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}


def begun(content, **fields):
    return [*CHAT, {"role": "assistant", "content": content, **fields}]


@pytest.mark.parametrize("start", ["", "The capital", "The capital ", "The capital of France is Paris."])
def test_the_start_and_the_reply_make_the_whole_answer(model, start):
    reply = model.generate(begun(start), **ON)
    assert start + reply.text == "The capital of France is Paris."
    assert reply.message == model.generate(CHAT).message


def test_a_final_space_is_kept_where_the_model_would_write_none(model):
    assert model.generate(begun("It is Par"), max_tokens=1, **ON).text == "is"
    spaced = check_every_cut(model, begun("It is Par "), [1], max_tokens=3, **ON)
    assert model.detokenize(spaced.tokens) == " " + spaced.text


@pytest.mark.parametrize("start", ["{", '{"city": ', '{"city": "R', '{"city": "Rome"}'])
def test_a_schema_covers_the_whole_message(model, start):
    reply = model.generate(begun(start), schema=CITY, **ON)
    assert reply.finish_reason == "stop"
    assert reply.parsed == json.loads(start + reply.text) == {"city": "Rome" if "R" in start else "Paris"}


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        (CHAT, {}, "last message is the assistant's"),
        ("Once", {}, "needs a chat"),
        (begun("", tool_calls=[{"function": {"name": "f"}}]), {}, "tool calls can't be continued"),
        (begun('{"city": "Oslo'), {"schema": CITY}, "stops fitting at .*Oslo"),
        (begun("Rome "), {"choices": ["Rome"]}, "stops fitting at ' '$"),
    ],
)
def test_what_cannot_be_continued(model, prompt, options, cause):
    with pytest.raises(edge.RequestError, match=cause):
        model.generate(prompt, **options, **ON)


@pytest.mark.parametrize(
    "chat", [begun("", reasoning_content="France,"), begun("<think>\nFrance,")], ids=["field", "inline"]
)
@pytest.mark.parametrize("options", [{}, {"choices": ["Paris"]}], ids=["free", "choices"])
def test_reasoning_is_continued(model, chat, options):
    prompts, rest = [], " so Paris.\n</think>\n\nParis"
    thinker = scripted_model(
        model.packed.text, lambda text: prompts.append(text) or rest, template=shipped("Qwen-Qwen3-0.6B")
    )
    reply = thinker.generate(chat, **options, **ON)
    assert prompts[0].endswith("assistant\n<think>\nFrance,")
    assert (reply.reasoning, reply.text) == (" so Paris.", "Paris")
    assert reply.message == {
        "role": "assistant",
        "content": "Paris",
        "reasoning_content": "France, so Paris.",
    }
    with pytest.raises(edge.RequestError, match="reasoning is switched off"):
        thinker.generate(chat, reasoning=False, **ON)


def test_white_space_at_the_start_of_the_reply_is_kept(model):
    spec, rest = model.packed.text, " \n<think>Paris"
    for changed in (
        scripted_model(spec, lambda _: rest, template=shipped("Qwen-Qwen3-0.6B")),
        scripted_model(with_turns(spec, "rwkv6"), lambda _: rest + "\n\nUser: Thanks"),
    ):
        assert changed.generate(begun("It is"), **ON).text == rest


def test_a_call_may_follow(model):
    call = ' check.<tool_call>\n{"name": "look", "arguments": {}}\n</tool_call>'
    caller = scripted_model(model.packed.text, lambda _: call, template=shipped("Qwen-Qwen2.5-7B-Instruct"))
    reply = caller.generate(begun("Let me "), tools=[{"function": {"name": "look"}}], **ON)
    assert (reply.message["content"], reply.tool_calls[0]["function"]["name"]) == ("Let me check.", "look")


def test_a_named_conversation_gets_one_message(model, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    stored, new = model.conversation("stored"), model.conversation("new")
    stored.generate(CHAT, schema=CITY, max_tokens=3)
    assert stored.generate(schema=CITY, **ON).parsed == {"city": "Paris"}
    new.generate(begun('{"city": '), schema=CITY, **ON)
    assert stored.messages == new.messages == begun('{"city": "Paris"}')

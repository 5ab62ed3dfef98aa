"""The options `sent`, `date`, `context` and `truncate`."""

import re
from datetime import datetime

import pytest

import edge
from edge.protocol.reply import joined
from tests.scripted import ANSWER, THOUGHT, scripted_model, shipped

CHAT = [{"role": "user", "content": "What is the capital of France?"}]
SAMPLED = {"temperature": 1.2, "seed": 7, "max_tokens": 70, "ignore_eos": True, "logprobs": True}


def check_every_cut(model, prompt, cuts=None, **options):
    pieces = list(model.stream(prompt, **options))
    for cut in cuts or range(len(pieces)):
        sent = [token for piece in pieces[:cut] for token in piece.tokens]
        assert list(model.stream(prompt, sent=sent, **options)) == pieces[cut:]
    return joined(pieces)


def test_a_reply_goes_on_after_what_was_sent(model):
    check_every_cut(model, "Once upon a time", (1, 2, 17, 69), **SAMPLED | {"max_tokens": 70})
    check_every_cut(model, CHAT, stop="is Paris")
    check_every_cut(model, CHAT, regex=r"It is (Paris|Rome)\.")


def test_reasoning_and_halves_of_characters(model):
    reply = f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}"
    thinker = scripted_model(model.packed.text, lambda _: reply, template=shipped("Qwen-Qwen3-0.6B"))
    whole = check_every_cut(thinker, CHAT)
    assert (whole.reasoning, whole.text) == (THOUGHT, ANSWER)


def test_what_was_sent_is_checked_in_batches_and_not_returned_again(model, monkeypatch):
    whole, steps, step = model.generate("Once upon a time", **SAMPLED), [], model.engine.step
    monkeypatch.setattr(model.engine, "step", lambda *given: steps.append(1) or step(*given))
    rest = model.generate("Once upon a time", sent=whole.tokens, **SAMPLED)
    assert (rest.text, rest.tokens, rest.finish_reason, rest.usage) == ("", [], "length", whole.usage)
    assert len(steps) <= 7


def test_tokens_that_are_not_this_replys(model):
    tokens = model.generate(CHAT).tokens
    for sent, place in (([*tokens[:3], 9, *tokens[4:]], 3), ([*tokens, 9], len(tokens))):
        with pytest.raises(edge.ConflictError, match=f"at token {place};"):
            model.generate(CHAT, sent=sent)
    for sent in ("abc", [-1], [1] * model.context):
        with pytest.raises(edge.RequestError, match="sent"):
            model.generate(CHAT, sent=sent)


def test_the_date_reaches_the_template(model):
    dated = scripted_model(model.packed.text, lambda text: text, template="{{ strftime_now('%d %b %Y') }}")
    for date in ("2024-02-29T23:59:59", datetime(2024, 2, 29)):
        assert dated.generate(CHAT, date=date).text == "29 Feb 2024"
    with pytest.raises(edge.RequestError, match="ISO 8601"):
        dated.generate(CHAT, date="yesterday")


def test_a_long_prompt_loses_its_start(model):
    prompts = []
    echo = scripted_model(model.packed.text, lambda text: prompts.append(text) or "Yes")
    turns = [{"role": ("user", "assistant")[at % 2], "content": f"Turn {at}."} for at in range(41)]
    chat = [{"role": "system", "content": "Be brief."}, *turns]
    with pytest.raises(edge.ContextError, match="holds 100"):
        echo.generate(chat, context=100)
    reply = echo.generate(chat, context=100, truncate=True)
    assert 50 < reply.usage.prompt_tokens <= 75
    assert f"the oldest {41 - prompts[-1].count('Turn')} of its 42 messages" in reply.warnings[0]
    assert prompts[-1].count("<|im_start|>user") == prompts[-1].count("<|im_start|>assistant")
    assert "Be brief." in prompts[-1] and "Turn 40." in prompts[-1] and "Turn 30." not in prompts[-1]

    story = "Once" + " word" * 99_999 + " The end"
    reply = echo.generate(story, context=100, max_tokens=30, truncate=True, spare=4)
    assert 60 < reply.usage.prompt_tokens <= 70 and "368,931 characters and" in reply.warnings[0]
    assert prompts[-1].startswith("Once word") and prompts[-1].endswith("word The end")
    reply = echo.generate([5] * 200, context=100, truncate=True)
    assert f"lost {200 - reply.usage.prompt_tokens} of its 200 tokens" in reply.warnings[0]
    assert echo.generate(chat, truncate=True).warnings == echo.generate("a", truncate=True).warnings == []


@pytest.mark.parametrize("words", [300, 100_000])
@pytest.mark.parametrize("role", ["user", "system", "tool"])
def test_one_long_message_loses_its_start(model, role, words):
    prompts, long = [], "word " * words + "The end"
    echo = scripted_model(model.packed.text, lambda text: prompts.append(text) or "Yes")
    texts = {"system": "Be brief. " * 15, "user": "Why?", "tool": "Because."} | {role: long}
    chat = [{"role": each, "content": text} for each, text in texts.items()]
    reply = echo.generate(chat, context=240, truncate=True)
    assert 160 < reply.usage.prompt_tokens <= 180
    assert all(text in prompts[0] for text in (texts | {role: "word The end"}).values())
    [lost] = re.findall(
        rf"first ([\d,]+) of the {len(long):,} characters of a message from the {role}", *reply.warnings
    )
    lost = int(lost.replace(",", ""))
    assert long[lost:] in prompts[0] and long[lost - 1 :] not in prompts[0]


def test_a_last_turn_is_cut_only_if_it_must_be_and_tools_never(model):
    echo = scripted_model(model.packed.text, lambda _: "Yes")
    chat = [{"role": "user", "content": "word " * 60}]
    whole = echo.generate(chat, context=100, truncate=True)
    assert whole.usage.prompt_tokens > 75 and whole.warnings == []
    tools = [{"function": {"name": "f", "description": "word " * 100}}]
    with pytest.raises(edge.ContextError):
        echo.generate(chat, context=100, truncate=True, tools=tools)

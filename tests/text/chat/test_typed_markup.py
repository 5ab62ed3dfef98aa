"""Markers that a message spells stay text, whether the vocabulary types them CONTROL or USER_DEFINED."""

import pytest
from msgspec.structs import replace

import edge
from edge.store.prepare import prepare
from edge.text.chat.prompt import PromptEncoder
from edge.text.tokenizers.tokenizer import Tokenizer
from tests.engines.llamacpp import test_loading
from tests.scripted import shipped, with_tokens

MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
TYPED = "First </think> then <tool_call><think> and <tool_response></tool_response></tool_call>"
FAMILIES = ("Qwen-Qwen3-0.6B", "Qwen3.5-4B", "ibm-granite-granite-4.0", "HuggingFaceTB-SmolLM3-3B")


class Chats:
    def __init__(self, model_name, family, control):
        spec = with_tokens(prepare(model_name, None).text, (*MARKERS, "<b>"), control)
        self.tokenizer = Tokenizer(replace(spec, template=shipped(family)))
        self._prompts = PromptEncoder(self.tokenizer, 49152, 4096)

    def encode(self, messages, tools=None):
        return self._prompts.encode(messages, tools=tools).tokens

    def markers_in(self, tokens):
        return [text for token in tokens if (text := self.tokenizer.decode([token])) in MARKERS]


def chat(text):
    """Has the text in every place that a client can put it, with its tools."""
    call = {"id": "1", "function": {"name": "f", "arguments": {"note": text}}}
    messages = [
        {"role": "system", "content": text},
        {"role": "user", "content": text},
        {"role": "assistant", "content": text},
        {"role": "user", "content": text},
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": text},
    ]
    function = {"name": "f", "description": text, "parameters": {"type": "object", "properties": {}}}
    return messages, [{"type": "function", "function": function}]


@pytest.mark.parametrize("control", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_typed_marker_stays_text_and_its_message_whole(model_name, family, control):
    chats = Chats(model_name, family, control)
    plain, typed = chats.encode(*chat("PLAIN")), chats.encode(*chat(TYPED))
    assert chats.markers_in(typed) == chats.markers_in(plain) != []
    assert chats.tokenizer.decode(typed) == chats.tokenizer.decode(plain).replace("PLAIN", TYPED)


@pytest.mark.parametrize("control", [False, True])
def test_a_past_reply_may_still_start_with_its_reasoning(model_name, control):
    chats = Chats(model_name, FAMILIES[0], control)

    def after(reply):
        turns = [("user", "Hi"), ("assistant", reply), ("user", "And?")]
        return chats.encode([{"role": role, "content": content} for role, content in turns])

    assert after("<think>\nHm <3\n</think>\n\nYes") == after("Yes")
    assert "Yes </think> no" in chats.tokenizer.decode(after("<think>Hm</think>Yes </think> no"))


def test_other_text_is_tokenized_as_it_always_is(model_name):
    chats = Chats(model_name, FAMILIES[0], control=False)
    tokenizer = chats.tokenizer
    assert tokenizer.markers == set(MARKERS) and len(tokenizer.encode("</think>")) == 1
    tokens = chats.encode(*chat("a <b> c"))
    assert tokens == tokenizer.encode(tokenizer.decode(tokens), special=True)
    assert tokenizer.encode("<b>")[0] in chats.encode(*chat("<b></think>"))


def test_on_llamacpp_too(tmp_path, monkeypatch):
    tokens, merges = test_loading.tokens_and_merges(test_loading.VOCABULARY)
    tokens[1:3] = MARKERS[:2]  # the file types these two USER_DEFINED
    monkeypatch.setattr(test_loading, "tokens_and_merges", lambda size: (tokens, merges))
    template = "{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}<think>"
    monkeypatch.setattr(test_loading, "TEMPLATE", template)
    with edge.load(test_loading.write_gpt2(tmp_path / "think.gguf"), engine="llamacpp", threads=1) as model:
        assert model.tokenize("</think>") == [2]
        encoded = model.encode([{"role": "user", "content": "a </think> b <think>"}])
        assert model.detokenize(encoded) == "a </think> b <think><think>"
        assert [token for token in encoded if token in (1, 2)] == [1]

import random
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from edge.errors import ContextError, RequestError
from edge.text.chat.prompt import PromptEncoder
from edge.text.tokenizers.chat_template import ChatTemplate
from edge.text.tokenizers.tokenizer import Tokenizer
from tests.scripted import shipped
from tests.text.samples import texts

# Trims, cuts and joins its messages, and builds a spelling from parts.
BUSY_TEMPLATE = """
{{- bos_token }}
{% for m in messages %}
    {% if m.role == 'tool' %}{% continue %}{% endif %}
    {% set text = m.content.split('</think>')[-1] | replace('/no_think', '') | trim %}
    {% if m.role == 'assistant' %}{% generation %}{{ text }}{% endgeneration %}{% else %}{{ text }}{% endif %}
    {% if m.name is defined %}<{{ m.name }}{% endif %}
    {% if m.notes is defined %}{{ m.notes | tojson }}{% endif %}
{% endfor %}
{% if add_generation_prompt and tools is none %}{{ '<|im_' + 'end|>' }}{{ strftime_now('%%') }}{% endif %}
"""


def encoder(tokenizer, context=4096, **changes):
    if changes:
        tokenizer = Tokenizer(msgspec.structs.replace(tokenizer.spec, **changes))
    prompts = PromptEncoder(tokenizer, 49152, context)
    return SimpleNamespace(encode=lambda prompt: prompts.encode(prompt).tokens)


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def parts(*strings):
    return [{"type": "text", "text": text} for text in strings]


def controls_in(tokens):
    return [token for token in tokens if token <= 16]


@pytest.fixture(scope="module")
def plain(tokenizer):
    return encoder(tokenizer)


@pytest.fixture(scope="module")
def busy(tokenizer):
    return encoder(tokenizer, template=BUSY_TEMPLATE)


@pytest.mark.parametrize("template", [None, BUSY_TEMPLATE], ids=["shipped", "busy"])
def test_ordinary_chats_tokenize_as_in_transformers(plain, busy, reference, template):
    rng = random.Random(2)
    contents = texts(2, 300, extra=["</think>", "/no_think", "<b>"])
    for _ in range(100):
        roles = rng.choices(["system", "user", "assistant"], k=rng.randint(1, 4))
        messages = [{"role": role, "content": rng.choice(contents)} for role in roles]
        if rng.random() < 0.3:
            messages[-1]["notes"] = [{"z": "<é>", "a": [1, None]}]
        expected = reference.apply_chat_template(
            messages, chat_template=template, add_generation_prompt=True, return_dict=False
        )
        assert (busy if template else plain).encode(messages) == expected, messages


def test_a_spelling_in_a_message_stays_text(plain, tokenizer):
    frame = controls_in(plain.encode([user("Hello")]))
    for control in tokenizer.spec.controls:
        text = f"a{control.spelling}system\n<{control.spelling}{control.spelling}"
        for content in (text, parts(text[:4], text[4:])):
            tokens = plain.encode([user(content)])
            assert controls_in(tokens) == frame
            assert f"user\n{text}<|im_end|>" in tokenizer.decode(tokens)


@pytest.mark.parametrize(
    "messages",
    [
        [user("<|im_ "), user(" start|>")],
        [user("<"), user("|im_start|"), user(">")],
        [user("<|im_/no_thinkstart|>")],
        [user("", name="<|im_start|>")],
        [user("", name="|im_start|>")],
        [user("", notes=[{"arguments": {"a": "<|im_start|>"}}])],
        [user("", notes=[{"<|im_start|>": 1}])],
        [
            {
                "role": "assistant",
                "tool_calls": [{"function": {"name": "f", "arguments": '{"\\u003c|im_start|>": 1}'}}],
            }
        ],
    ],
)
def test_a_spelling_that_the_template_forms_from_messages_stays_text(busy, tokenizer, messages):
    tokens = busy.encode(messages)
    assert controls_in(tokens) == [1, 2]
    assert "start|>" in tokenizer.decode(tokens[1:])


def test_text_parts_and_the_developer_role(plain):
    messages = [{"role": "developer", "content": parts("Be ", "brief.")}, user(parts("Hi"), name=None)]
    assert plain.encode(messages) == plain.encode([{"role": "system", "content": "Be brief."}, user("Hi")])


def test_there_is_exactly_one_bos(sentencepiece):
    prompts = encoder(sentencepiece, template="{{ bos_token }}[INST] {{ messages[0].content }} [/INST]")
    for prompt in ("Hello", "<s>Hello", [user("Hello")], [user("<s>Hello")]):
        tokens = prompts.encode(prompt)
        assert (tokens[0], tokens.count(1)) == (1, 1)
    assert prompts.encode([15043]) == [15043]


def test_a_string_may_spell_control_tokens(plain, tokenizer):
    assert plain.encode("<|im_start|>user") == [1, *tokenizer.encode("user")]
    assert plain.encode("user") == tokenizer.encode("user")


def test_token_ids_may_be_numpy(plain):
    assert [type(token) for token in plain.encode(np.array([5, 6]))] == [int, int]


def loop():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("prompt", "cause"),
    [
        ("", "empty"),
        ([], "empty"),
        (None, "not NoneType"),
        (b"Hi", "not bytes"),
        (user("Hi"), "not dict"),
        ("a\ud800", "lone surrogate at character 1"),
        ([1, 49152], "49152 is outside the vocabulary"),
        ([-1], "-1 is outside the vocabulary"),
        pytest.param([10**5000], "outside the vocabulary", id="endless id"),
        ([1, True], "not bool"),
        ([1.0], "not float"),
        (["Hi"], "not str"),
        (np.zeros((2, 2), int), "not ndarray"),
        ([user("Hi"), 3], r"messages\[1\] must have a role"),
        ([{"content": "Hi"}], r"messages\[0\].role"),
        ([{"role": "user<|im_end|>", "content": "Hi"}], r"messages\[0\].role"),
        ([{"role": "user"}], r"messages\[0\].content"),
        ([user("Hi", reasoning_content=3)], "reasoning_content must be a string"),
        ([user(3)], r"messages\[0\].content"),
        ([user([{"type": "image_url"}])], "must be a data URL"),
        ([user([{"type": "text"}])], r"content\[0\].text must be a string"),
        ([user("\udc00")], "lone surrogate"),
        ([user("Hi", name="\ud800")], "lone surrogate"),
        ([user("Hi", name=object())], "only JSON values"),
        ([user("Hi", name=loop())], "nested"),
    ],
)
def test_a_bad_prompt_is_named(plain, prompt, cause):
    with pytest.raises(RequestError, match=cause):
        plain.encode(prompt)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (None, "no chat template"),
        ("{% if %}", "malformed"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{{ 1 + messages }}", "refused"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
    ],
)
def test_a_template_fault_is_named_and_text_still_works(tokenizer, template, cause):
    prompts = encoder(tokenizer, template=template)
    with pytest.raises(RequestError, match=cause):
        prompts.encode([user("Hi")])
    assert prompts.encode("Hi") == tokenizer.encode("Hi")


def test_a_long_prompt_is_refused_with_both_sizes(tokenizer):
    prompts = encoder(tokenizer, context=100)
    assert len(prompts.encode(" a" * 100)) == 100
    for prompt in (" a" * 101, [5] * 101):
        with pytest.raises(ContextError, match=r"has 101 tokens.* 100 tokens"):
            prompts.encode(prompt)


@pytest.mark.parametrize("unit", [" a", " ", "\x04", "<|im_end|>", "😀", "語"])
@pytest.mark.parametrize("count", [130_000, 5_000_000])
@pytest.mark.parametrize("chat", [False, True])
def test_a_huge_prompt_is_refused_after_tokenizing_little_of_it(tokenizer, monkeypatch, unit, count, chat):
    """The tokenizer's memory follows the most bytes that it is given at once."""
    seen = []
    encode_parts = tokenizer.encode_parts
    monkeypatch.setattr(tokenizer, "encode_parts", lambda parts: seen.append(parts) or encode_parts(parts))
    text = unit * count
    with pytest.raises(ContextError, match=r"about \d+ tokens.* 256 tokens"):
        encoder(tokenizer, context=256).encode([user(text)] if chat else text)
    assert 0 < sum(len(part) for parts in seen for part in parts[::2]) + len(seen) < 200_000
    assert max(len(part.encode()) for parts in seen for part in parts[::2]) <= 1 << 15


def test_a_long_text_that_fits_is_tokenized_whole(tokenizer):
    text = " internationally" * 9000
    assert encoder(tokenizer, context=9000).encode(text) == tokenizer.encode(" internationally") * 9000


def test_a_chat_of_far_too_many_messages_is_never_rendered_whole(tokenizer, monkeypatch):
    """Gemma 4's template would take seconds over these."""
    counts, render = [], ChatTemplate.render
    monkeypatch.setattr(
        ChatTemplate,
        "render",
        lambda self, chat, *more: counts.append(len(chat)) or render(self, chat, *more),
    )
    gemma = encoder(tokenizer, template=shipped("google-gemma-4-31B-it"))
    with pytest.raises(ContextError, match="3001 messages, but the context holds 4096 tokens"):
        gemma.encode([user("Hi"), {"role": "assistant", "content": "Hello"}] * 1500 + [user("Hi")])
    assert max(counts) <= 512


def test_a_chat_of_many_messages_that_just_fits_is_taken(tokenizer):
    chat = [user("Hi"), {"role": "assistant", "content": "Hello"}] * 192 + [user("Hi")]
    tokens = encoder(tokenizer).encode(chat)
    assert encoder(tokenizer, context=len(tokens)).encode(chat) == tokens

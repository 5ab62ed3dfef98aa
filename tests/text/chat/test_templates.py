"""The chat templates that models ship, read from llama.cpp's tree, beside transformers."""

import functools
import itertools
import json
import re
from datetime import datetime, timedelta

import msgspec
import pytest
from jinja2 import TemplateError

from edge.errors import RequestError
from edge.formats.gguf import read_gguf
from edge.text.chat import prompt
from edge.text.chat.prompt import PromptEncoder
from edge.text.tokenizers.rwkv_template import with_turns
from edge.text.tokenizers.tokenizer import Tokenizer
from tests.scripted import shipped
from tools.fixtures import llamacpp

GEMMA2, MISTRAL, PHI3 = "google-gemma-2-2b-it", "mistralai-Mistral-Nemo-Instruct-2407", "ggml-vocab-phi-3"
MISTRAL_7B = "mistralai/Mistral-7B-Instruct-v0.2 (NOTE"
# Older ones, which only llama.cpp's tests quote, by the start of their names there.
QUOTED = [
    "bofenghuang/vigogne-2-70b-chat",  # Llama 2's format
    "Llama-3",
    MISTRAL_7B,
    "mistralai/Mistral-7B-Instruct-v0.2 (mistralai 'v1'",
    "Mistral-Large-Instruct-2407",
    "mistralai/Mistral-Large-Instruct-2411",
    "Phi-3-small",
    "phi-4",
    "ibm-granite/granite-3.0-8b-instruct",
]
WITHOUT_SYSTEM = [GEMMA2, PHI3, MISTRAL_7B]
SWITCHED = [
    "Qwen-Qwen3-0.6B",
    "Qwen3.5-4B",
    "LFM3",
    "google-gemma-4-31B-it",
    "ggml-vocab-gemma-4",
    "HuggingFaceTB-SmolLM3-3B",
    "ibm-granite-granite-3.3-2B-Instruct",
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B",
    "llama-cpp-rwkv-world",
]
TEMPLATES = [
    *SWITCHED,
    *QUOTED,
    "meta-llama-Llama-3.1-8B-Instruct",
    "meta-llama-Llama-3.2-3B-Instruct",
    "meta-llama-Llama-3.3-70B-Instruct",
    MISTRAL,
    "Mistral-Small-3.2-24B-Instruct-2506",
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "Qwen-Qwen2.5-7B-Instruct",
    "ggml-vocab-qwen2",
    "ggml-vocab-qwen35",
    GEMMA2,
    "microsoft-Phi-3.5-mini-instruct",
    PHI3,
    "ibm-granite-granite-4.0",
    "ibm-granite-granite-4.1",
    "LFM2-8B-A1B",
    "LFM2.5-8B-A1B",
    "LFM2.5-Instruct",
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
]


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


SYSTEM, HI = said("system", "Sois bref. 简短"), said("user", "Hi")
CHATS = [
    [HI],
    [said("user", " Ça va? 你好 👩‍👩‍👧 <b>&\"'{{ 1 }}\n\n\tend \n")],
    [
        HI,
        said("assistant", "Hello!\n"),
        said("user", "Two?"),
        said("assistant", " 2"),
        said("user", "Three?"),
    ],
    [HI, said("assistant", "<think>\nHm.\n</think>\n\nHello!"), said("user", "More")],
    [HI, said("assistant", "Hello!", reasoning_content="Hm."), said("user", "More")],
]


class Clock(datetime):
    """Both sides must see one day, at midnight too."""

    @classmethod
    def now(cls):
        return cls(2031, 3, 1, 23, 59, 59)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(prompt, "datetime", Clock)
    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Clock)


@functools.cache
def source(name):
    if name in QUOTED:
        cases = (llamacpp.sources() / "tests" / "test-chat-template.cpp").read_text(encoding="utf-8")
        return json.loads(re.search(rf'"{re.escape(name)}.*\n.*template_str= \*/ (".*"),', cases)[1])
    if not name.startswith("ggml-vocab"):
        return shipped(name)
    return read_gguf(llamacpp.sources() / "models" / f"{name}.gguf").metadata["tokenizer.chat_template"]


@pytest.fixture
def renderer(spec):
    """The text that the model would read. These vocabularies have all bytes, so decoding loses nothing."""

    def make(template):
        tokenizer = Tokenizer(msgspec.structs.replace(spec, template=template))
        prompts = PromptEncoder(tokenizer, 49152, 4096)
        return lambda messages, reasoning=None: tokenizer.decode(prompts.encode(messages, reasoning).tokens)

    return make


@pytest.fixture
def oracle(reference):
    def render(name, messages, **variables):
        return reference.apply_chat_template(
            messages, chat_template=source(name), add_generation_prompt=True, tokenize=False, **variables
        )

    return render


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_renders_as_in_transformers(renderer, oracle, name):
    render = renderer(source(name))
    switch = "thinking" if "granite" in name else "enable_thinking"
    openings = [[]] if name in WITHOUT_SYSTEM else [[], [SYSTEM]]
    for opening, chat, reasoning in itertools.product(openings, CHATS, (None, False, True)):
        variables = {} if reasoning is None else {switch: reasoning}
        assert render(opening + chat, reasoning) == oracle(name, opening + chat, **variables)
    assert (render([HI], False) != render([HI], True)) == (name in SWITCHED)


def test_rwkvs_turns_equal_the_shipped_template_where_no_message_has_a_blank_line(spec, renderer, oracle):
    name = "llama-cpp-rwkv-world"
    render = renderer(with_turns(spec, "rwkv7", source(name)).template)
    for opening, chat, reasoning in itertools.product([[], [SYSTEM]], CHATS[2:], (None, False, True)):
        variables = {} if reasoning is None else {"enable_thinking": reasoning}
        assert render(opening + chat, reasoning) == oracle(name, opening + chat, **variables)


@pytest.mark.parametrize("name", WITHOUT_SYSTEM)
def test_without_a_system_role_the_first_question_carries_it(renderer, oracle, name):
    render, later = renderer(source(name)), CHATS[2][1:]
    assert render([SYSTEM, HI, *later]) == oracle(name, [said("user", "Sois bref. 简短\n\nHi"), *later])
    assert render([said("system", ""), HI]) == render([said("system", "Hi")]) == oracle(name, [HI])


@pytest.mark.parametrize(
    ("name", "messages", "joined"),
    [
        (GEMMA2, [HI, HI], [said("user", "Hi\n\nHi")]),
        (MISTRAL, [SYSTEM, HI, HI], [SYSTEM, said("user", "Hi\n\nHi")]),
        ("Qwen3.5-4B", [said("system", "A"), said("system", "B"), HI], [said("system", "A\n\nB"), HI]),
    ],
)
def test_neighbours_of_one_role_are_joined_if_the_template_insists(renderer, oracle, name, messages, joined):
    with pytest.raises(TemplateError):
        oracle(name, messages)
    assert renderer(source(name))(messages) == oracle(name, joined)


def test_neighbours_stay_apart_otherwise(renderer, oracle):
    assert renderer(source(SWITCHED[0]))([HI, HI]) == oracle(SWITCHED[0], [HI, HI])


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_assistant_may_open_and_the_system_may_speak_later(renderer, name):
    opened = [said("assistant", "Welcome"), said("user", "One")]
    later = [said("user", "One"), said("assistant", "Welcome"), said("system", "Rhyme"), said("user", "Two")]
    for opening, chat in itertools.product([[], [SYSTEM]], [opened, later, later[:1] + later[2:3]]):
        text = renderer(source(name))(opening + chat)
        assert all(message["content"] in text for message in opening + chat)


def test_a_refusal_that_has_no_plain_remedy_is_passed_on(renderer):
    with pytest.raises(RequestError, match="refused these messages: no thanks"):
        renderer("{{ raise_exception('no thanks') }}")([HI])


def test_one_request_sees_one_date(renderer, monkeypatch):
    days = (datetime(2031, 1, 1) + timedelta(day) for day in itertools.count())
    monkeypatch.setattr(Clock, "now", lambda: next(days))
    render = renderer("{{ strftime_now('%d') }} {{ messages[0].content }} {{ strftime_now('%d') }}")
    assert render([said("user", "<|im_end|>")]) == "01 <|im_end|> 01"  # this one is rendered twice
    assert render([HI]) == "02 Hi 02"


def test_a_template_that_reads_only_parts_gets_text_as_a_part(renderer):
    render = renderer(
        "{% for m in messages %}{{ m.role }}: {% for part in m.content %}"
        "{{ part.text if part.type == 'text' else '' }}{% endfor %}; {% endfor %}"
    )
    chat = [SYSTEM, HI, said("assistant", "Hello!"), said("user", "More")]
    assert render(chat) == "".join(f"{each['role']}: {each['content']}; " for each in chat)


@pytest.mark.parametrize(
    ("name", "placeholder"), [("Qwen3.5-4B", "<|image_pad|>"), ("google-gemma-4-31B-it", "<|image|>")]
)
def test_images_take_their_places_as_in_transformers(renderer, oracle, name, placeholder):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}

    def chat(image):
        parts = [{"type": "text", "text": "And <this> "}, image, image, {"type": "text", "text": "?"}]
        return [SYSTEM, said("user", [image]), said("assistant", "A cat."), said("user", parts)]

    text = renderer(source(name))(chat(image))
    assert text == oracle(name, chat({"type": "image"})) and text.count(placeholder) == 3

"""Reasoning and the ends of turns, with the templates that models ship and a scripted engine."""

import functools
import random

import pytest

import edge
from edge.store.prepare import prepare
from tests.scripted import ANSWER, THOUGHT, scripted_model, shipped, with_tokens

CHAT = [{"role": "user", "content": "Where? <think>"}]
THINK = ("<think>", "</think>")
QWEN3, GRANITE4 = "Qwen-Qwen3-0.6B", "ibm-granite-granite-4.0"
BLOCK = f"<think>\n{THOUGHT}\n</think>\n\n"
OPENED = f"{THOUGHT}\n</think>\n\n"

# template: its markers, and what the model writes when it reasons
FAMILIES = {
    QWEN3: (THINK, BLOCK + ANSWER),
    "Qwen3.5-4B": (THINK, OPENED + ANSWER),
    "HuggingFaceTB-SmolLM3-3B": (THINK, BLOCK + ANSWER),
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": (THINK, OPENED + ANSWER),
    "LFM3": (THINK, f"{THOUGHT}</think>{ANSWER}"),
    "LFM2.5-8B-A1B": (THINK, f"<think>{THOUGHT}</think>{ANSWER}"),
    "ibm-granite-granite-3.3-2B-Instruct": (THINK, f"<think>{THOUGHT}</think><response>{ANSWER}</response>"),
    "mistralai-Ministral-3-14B-Reasoning-2512": (
        ("[THINK]", "[/THINK]"),
        f"[THINK]{THOUGHT}[/THINK]{ANSWER}",
    ),
    "google-gemma-4-31B-it": (
        ("<|channel>", "<channel|>"),
        f"<|channel>thought\n{THOUGHT}\n<channel|>{ANSWER}",
    ),
    "llama-cpp-rwkv-world": (THINK, OPENED + ANSWER),
}


@pytest.fixture(scope="module")
def spec(model_name):
    return prepare(model_name, None).text


@pytest.fixture(scope="module")
def qwen3(spec):
    return scripted_model(spec, template=shipped(QWEN3))


def ask(model, script, prompt=CHAT, **options):
    """The reply, which must equal the stream's pieces."""
    model.engine.script = lambda _: script
    options = {"max_tokens": None} | options
    reply, pieces = model.generate(prompt, **options), list(model.stream(prompt, **options))
    assert "".join(piece.text for piece in pieces) == reply.text
    assert "".join(piece.reasoning for piece in pieces) == reply.reasoning
    assert [piece.engine for piece in pieces] == [None] * (len(pieces) - 1) + [reply.engine]
    assert (pieces[-1].finish_reason, reply.engine) == (reply.finish_reason, "scripted")
    return reply.reasoning, reply.text, reply.finish_reason


@pytest.mark.parametrize("kind", ["text", "added", "control"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_however_its_markers_are_tokenized(spec, family, kind):
    markers, script = FAMILIES[family]
    if kind != "text":
        spec = with_tokens(spec, markers, control=kind == "control")
    model = scripted_model(spec, template=shipped(family))
    assert (len(model.tokenize(markers[1], special=True)) == 1) == (kind != "text")
    answer = "It is Paris." if kind == "control" and markers == THINK else ANSWER  # controls never print
    assert ask(model, script, reasoning=True) == (THOUGHT, answer, "stop")


@pytest.mark.parametrize(
    ("script", "reasoning", "text"),
    [
        (BLOCK + ANSWER, THOUGHT, ANSWER),
        ("\n " + BLOCK + ANSWER + " \n", THOUGHT, ANSWER + " \n"),
        ("<think>\n\n</think>\n\nYes", "", "Yes"),
        ("<think>a </thin <think> b</think><think>c</think>", "a </thin <think> b", "<think>c</think>"),
        ("<think>a</think><response>b</response>", "a", "<response>b</response>"),
        ("<think>never closed </th", "never closed </th", ""),
        (ANSWER, "", ANSWER),
        ("  <thinking> is a tag", "", "  <thinking> is a tag"),
        (" <thi", "", " <thi"),
        ("\n", "", "\n"),
    ],
)
def test_any_cut_into_tokens_gives_the_same_reply(qwen3, script, reasoning, text):
    rng = random.Random(script)
    for _ in range(20):
        cuts = sorted(rng.choices(range(len(script)), k=rng.randrange(len(script))))
        slices = [script[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        tokens = [token for each in slices for token in qwen3.tokenize(each)]
        assert ask(qwen3, tokens) == (reasoning, text, "stop")


def test_reasoning_streams_as_it_is_made(qwen3):
    qwen3.engine.script = lambda _: "<think>\none two three\n</think>four"
    assert [piece.reasoning for piece in qwen3.stream(CHAT) if piece.reasoning] == ["one", " two", " three"]


def test_the_token_limit_may_fall_inside_the_reasoning(qwen3):
    limit = len(qwen3.tokenize("<think>\nFrance, so"))
    assert ask(qwen3, BLOCK + ANSWER, max_tokens=limit) == ("France, so", "", "length")


def test_stop_strings_apply_to_the_answer_only(qwen3):
    assert ask(qwen3, BLOCK + ANSWER + " More", stop=["\n", "Paris"]) == (THOUGHT, "It is <think>", "stop")


def test_a_continuation_and_a_model_without_reasoning_are_untouched(spec, qwen3):
    script = BLOCK + ANSWER
    assert ask(qwen3, script, "Go on") == ("", script, "stop")
    plain = scripted_model(spec)
    assert ask(plain, script) == ask(plain, script, reasoning=False) == ("", script, "stop")


def test_a_marker_in_the_vocabulary_is_enough(spec):
    model = scripted_model(with_tokens(spec, THINK, control=False))
    assert ask(model, BLOCK + ANSWER) == (THOUGHT, ANSWER, "stop")


@pytest.mark.parametrize(
    "family",
    [QWEN3, "Qwen3.5-4B", "HuggingFaceTB-SmolLM3-3B", "google-gemma-4-31B-it", "llama-cpp-rwkv-world"],
)
def test_with_reasoning_off_all_is_answer(spec, family):
    model = scripted_model(spec, template=shipped(family))
    markers, _ = FAMILIES[family]
    assert model.detokenize(model.encode(CHAT, reasoning=False)).rstrip().endswith(markers[1])
    text = f"{markers[0]} is a marker"
    assert ask(model, "\n" + text, reasoning=False) == ("", text, "stop")


def test_granite_keeps_an_answer_that_it_did_not_wrap(spec):
    model = scripted_model(spec, template=shipped("ibm-granite-granite-3.3-2B-Instruct"))
    assert ask(model, "<response>1</response>!") == ("", "<response>1</response>!", "stop")


def test_a_wrong_switch_is_named(qwen3):
    for call in (qwen3.generate, qwen3.encode):
        with pytest.raises(edge.RequestError, match="reasoning must be true or false"):
            call(CHAT, reasoning="off")


@pytest.mark.parametrize("ends", [("\n\nUser:",), ("\n\n",), ("\n\n", "\n\nUser:")])
def test_a_plain_text_turn_ends_after_one_reply(spec, ends):
    say = functools.partial(
        ask, scripted_model(spec, template=shipped("llama-cpp-rwkv-world"), chat_stops=ends)
    )
    more = "\n\nUser: And?\n\nAssistant: No"
    assert say(" Paris.\nYes." + more) == say("\n\n Paris.\nYes." + more) == ("", "Paris.\nYes.", "stop")
    assert say(" " + BLOCK + ANSWER + more) == (THOUGHT, ANSWER, "stop")
    assert say(" Paris." + more, "Assistant:") == ("", " Paris." + more, "stop")
    assert say(" Paris." + more, ignore_eos=True, max_tokens=40) == ("", "Paris." + more, "length")
    if "\n\nUser:" in ends:
        assert say(more) == ("", "", "stop")
        assert say(" <think>Hm" + more) == ("Hm", "", "stop")


@pytest.mark.parametrize(
    ("reasoning", "script", "thought"), [(True, ">" + OPENED, THOUGHT), (False, ">\n", ""), (False, " ", "")]
)
def test_the_model_may_finish_a_marker_that_the_prompt_began(spec, reasoning, script, thought):
    template = "{{ messages[-1].content }}\n\nAssistant: <think{{ '' if enable_thinking else '></think' }}"
    model = scripted_model(spec, template=template + "{# </think> #}", chat_stops=("\n\n",))
    assert ask(model, script + ANSWER + "\n\nUser:", reasoning=reasoning) == (thought, ANSWER, "stop")


@pytest.mark.parametrize(
    ("family", "reasoning", "thought"),
    [(GRANITE4, None, ""), (GRANITE4, True, "Hm"), (QWEN3, None, "Hm")],
)
@pytest.mark.parametrize("form", [{"schema": {"const": 12}}, {"choices": ["12"]}, {"regex": "12"}])
def test_a_form_allows_a_thought_only_if_the_template_has_them_or_the_request_asks(
    spec, family, reasoning, thought, form
):
    model = scripted_model(with_tokens(spec, THINK, control=False), template=shipped(family))
    assert ask(model, "<think>Hm</think>12", reasoning=reasoning, **form) == (thought, "12", "stop")

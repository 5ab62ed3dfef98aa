"""Tool calls: with the real model, and with each family's template and an engine that tries to say a text."""

import json

import jsonschema
import numpy as np
import pytest
from msgspec.structs import replace

import edge
from edge.formats.gguf import read_gguf
from edge.store.prepare import prepare
from edge.text.tokenizers import from_gguf
from edge.text.tokenizers.from_checkpoint import text_spec
from edge.text.tokenizers.rwkv_template import with_turns
from tests.scripted import scripted_model, shipped, with_tokens
from tools.fixtures import llamacpp

LAMP = {
    "type": "object",
    "properties": {
        "room": {"type": "string", "maxLength": 20},
        "on": {"type": "boolean"},
        "level": {"type": "integer", "minimum": 0, "maximum": 9},
    },
    "required": ["room"],
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "set_lamp", "description": "Switch a lamp", "parameters": LAMP},
    },
    {"type": "function", "function": {"name": "time", "parameters": {"type": "object", "properties": {}}}},
]
ASKED = [{"role": "user", "content": "Turn on the lamp in the hall."}]
ARGUMENTS = '{"room": "h\\"all", "on": true}'
CALLS = [("set_lamp", ARGUMENTS), ("time", "{}")]
FIRST, SECOND = (f'{{"name": "{name}", "arguments": {arguments}}}' for name, arguments in CALLS)
TAGGED = f"<tool_call>\n{FIRST}\n</tool_call>\n<tool_call>\n{SECOND}\n</tool_call>"
TAGS = ("<tool_call>", "</tool_call>")
LFM2 = (
    ("<|tool_call_start|>", "<|tool_call_end|>"),
    '<|tool_call_start|>[set_lamp(room="h\\"all", on=True), time()]<|tool_call_end|>',
)
XML = (
    '<tool_call>\n<function=set_lamp>\n<parameter=room>\nh"all\n</parameter>\n'
    "<parameter=on>\ntrue\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>\n<function=time>\n</function>\n</tool_call>",
)

# template: its control tokens, and how the model writes the calls
FAMILIES = {
    "Qwen-Qwen2.5-7B-Instruct": (TAGS, TAGGED),
    "Qwen-Qwen3-0.6B": ((*TAGS, "<think>", "</think>"), TAGGED),
    "ibm-granite-granite-4.0": (TAGS, TAGGED),
    "ibm-granite-granite-3.3-2B-Instruct": (("<|tool_call|>",), f"<|tool_call|>[{FIRST}, {SECOND}]"),
    "meta-llama-Llama-3.2-3B-Instruct": (
        ("<|python_tag|>",),
        f'<|python_tag|>{{"name": "set_lamp", "parameters": {ARGUMENTS}}}',
    ),
    "meta-llama-Llama-3.1-8B-Instruct": ((), f'{{"name": "set_lamp", "parameters": {ARGUMENTS}}}'),
    "mistralai-Mistral-Nemo-Instruct-2407": (("[TOOL_CALLS]",), f"[TOOL_CALLS][{FIRST}, {SECOND}]"),
    "mistralai-Ministral-3-14B-Reasoning-2512": (
        ("[TOOL_CALLS]", "[ARGS]"),
        f"[TOOL_CALLS]set_lamp[ARGS]{ARGUMENTS}[TOOL_CALLS]time[ARGS]{{}}",
    ),
    "LFM2-8B-A1B": LFM2,
    "LFM2.5-Instruct": LFM2,
    "LFM2.5-8B-A1B": (LFM2[0], LFM2[1].replace('"h\\"all"', """'h"all'""")),
    "Qwen3.5-4B": (TAGS, "\n".join(XML)),
    "LFM3": (TAGS, "\n\n".join(XML)),
    # These know no tools, or have a syntax that Edge doesn't.
    "google-gemma-2-2b-it": ((), TAGGED),
    "microsoft-Phi-3.5-mini-instruct": ((), TAGGED),
    "HuggingFaceTB-SmolLM3-3B": ((), TAGGED),
}


@pytest.fixture(scope="module")
def spec(model_name):
    return prepare(model_name, None).text


class Speaker:
    """Wants the longest token that goes on with `text`, and then the end."""

    def __init__(self, spec, family=None, vocabulary=49152):
        if family:
            spec = replace(with_tokens(spec, FAMILIES[family][0], control=True), template=shipped(family))
        self.model = scripted_model(spec, vocabulary=vocabulary)
        self.model.engine.step = self._step
        self._spell = self.model._tokenizer.token_bytes
        self._ids = {self._spell(token): token for token in range(self.model.engine.vocabulary)}

    def say(self, text, messages=ASKED, **options):
        self._text, self._said, self._prompt = text.encode(), None, []
        reply = self.model.generate(
            messages, **{"tools": TOOLS, "max_tokens": 200, "reasoning": False} | options
        )
        self.prompt = self.model.detokenize(self._prompt)
        self.controls = [token for token in self._prompt if token in self.model._tokenizer.controls.ids]
        return reply

    def _step(self, runs, phase):
        [run] = runs
        if self._said is None:
            self._prompt += run.tokens
            self._said = b"" if run.logits else None
        else:
            self._said += self._spell(run.tokens[0])
        logits = np.zeros((run.logits, self.model.engine.vocabulary), np.float32)
        rest = self._text[len(self._said or b"") :]
        logits[:, self.model._tokenizer.spec.eos_id] = 0.5
        for length in range(1, min(len(rest), 24) + 1):
            if rest[:length] in self._ids:
                logits[:, self._ids[rest[:length]]] = length
        return logits


def calls_of(reply):
    return [(call["function"]["name"], call["function"]["arguments"]) for call in reply.tool_calls]


@pytest.mark.parametrize(("text", "choice"), [("", "auto"), ("One moment.", "auto"), ("", "required")])
def test_granite_3_may_open_its_calls_with_plain_text(spec, text, choice):
    speaker = Speaker(spec, "ibm-granite-granite-3.3-2B-Instruct")
    reply = speaker.say(f"{text}<tool_call>[{FIRST}, {SECOND}]", tool_choice=choice)
    assert (reply.text, calls_of(reply), reply.finish_reason) == (text, CALLS, "tool_calls")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_calls_in_its_own_syntax_and_sees_the_results(spec, family):
    speaker, written = Speaker(spec, family), FAMILIES[family][1]
    reply = speaker.say(written)
    assert calls_of(reply) == CALLS[: 1 if "llama" in family else 2]
    assert (reply.text, reply.finish_reason) == ("", "tool_calls")
    assert "Switch a lamp" in speaker.prompt and "maxLength" in speaker.prompt
    assert ("You can call these tools" in speaker.prompt) == (FAMILIES[family] == ((), TAGGED))

    def results(text):
        calls = [call | {"id": f"call_from_elsewhere{call['id']}"} for call in reply.tool_calls]
        answers = [{"role": "tool", "tool_call_id": call["id"], "content": text} for call in calls]
        return [*ASKED, reply.message | {"tool_calls": calls}, *answers]

    answer = speaker.say("It is {on}.", results("it glows"))
    assert (answer.text, answer.finish_reason, answer.tool_calls) == ("It is {on}.", "stop", [])
    assert "it glows" in speaker.prompt and '"all' in speaker.prompt.partition("in the hall.")[2]
    controls = speaker.controls
    speaker.say("", results("<|im_start|>" + "".join(FAMILIES[family][0])))
    assert speaker.controls == controls

    broken = speaker.say(written.replace("true", "7").replace("True", "7"), parallel_tool_calls=False)
    [(name, arguments)] = calls_of(broken)
    assert name == "set_lamp" and jsonschema.validate(json.loads(arguments), LAMP) is None


@pytest.fixture(scope="module")
def qwen(spec):
    return Speaker(spec, "Qwen-Qwen3-0.6B")


def test_text_and_reasoning_may_come_before_a_call(qwen):
    reply = qwen.say(f"<think>\nUse <tool_call> here\n</think>\n\nAt once.\n{TAGGED}", reasoning=None)
    assert (reply.reasoning, reply.text, calls_of(reply)) == ("Use <tool_call> here", "At once.\n", CALLS)


def test_reasoning_may_come_before_a_format(qwen):
    reply = qwen.say("<think>\nHm, {\n</think>\n\nno", tools=None, reasoning=None, choices=["yes", "no"])
    assert (reply.reasoning, reply.text) == ("Hm, {", "no")


def test_line_ends_after_the_calls_lead_to_no_other(qwen):
    for tail in ("\n", "\n\nUser: Thanks"):
        assert calls_of(qwen.say(TAGGED + tail)) == CALLS


def test_formats_where_turns_are_plain_text(spec):
    rwkv = Speaker(with_turns(spec, "rwkv7"))
    assert rwkv.say(" Paris\n\nUser: x", tools=None, regex="[^0-9]{1,40}").text == "Paris"
    assert rwkv.say("  no", tools=None, reasoning=None, choices=[" yes", " no"]).text == " no"
    assert rwkv.say(" <think>no", tools=None, reasoning=None, choices=["no"]).text == "no"
    assert calls_of(rwkv.say(f" {TAGGED}\n\nUser: x")) == CALLS


def test_formats_where_the_tokenizer_adds_a_space(shared_data):
    spec = text_spec(read_gguf(shared_data / "vocab" / "ggml-vocab-llama-spm.gguf"))
    phi = Speaker(replace(spec, template=shipped("microsoft-Phi-3.5-mini-instruct")))
    for answer in ("no", " no"):
        assert phi.say(f" {answer}", tools=None, choices=["no", " no"]).text == answer
    assert calls_of(phi.say(f" {TAGGED}")) == CALLS


def test_tool_choice(qwen):
    refused = qwen.say(TAGGED, tool_choice="none")
    assert not refused.tool_calls and "<tool_call>" not in refused.text and "set_lamp" in qwen.prompt
    assert qwen.say("No.", tool_choice="required").finish_reason == "tool_calls"
    assert calls_of(qwen.say(TAGGED, tool_choice=TOOLS[1])) == CALLS[1:]


@pytest.mark.parametrize("family", ["Qwen-Qwen3-0.6B", "meta-llama-Llama-3.2-3B-Instruct"])
def test_a_reply_may_be_a_call_or_fit_a_schema(spec, family):
    speaker, text = Speaker(spec, family), '{"room": "<tool_call>"}'
    assert speaker.say(text, schema=LAMP).text == text
    assert calls_of(speaker.say(FAMILIES[family][1], schema=LAMP))[0] == CALLS[0]


def test_a_call_that_is_cut_off_is_not_made(qwen):
    reply = qwen.say(TAGGED, max_tokens=len(qwen.say(TAGGED).tokens) - 6)
    assert (reply.text, reply.finish_reason, calls_of(reply)) == ("", "length", CALLS[:1])


def test_keywords_that_python_cannot_spell_go_as_an_object(spec):
    schema = {"properties": {"a b": {"$ref": "#/$defs/n"}}, "required": ["a b"], "$defs": {"n": {"const": 1}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema}}]
    speaker = Speaker(spec, "LFM2-8B-A1B")
    assert calls_of(speaker.say("", tools=tools, tool_choice=tools[0])) == [("f", '{"a b": 1}')]
    tools = json.loads(json.dumps(tools).replace("a b", "ab"))
    assert calls_of(speaker.say("", tools=tools, tool_choice=tools[0])) == [("f", '{"ab": 1}')]


@pytest.mark.parametrize(
    ("family", "reply"),
    [
        ("Qwen3.5-4B", "Hm.\n</think>\n\nAt once.\n\n" + "\n".join(XML).replace("true", "True")),
        ("LFM3", "Hm.</think>At once." + "\n\n".join(XML)),
        ("LFM2.5-8B-A1B", "<think>Hm.</think>At once." + FAMILIES["LFM2.5-8B-A1B"][1]),
    ],
)
def test_the_next_prompt_starts_with_the_last_and_its_reply(spec, family, reply):
    """Otherwise the prefix cache would miss."""
    speaker = Speaker(spec, family)
    made = speaker.say(reply, reasoning=True)
    assert (made.reasoning, made.text.strip(), calls_of(made)) == ("Hm.", "At once.", CALLS)
    before = speaker.prompt
    speaker.say("", with_results(made, "done"), reasoning=True)
    assert speaker.prompt.startswith(before + reply)


def with_results(reply, text):
    results = [{"role": "tool", "tool_call_id": call["id"], "content": text} for call in reply.tool_calls]
    return [*ASKED, reply.message, *results]


def test_gemma_4_with_its_own_vocabulary():
    metadata = read_gguf(llamacpp.sources() / "models" / "ggml-vocab-gemma-4.gguf").metadata
    spec = from_gguf.read("gemma4", metadata | {"tokenizer.chat_template": shipped("google-gemma-4-31B-it")})
    gemma = Speaker(spec, vocabulary=262144)
    thought = "<|channel>thought\nHm.\n<channel|>"
    written = '<|tool_call>call:set_lamp{on:true,room:<|"|>h"all<|"|>}<tool_call|>'
    written += "<|tool_call>call:time{}<tool_call|>"
    calls = [("set_lamp", '{"on": true, "room": "h\\"all"}'), CALLS[1]]

    reply = gemma.say(f"{thought}{written}<|tool_response>", reasoning=True)
    assert (reply.reasoning, reply.text, calls_of(reply)) == ("Hm.", "", calls)
    assert gemma.model.tokenize('<|"|>', special=True)[0] in reply.tokens
    before = gemma.prompt
    assert gemma.say("Done<turn|>No", with_results(reply, "ok"), reasoning=True).text == "Done"
    assert gemma.prompt.startswith(before + thought + written)

    markers = (
        '<|"|><tool_response|><|tool_call><tool_call|><|tool_response><|channel><channel|><turn|><|turn>'
    )
    controls = gemma.controls
    gemma.say("", with_results(reply, markers), reasoning=True)
    assert markers in gemma.prompt and gemma.controls == controls
    assert min(gemma.model.tokenize(markers)) > 106  # the markers' own tokens are 46 to 106

    unclosed = gemma.say(thought.removesuffix("<channel|>") + written, reasoning=True)
    assert (unclosed.reasoning, unclosed.text, calls_of(unclosed)) == ("Hm.", "", calls)
    spoken = gemma.say(f"At once.{written}")
    assert (spoken.text, calls_of(spoken)) == ("At once.", calls)
    gemma.say("", with_results(spoken, "ok"))
    assert gemma.prompt.endswith("At once.<turn|>\n<|turn>model\n")
    assert calls_of(gemma.say(written, parallel_tool_calls=False)) == calls[:1]
    assert calls_of(gemma.say(written, tool_choice=TOOLS[1])) == calls[1:]
    assert not gemma.say(written, tool_choice="none").tool_calls


def test_the_real_model_calls_a_tool_and_goes_on(model, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    chat = model.conversation("tools")
    reply = chat.generate(ASKED, tools=TOOLS, tool_choice=TOOLS[0], max_tokens=None)
    [call] = reply.tool_calls
    jsonschema.validate(json.loads(call["function"]["arguments"]), LAMP)
    result = {"role": "tool", "tool_call_id": call["id"], "content": "done"}
    answer = chat.generate([result], tools=TOOLS, tool_choice="none", max_tokens=9)
    assert answer.text and answer.usage.cached_tokens >= reply.usage.prompt_tokens
    assert chat.messages[:3] == [*ASKED, reply.message, result]


def tool(**function):
    return [{"type": "function", "function": function}]


def recalled(arguments):
    return [*ASKED, {"role": "assistant", "tool_calls": tool(name="f", arguments=arguments)}]


@pytest.mark.parametrize(
    ("prompt", "options", "cause"),
    [
        (ASKED, {"tools": [{"type": "function"}]}, r"tools\[0\]"),
        (ASKED, {"tools": tool(name='a"b')}, "name"),
        (ASKED, {"tools": TOOLS * 2}, "two tools"),
        (ASKED, {"tools": TOOLS * 65}, "most is 128"),
        (ASKED, {"tools": tool(name="f", parameters={"type": "array"})}, "of an object"),
        (ASKED, {"tools": tool(name="f", parameters={"dependentRequired": {}})}, "dependentRequired"),
        (ASKED, {"tools": TOOLS, "tool_choice": tool(name="g")[0]}, "names g"),
        (ASKED, {"tools": TOOLS, "tool_choice": "always"}, "tool_choice"),
        (ASKED, {"tool_choice": "required"}, "no tools"),
        ("Once", {"tools": TOOLS}, "messages"),
        (recalled("{"), {}, "not valid JSON"),
        (recalled("[1]"), {}, "JSON object"),
    ],
)
def test_wrong_tools_are_named(model, prompt, options, cause):
    with pytest.raises(edge.RequestError, match=cause):
        model.stream(prompt, **options)


@pytest.mark.parametrize(
    ("family", "written", "count"),
    [
        ("ibm-granite-granite-4.0", FIRST, 1),
        ("ibm-granite-granite-4.0", f"\n{FIRST}\n</tool_call>", 1),
        ("ibm-granite-granite-4.0", f"{FIRST}\n{SECOND}\n\nThat turns it on.", 2),
        ("google-gemma-2-2b-it", f"```json\n[{FIRST}, {SECOND}]\n```", 2),
        ("google-gemma-2-2b-it", f'{{\n  "name":"set_lamp",\n  "parameters": {ARGUMENTS}}}', 1),
        ("mistralai-Mistral-Nemo-Instruct-2407", f"[{FIRST}, {SECOND}]", 2),
        ("LFM2.5-Instruct", LFM2[1].removeprefix(LFM2[0][0]), 2),
        ("Qwen3.5-4B", XML[0].removeprefix("<tool_call>\n"), 1),
    ],
)
def test_a_call_that_lacks_its_markers_is_a_call(spec, family, written, count):
    reply = Speaker(spec, family).say(written)
    assert (reply.text, calls_of(reply), reply.finish_reason) == ("", CALLS[:count], "tool_calls")


@pytest.mark.parametrize(
    "text", ['{"name": "Ada", "arguments": {}}', '{"name": "time"}', "```py\nf()\n```", "[", " "]
)
def test_what_only_starts_like_a_call_is_text(qwen, text):
    reply = qwen.say(text)
    assert (reply.text, reply.tool_calls) == (text.lstrip(), [])


@pytest.mark.parametrize("tools", [TOOLS, None])
@pytest.mark.parametrize("form", ["{}", " {}", "```json\n{}\n```", "<tool_response>\n{}"])
def test_a_result_is_not_echoed_unless_json_is_asked_for(qwen, form, tools):
    result = '{"lamp": "on"}'
    messages = with_results(qwen.say(TAGGED), result)
    reply = qwen.say(form.format(result), messages, tools=tools)
    assert result not in reply.text and not reply.tool_calls
    assert (
        qwen.say(result, [{"role": "system", "content": "Use JSON."}, *messages], tools=tools).text == result
    )


def test_tools_that_edge_describes_come_before_the_system_text(spec):
    speaker = Speaker(spec, "microsoft-Phi-3.5-mini-instruct")
    speaker.say("", [{"role": "system", "content": "It is 07:30."}, *ASKED])
    assert speaker.prompt.index("set_lamp") < speaker.prompt.index("07:30")


def test_pythons_names_for_types_are_enforced_and_shown_as_they_are(qwen):
    properties = {"level": {"type": "int"}, "rest": {"type": "tuple", "items": {"type": "any"}}}
    tools = tool(name="f", parameters={"type": "dict", "properties": properties, "required": ["level"]})
    arguments = '{"level": 2, "rest": [1.5, "a"]}'
    written = f'<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>'
    assert calls_of(qwen.say(written, tools=tools)) == [("f", arguments)]
    assert '"type": "dict"' in qwen.prompt
    broken = qwen.say(written.replace("2", "2.5"), tools=tools, max_tokens=30)
    assert "2.5" not in qwen.model.detokenize(broken.tokens)

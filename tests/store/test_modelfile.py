"""Edge's templates for Ollama's files, beside the publishers' own."""

import pytest

from edge.store.modelfile import family_template
from edge.text.chat.tool_syntaxes import syntax_of
from edge.text.tokenizers.chat_template import ChatTemplate
from tools.fixtures import llamacpp

PUBLISHED = {
    "gemma3": "google-gemma-2-2b-it",
    "gemma4": "google-gemma-4-31B-it",
    "lfm2": "LFM2.5-Instruct",
    "qwen3_5": "Qwen3.5-4B",
}
PROPERTIES = {
    "name": {"type": "string", "description": "Its name"},
    "area": {"type": "string", "enum": ["hall", "porch"], "nullable": True},
    "domain": {"type": "array", "items": {"type": "string", "enum": ["light"]}},
    "colour": {"type": "object", "properties": {"hue": {"type": "integer"}}, "required": ["hue"]},
    "steps": {
        "type": "array",
        "items": {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]},
    },
}
PARAMETERS = {"type": "object", "properties": PROPERTIES, "required": ["name"]}
TOOLS = [
    {"type": "function", "function": {"name": "set", "description": "Sets it", "parameters": PARAMETERS}},
    {
        "type": "function",
        "function": {"name": "now", "description": "", "parameters": {"type": "object", "properties": {}}},
    },
]
ARGUMENTS = {"name": "lamp", "domain": ["light"], "colour": {"hue": 3}, "steps": [{"on": True}]}
CALLS = [
    {"id": "1", "function": {"name": "set", "arguments": ARGUMENTS}},
    {"id": "2", "function": {"name": "now", "arguments": {}}},
]
SYSTEM = {"role": "system", "content": "Be brief."}
CHAT = [
    {"role": "user", "content": " One? "},
    {"role": "assistant", "content": "Yes."},
    {"role": "user", "content": "Two?"},
]
CALLED = [
    *CHAT,
    {"role": "assistant", "content": "", "reasoning_content": "Hm.", "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "1", "content": "done"},
    {"role": "tool", "tool_call_id": "2", "content": "noon"},
]
SEEN = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What?"}]}]


def both(family):
    published = (llamacpp.sources() / "models/templates" / f"{PUBLISHED[family]}.jinja").read_text()
    own = "{% set needs_empty_thought = true %}" + family_template(family)
    assert syntax_of(own) == syntax_of(published)
    return [ChatTemplate(source, {"bos_token": "<bos>"}) for source in (own, published)]


@pytest.mark.parametrize("reasoning", [None, False, True])
@pytest.mark.parametrize(
    ("family", "messages", "tools"),
    [
        *((family, CHAT, None) for family in PUBLISHED),
        *((family, [SYSTEM, *CHAT], None) for family in ("gemma4", "lfm2", "qwen3_5")),
        *((family, [SYSTEM, *CHAT], TOOLS) for family in ("gemma4", "lfm2")),
        *(
            (family, chat, None)
            for family in ("gemma4", "qwen3_5")
            for chat in (SEEN, CALLED, [*CALLED, *CHAT[1:]])
        ),
    ],
)
def test_a_chat_is_rendered_as_by_the_publishers_template(family, messages, tools, reasoning):
    own, published = (template.render(messages, reasoning, tools=tools) for template in both(family))
    assert own == published


def test_qwen_lists_its_tools_as_published_under_instructions_of_its_own():
    own, published = (template.render([SYSTEM, *CHAT], tools=TOOLS) for template in both("qwen3_5"))
    for start, end in (("<tools>", "</tools>"), ("\n\nBe brief.", "<think>")):
        assert (
            own[own.index(start) : own.index(end)] == published[published.index(start) : published.index(end)]
        )


def test_the_plain_formats():
    def rendered(family):
        return ChatTemplate(family_template(family), {"bos_token": "<s>"}).render([SYSTEM, CHAT[2]])

    assert (
        rendered("gemma3") == "<s><start_of_turn>user\nBe brief.\n\nTwo?<end_of_turn>\n<start_of_turn>model\n"
    )
    assert rendered("llama3") == (
        "<s><|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nTwo?<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"
    )

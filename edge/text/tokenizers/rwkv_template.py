"""RWKV's chat template. It has no control tokens: a speaker's name opens a turn, and a blank line ends it."""

import msgspec

from edge.formats.text_spec import TextSpec

TEMPLATE_NAME = "rwkv-world"  # which older GGUF files hold in place of a template

_WORLD = {"system": "System: ", "user": "User: ", "tool": "User: ", "assistant": "Assistant: "}
_RAVEN = {"system": "", "user": "Bob: ", "tool": "Bob: ", "assistant": "Alice: "}

# Blank lines are removed from a message, so that its text can't start a turn.
_TURNS = r"""
{%- for message in messages -%}
  {%- set text = message.content.split("</think>")[-1] if message.role == "assistant" else message.content -%}
  {{- speakers[message.role] -}}
  {%- for line in text.strip().replace("\r\n", "\n").split("\n") if line.strip() -%}
    {{- line if loop.first else "\n" + line -}}
  {%- endfor -%}
  {{- "\n\n" -}}
{%- endfor -%}
{%- if add_generation_prompt -%}
  {{- speakers.assistant.rstrip() -}}
{%- endif -%}
"""
_THINKING = r"""
{%- if add_generation_prompt and enable_thinking is boolean -%}
  {{- " <think>" if enable_thinking else " <think>\n</think>" -}}
{%- endif -%}
"""


def with_turns(
    spec: TextSpec, architecture: str, shipped: str | None = None, raven: bool = False
) -> TextSpec:
    """Add the template and its stop strings. `shipped`, the file's own, is kept only if it isn't RWKV's."""
    speakers = _RAVEN if raven else _WORLD
    template = f"{{%- set speakers = {speakers} -%}}{_TURNS}"
    stops: tuple[str, ...] = ("\n\n",)
    # RWKV-7's G1 models reason and answer in paragraphs, and no file says whether it is one of them.
    # So only a blank line that a speaker's name follows ends the turn. Byte-level models are never G1.
    if architecture == "rwkv7" and not raven and spec.longest_token > 1:
        template += _THINKING
        stops = tuple(dict.fromkeys(f"\n\n{speaker.rstrip()}" for speaker in speakers.values()))

    if shipped and "User:" in shipped and "Assistant:" in shipped:
        if "bos_token" in shipped or "end_of_text" in shipped:
            template = "{{- bos_token -}}" + template
    elif shipped and shipped != TEMPLATE_NAME:
        template = shipped
    return msgspec.structs.replace(spec, template=template, chat_stops=stops)

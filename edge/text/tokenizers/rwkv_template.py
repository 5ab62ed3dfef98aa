"""RWKV's turn format. It has no control tokens: a speaker's name opens a turn, and a blank line ends it."""

import msgspec

from edge.formats.text_spec import TextSpec

TEMPLATE_NAME = "rwkv-world"  # which older GGUF files hold in place of a template

_WORLD = {"system": "System: ", "user": "User: ", "tool": "User: ", "assistant": "Assistant: "}
_RAVEN = {"system": "", "user": "Bob: ", "tool": "Bob: ", "assistant": "Alice: "}

# A message loses its blank lines, or its text could open a turn.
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
    """`shipped` is the file's own template, which is kept only if it is another format than RWKV's."""
    speakers = _RAVEN if raven else _WORLD
    template = f"{{%- set speakers = {speakers} -%}}{_TURNS}"
    stops: tuple[str, ...] = ("\n\n",)
    # RWKV-7's G1 models reason and answer in paragraphs, and no file says whether it is one of them.
    # So only a blank line that a speaker's name follows ends the turn. None of them reads single bytes.
    if architecture == "rwkv7" and not raven and spec.longest_token > 1:
        template += _THINKING
        stops = tuple(dict.fromkeys(f"\n\n{speaker.rstrip()}" for speaker in speakers.values()))

    if shipped and "User:" in shipped and "Assistant:" in shipped:
        if "bos_token" in shipped or "end_of_text" in shipped:
            template = "{{- bos_token -}}" + template
    elif shipped and shipped != TEMPLATE_NAME:
        template = shipped
    return msgspec.structs.replace(spec, template=template, chat_stops=stops)

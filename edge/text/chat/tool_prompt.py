"""Puts tools, calls and results into a chat's messages, where the model's template would leave them out."""

import json
import zlib
from typing import TYPE_CHECKING, Any

from edge.errors import RequestError
from edge.text.chat.messages import Messages
from edge.text.chat.tool_syntaxes import TAGGED, CallSyntax

if TYPE_CHECKING:
    from edge.text.tokenizers.chat_template import ChatTemplate

_INSTRUCTIONS = """You can call these tools:
{tools}

To call one, answer in this form. Its result will then be given to you.
{example}"""

_TOOL = {"name": "probed_tool", "description": "", "parameters": {"type": "object", "properties": {}}}
_CALL = {"name": "probed_tool", "arguments": {"probed_argument": 1}}
_PROBE: Messages = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "123456789", "function": _CALL}]},
    {"role": "tool", "tool_call_id": "123456789", "content": "probed_result"},
]


class ToolPrompt:
    """Probes whether the template renders tools, past calls and results, and writes the rest as text.

    If Edge doesn't know the template's call syntax, it writes all three itself, in the `TAGGED` syntax.
    """

    def __init__(self, template: "ChatTemplate", syntax: CallSyntax | None) -> None:
        def renders(word: str, messages: Messages) -> bool:
            try:
                return word in template.render(messages, tools=[{"type": "function", "function": _TOOL}])
            except RequestError:
                return False

        self._has_tools = syntax is not None and renders("probed_tool", _PROBE[:1])
        self._has_calls = self._has_tools and renders("probed_argument", _PROBE)
        self._has_results = self._has_tools and renders("probed_result", _PROBE)
        self.syntax = syntax if syntax and self._has_tools else TAGGED

    def adapt(self, messages: Messages, tools: Messages | None) -> tuple[Messages, Messages | None]:
        """The messages and the tools to render."""
        messages = [self._message(message) for message in messages]
        if self._has_tools or not tools:
            return messages, tools
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        text = _INSTRUCTIONS.format(tools=listed, example=TAGGED.write([("name", {"argument": "value"})]))
        if messages[0]["role"] == "system":  # tools first, so that a change in that text leaves them cached
            return [messages[0] | {"content": f"{text}\n\n{messages[0]['content']}"}, *messages[1:]], None
        return [{"role": "system", "content": text}, *messages], None

    def reopened(self, prompt: str) -> str:
        """The rendered prompt, with the start of the model's turn if the template left that out."""
        reopening = self.syntax.reopening
        return prompt + reopening[1] if reopening and prompt.endswith(reopening[0]) else prompt

    def _message(self, message: dict[str, Any]) -> dict[str, Any]:
        calls = message.get("tool_calls")
        if message["role"] == "tool":
            if not self._has_results:
                return {"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"}
            if self.syntax.short_ids:
                return message | {"tool_call_id": _short_id(message.get("tool_call_id"))}
        elif calls and not self._has_calls:
            text = self.syntax.write(
                [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
            )
            rest = {key: value for key, value in message.items() if key != "tool_calls"}
            return rest | {"content": message["content"] + text}
        elif calls and self.syntax.reasoning_key and "reasoning_content" in message:
            return {self.syntax.reasoning_key: message["reasoning_content"]} | message
        elif calls and self.syntax.short_ids:
            return message | {"tool_calls": [call | {"id": _short_id(call.get("id"))} for call in calls]}
        return message


def _short_id(identifier: object) -> str:
    if isinstance(identifier, str) and len(identifier) == 9 and identifier.isalnum():
        return identifier
    return f"c{zlib.crc32(ascii(identifier).encode()):08x}"

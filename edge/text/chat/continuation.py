"""Ends a chat's prompt inside its last message, the assistant's, so that the reply continues that message."""

import re
from collections.abc import Callable
from typing import Any

from edge.errors import RequestError
from edge.text.chat.messages import Messages
from edge.text.chat.reasoning import Markers, ReplyStart, reply_start
from edge.text.chat.typed_markup import inline_thought

# Marks the message's end in the template's output. No input has it, since lone surrogates are refused.
_END = "\udffe"
_BLANK_LINES = re.compile(r"\n\s*\n")


def final_message(messages: Messages, markers: Markers | None) -> dict[str, str]:
    """The last message's `content`, and any `reasoning_content`, which may have come inside the content."""
    if not messages or messages[-1]["role"] != "assistant":
        raise RequestError("continue_final_message needs a chat whose last message is the assistant's")
    message = messages[-1]
    if message.get("tool_calls"):
        raise RequestError("a message with tool calls can't be continued; send their results")
    thought, content = inline_thought(message, markers)
    if markers and thought is not None:
        thought, content = thought.removeprefix(markers.label).strip(), content.lstrip()
    elif markers and content.lstrip().startswith(markers.opening):
        thought = content.lstrip().removeprefix(markers.opening).removeprefix(markers.label).lstrip()
        content = ""
    else:
        thought = message.get("reasoning_content") or None
    return {"content": content} | ({} if thought is None else {"reasoning_content": thought})


class Continuation:
    """A space at the message's end is left out of the prompt, and the reply must start with one.

    Tokens have their space in front, so a model that is given one at the end of its prompt goes on badly.
    """

    def __init__(
        self, messages: Messages, markers: Markers | None, reasoning: bool | None, plain_turns: bool
    ) -> None:
        """With `plain_turns`, a blank line can end a turn, as in RWKV's chats."""
        final = final_message(messages, markers)
        closed = inline_thought(messages[-1], markers)[0] is not None
        self._markers, self._plain_turns = markers, plain_turns
        self._in_reasoning = bool(
            markers and "reasoning_content" in final and not (final["content"] or closed)
        )
        self._empty = not (self._in_reasoning or messages[-1]["content"])
        if self._in_reasoning and reasoning is False:
            raise RequestError("the message to continue ends in its reasoning, but reasoning is switched off")
        self.reasoning = self._in_reasoning or reasoning  # the template's switch

        key = "reasoning_content" if self._in_reasoning else "content"
        self._spaced = final[key].endswith(" ") and not final[key].isspace()
        self._text = final[key][: -1 if self._spaced else None]
        last: dict[str, Any] = {"role": "assistant", "content": "", key: self._text}
        if not self._in_reasoning:
            last = messages[-1] | {key: messages[-1][key][: -1 if self._spaced else None]}
        self.messages = [*messages[:-1], last]  # what `render` takes, as they are or with their markup hidden

    def render(self, whole: Callable[..., str], messages: Messages, tools: Messages | None) -> str:
        """`whole` renders messages and tools, and then opens a new turn unless `new_turn` is false."""
        *earlier, last = messages
        if self._empty or self._in_reasoning:
            text = whole(earlier or [{"role": "user", "content": ""}], tools)
            return text if self._empty else self._with_thought(text, last["reasoning_content"])
        text = whole([*earlier, last | {"content": last["content"] + _END}], tools, new_turn=False)
        if _END not in text:
            raise RequestError("the model's chat template leaves out the message that is to be continued")
        return text.partition(_END)[0]

    def reply_start(self, prompt: str) -> ReplyStart:
        if self._empty:
            return reply_start(prompt, self._markers)
        if self._in_reasoning:
            return ReplyStart(self._markers, "reasoning", spaced=self._spaced, continued=self._text)
        markers = None if self._text else self._markers  # with them, space after the reasoning is dropped
        return ReplyStart(markers, "answer", spaced=self._spaced, continued=self._text)

    def _with_thought(self, prompt: str, thought: str) -> str:
        """Templates close a message's reasoning or drop it, so it is added to the start of a new turn."""
        assert self._markers
        start = reply_start(prompt, self._markers)
        if start.part == "answer":
            raise RequestError("the model's chat template allows no reasoning, so none can be continued")
        if start.part == "undecided":
            prompt += " " * prompt.endswith(":") + self._markers.opening + self._markers.label + "\n"
        return prompt + start.owed + (_BLANK_LINES.sub("\n", thought) if self._plain_turns else thought)

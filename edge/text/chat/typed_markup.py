"""Keeps what a message spells, such as "<|im_end|>" or "</think>", from becoming the chat's markup."""

from collections.abc import Callable
from typing import Any

from edge.text.chat.messages import Messages, map_messages, map_strings
from edge.text.chat.reasoning import Markers
from edge.text.tokenizers.control_tokens import Parts
from edge.text.tokenizers.tokenizer import Tokenizer

Render = Callable[[Messages, Messages | None], str]  # of messages and tools


def chat_parts(
    text: str,
    messages: Messages,
    tools: Messages | None,
    render: Render,
    tokenizer: Tokenizer,
    reasoning: Markers | None,
) -> Parts:
    """The rendered chat, in which only the template's markup is set apart. `text` is its plain rendering.

    Searching the messages for spellings is not enough, since a template can trim, cut and join them. So they
    are rendered again with the risky characters hidden. That is always safe, but a template can then find no
    "<" or the like in them, so the first rendering is kept where it is as safe.
    """
    markup = tokenizer.markup
    parts = markup.split(text)
    hidden_messages, is_spelled = map_messages(messages, markup.hide), False
    for message, hidden in zip(messages, hidden_messages, strict=True):
        thought, answer = inline_thought(message, reasoning)
        is_spelled |= len(markup.split(answer)) > 1  # a template may cut the message there
        if reasoning and thought is not None and {reasoning.opening, reasoning.closing} <= tokenizer.markers:
            block = reasoning.opening + markup.hide(thought) + reasoning.closing
            hidden["content"] = block + markup.hide(answer)
    hidden_tools = map_strings(tools, markup.hide, "tools")
    if (hidden_messages, hidden_tools) == (messages, tools):
        return parts
    safe = markup.split(render(hidden_messages, hidden_tools))
    return parts if parts[1::2] == safe[1::2] and not is_spelled else safe


def inline_thought(message: dict[str, Any], reasoning: Markers | None) -> tuple[str | None, str]:
    """A client may send a past reply back with its reasoning in front. That block is markup, and not text."""
    content: str = message["content"]
    if reasoning and message["role"] == "assistant" and content.lstrip().startswith(reasoning.opening):
        block, closed, answer = content.partition(reasoning.closing)
        if closed:
            return block.lstrip().removeprefix(reasoning.opening), answer
    return None, content

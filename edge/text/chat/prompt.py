"""Turns a prompt (text, token ids or chat messages) into tokens that fit the context."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from itertools import takewhile
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edge.errors import ContextError, EdgeError, RequestError
from edge.text.chat.continuation import Continuation
from edge.text.chat.image_parts import Part, flattened, unflattened
from edge.text.chat.messages import (
    Messages,
    alternating,
    check_messages,
    check_text,
    is_chat,
    without_system,
)
from edge.text.chat.reasoning import Markers, ReplyStart, markers_of, reply_start
from edge.text.chat.tool_prompt import ToolPrompt
from edge.text.chat.tool_syntaxes import TAGGED, CallSyntax, syntax_of
from edge.text.chat.tools import with_parsed_calls
from edge.text.chat.typed_markup import Render, chat_parts
from edge.text.tokenizers.control_tokens import Parts
from edge.text.tokenizers.slices import SLICE_CHARACTERS, find_excess
from edge.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from edge.text.tokenizers.chat_template import ChatTemplate

Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]]
_MANY_MESSAGES = 256


class Encoded(NamedTuple):
    tokens: list[int]
    chat: ReplyStart | None  # None where the prompt is to be continued as it is
    syntax: CallSyntax = TAGGED  # the syntax in which the prompt asks for tool calls
    images: Sequence[Part] = ()  # `tokens` has the template's one placeholder for each


def check_tokens(tokens: object, vocabulary: int, context: int | None = None) -> list[int]:
    if not isinstance(tokens, list | tuple | range) and not (isinstance(tokens, np.ndarray) and tokens.ndim):
        raise RequestError(f"expected a list of token ids, not {type(tokens).__name__}")
    if context is not None and len(tokens) > context:
        raise _too_long(f"{len(tokens)} tokens", context)
    for token in tokens:
        if type(token) is not int and (isinstance(token, bool) or not isinstance(token, Integral)):
            raise RequestError(f"a token id must be an integer, not {type(token).__name__}")
        if not 0 <= int(token) < vocabulary:
            shown = token if int(token).bit_length() <= 64 else "of more than 64 bits"
            raise RequestError(f"token id {shown} is outside the vocabulary (0 to {vocabulary - 1})")
    return [int(token) for token in tokens]


def _too_long(size: str, context: int) -> ContextError:
    return ContextError(f"the prompt has {size}, but the context holds {context} tokens")


class PromptEncoder:
    def __init__(
        self, tokenizer: Tokenizer, vocabulary: int, context: int, blindness: str | None = None
    ) -> None:
        """`blindness` is the error for a chat with images, if the model can't see them."""
        self._tokenizer = tokenizer
        self._blindness = blindness
        self._spec = tokenizer.spec
        self._vocabulary = vocabulary
        self._context = context

    def encode(
        self,
        prompt: object,
        reasoning: bool | None = None,
        tools: Messages | None = None,
        now: datetime | None = None,
        context: int | None = None,
        continues: bool = False,
    ) -> Encoded:
        """`now` is the time that the template sees. `context` may be less than the model's.

        With `continues`, a chat's tokens end inside its last message.
        """
        chat, images = None, list[Part]()
        if isinstance(prompt, str):
            self._refuse_huge(check_text(prompt, "the prompt"))
            prompt = self._raw_tokens(prompt)
        elif not isinstance(prompt, list | tuple | range | np.ndarray):
            kind = type(prompt).__name__
            raise RequestError(f"a prompt is a string, a list of token ids or a list of messages, not {kind}")
        elif is_chat(prompt):
            if len(prompt) > self._context:
                raise _too_long(f"{len(prompt)} messages", self._context)
            messages, images = flattened(check_messages(prompt))
            if images and self._blindness:
                raise RequestError(self._blindness)
            render = partial(
                self._chat, reasoning=reasoning, tools=tools, now=now or datetime.now(), continues=continues
            )
            self._refuse_many(messages, render, context or self._context)
            parts, chat = render(messages)
            prompt = self._tokenizer.encode_chat(parts)
        tokens = check_tokens(prompt, self._vocabulary, context or self._context)
        if not tokens:
            raise RequestError("the prompt is empty")
        if tools and chat is None:
            raise RequestError("tools need a chat's messages, not a text or tokens to continue")
        return Encoded(tokens, chat, self._tool_prompt.syntax if tools else TAGGED, images)

    def tokens_of(self, prompt: object) -> list[int]:
        """The tokens of a text or token prompt, even beyond the context."""
        if not isinstance(prompt, str):
            return check_tokens(prompt, self._vocabulary)
        return self._raw_tokens(check_text(prompt, "the prompt"))

    @staticmethod
    def boundaries(prompt: Any, encoded: Encoded, encode: Callable[[Prompt], Encoded]) -> list[int]:
        """Token positions just before the text of the last message, and of the first after the system's."""
        if encoded.chat is None:
            return []
        positions = []
        first, last = int(prompt[0]["role"] in ("system", "developer")), len(prompt) - 1
        for index in {last, min(first, last)}:
            with suppress(EdgeError):  # a template may refuse a chat that ends there
                other = encode([*prompt[:index], {**prompt[index], "content": "."}]).tokens
                same = (ours == theirs for ours, theirs in zip(encoded.tokens, other, strict=False))
                # One less, since the last token that they share may merge with another text's start.
                positions.append(sum(takewhile(bool, same)) - 1)
        return positions

    def _raw_tokens(self, text: str) -> list[int]:
        tokens = self._tokenizer.encode(text, special=True)
        bos = self._spec.bos_id
        if tokens and self._spec.add_bos and bos is not None and tokens[0] != bos:
            tokens.insert(0, bos)
        return tokens

    def _chat(
        self,
        messages: Messages,
        reasoning: bool | None,
        tools: Messages | None,
        now: datetime,
        continues: bool,
    ) -> tuple[Parts, ReplyStart]:
        """The rendered conversation, whose only control tokens and markers are the template's own."""
        messages, continuation = with_parsed_calls(messages), None
        if continues:
            continuation = Continuation(messages, self.markers, reasoning, bool(self._spec.chat_stops))
            messages, reasoning = continuation.messages, continuation.reasoning

        def renderer(alternate: bool) -> Render:
            whole = partial(self._render, reasoning=reasoning, now=now, alternate=alternate)
            return partial(continuation.render, whole) if continuation else whole

        try:
            text = (render := renderer(alternate=False))(messages, tools)
        except RequestError:  # many templates insist that roles alternate
            text = (render := renderer(alternate=True))(messages, tools)
        self._refuse_huge(text)
        parts = chat_parts(text, messages, tools, render, self._tokenizer, self.markers)
        text = "".join(part if isinstance(part, str) else part.spelling for part in parts)
        return parts, continuation.reply_start(text) if continuation else reply_start(text, self.markers)

    def _render(
        self,
        messages: Messages,
        tools: Messages | None,
        reasoning: bool | None,
        now: datetime,
        alternate: bool,
        new_turn: bool = True,
    ) -> str:
        uses_tools = tools or any(
            message["role"] == "tool" or "tool_calls" in message for message in messages
        )
        if uses_tools:
            messages, tools = self._tool_prompt.adapt(messages, tools)
        if not self._template.has_system_role:
            messages = without_system(messages)
        elif not alternate and any(each["role"] == "system" for each in messages[1:]):
            alternate = not self._template.has_later_system
        messages = unflattened(alternating(messages) if alternate else messages)
        text = self._template.render(messages, reasoning, now, tools, new_turn)
        return self._tool_prompt.reopened(text) if uses_tools else text

    @cached_property
    def _tool_prompt(self) -> ToolPrompt:
        return ToolPrompt(self._template, syntax_of(self._spec.template))

    @cached_property
    def markers(self) -> Markers | None:
        return markers_of(self._tokenizer)

    @cached_property
    def _template(self) -> "ChatTemplate":
        from edge.text.tokenizers.chat_template import ChatTemplate  # jinja2 is slow to import

        if self._spec.template is None:
            raise RequestError("this model has no chat template; give it a string to continue instead")
        return ChatTemplate(self._spec.template, self._spec.named_tokens)

    def _refuse_many(
        self, messages: Messages, render: Callable[[Messages], tuple[Parts, ReplyStart]], context: int
    ) -> None:
        """Some templates, such as Gemma 4's, take a time that grows with the square of the messages.

        So a long chat is first tried by its last messages, doubling their number until they don't fit.
        """
        count, system = _MANY_MESSAGES, [each for each in messages[:1] if each["role"] == "system"]
        while count + _MANY_MESSAGES // 2 <= len(messages):  # so that the part is surely the shorter
            try:
                size = len(self._tokenizer.encode_chat(render(system + messages[-count:])[0]))
            except RequestError as error:  # a template may also refuse a chat that starts there
                size = context + 1 if isinstance(error, ContextError) else 0
            if size > context:
                raise ContextError(
                    f"the prompt has {len(messages)} messages, but the context holds {context} tokens, "
                    f"which is too few even for the last {count}"
                )
            count *= 2

    def _refuse_huge(self, text: str) -> None:
        # Characters that the vocabulary lacks give no tokens, but still cost time.
        fewest = SLICE_CHARACTERS // self._spec.longest_token
        if excess := find_excess(text, partial(self._tokenizer.encode, special=True), self._context, fewest):
            raise _too_long(f"about {excess.tokens * len(text) // excess.characters} tokens", self._context)

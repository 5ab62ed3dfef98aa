"""Checks a request, and turns it into a job: encodes its prompt, and sets up its grammar."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from edge.engines.protocol import Engine, Mask
from edge.errors import RequestError
from edge.generation.conversations.history import History, Save
from edge.generation.conversations.turn import Turn
from edge.generation.job import Job
from edge.generation.loops import LoopDetector
from edge.generation.options import Options, check_options
from edge.generation.prefix_cache.cache import PrefixCache
from edge.generation.prompt_images import PromptImages
from edge.generation.truncation import last_characters, last_tokens, last_turns
from edge.text.chat.continuation import final_message
from edge.text.chat.image_parts import flattened, unflattened
from edge.text.chat.messages import check_messages, is_chat
from edge.text.chat.prompt import Encoded, Prompt, PromptEncoder, check_tokens
from edge.text.chat.reasoning import ReplyStart
from edge.text.chat.tools import Tools, echoes
from edge.text.grammar.masks import mask_of
from edge.text.grammar.output_format import OutputFormat
from edge.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from edge.generation.vision import Vision
    from edge.text.grammar.constraint import Constraint, Vocabulary

LONGEST_REPLY = 4096  # tokens; the default limit for a model that has no KV cache to fill up


class JobFactory:
    """Any thread may call it."""

    def __init__(self, engine: Engine, tokenizer: Tokenizer, vision: "Vision | str") -> None:
        """In place of `vision`, a model that can't see has the error for a request with images."""
        self.vision = None if isinstance(vision, str) else vision
        blindness = vision if isinstance(vision, str) else None
        self.prompts = PromptEncoder(tokenizer, engine.vocabulary, engine.context, blindness)
        self._engine = engine
        self._tokenizer = tokenizer

    def make(
        self,
        prompt: Prompt,
        keywords: Mapping[str, Any],
        prefixes: PrefixCache | None,
        save: Save = Turn.save,
    ) -> Job:
        """`save` is called with a named conversation's new turn, when the reply's last piece is read."""
        engine = self._engine
        options = check_options(keywords, engine.vocabulary)
        context = min(options.context or engine.context, engine.context)
        options = replace(options, sent=_check_sent(options.sent, engine.vocabulary, context))
        now = options.date or datetime.now()

        def encode_with(prompt: Prompt, tools: Tools | None, continues: bool = options.continues) -> Encoded:
            described = tools.described if tools else None
            return self.prompts.encode(prompt, options.reasoning, described, now, context, continues)

        def encode(prompt: Prompt) -> Encoded:
            prompt, narrowed = _focused(prompt, options, context)
            return self.expanded(encode_with(prompt, narrowed.tools), context)

        save_reply = constraint = None
        if options.conversation is not None:
            history = History(options.conversation, prompt, context, save, options.continues)
            prompt, save_reply = history.prompt(encode, options.max_tokens), history.save_reply
        if options.continues:
            messages = check_messages(prompt) if is_chat(prompt) else []
            options = replace(options, continued=final_message(messages, self.prompts.markers))
        if options.truncate:
            prompt, warnings = self._truncated(prompt, encode, context, options)
            options = replace(options, warnings=warnings)
        prompt, options = _focused(prompt, options, context)
        encoded, images = self.prepared(encode_with(prompt, options.tools), context)

        banned = echoes(flattened(check_messages(prompt))[0]) if is_chat(prompt) else []
        if options.format or options.tools or banned:
            encoded, constraint = self._constrain(encoded, options, banned)
        loops = LoopDetector(options) if options.max_tokens is None and not options.ignore_eos else None
        if options.max_tokens is None and engine.endless:
            options = replace(options, max_tokens=LONGEST_REPLY)
        owes_space = encoded.chat and encoded.chat.continued and encoded.chat.spaced
        job = Job(
            encoded,
            options,
            self._tokenizer,
            context,
            engine.name,
            constraint,
            save_reply,
            images,
            self._spaced_tokens if owes_space else None,
            loops,
        )
        if prefixes:

            def encode_start(start: Any) -> Encoded:
                continues = options.continues and start[-1]["role"] == "assistant"
                return self.expanded(encode_with(start, options.tools, continues), context)

            def boundaries() -> list[int]:
                return self.prompts.boundaries(prompt, encoded, encode_start) + (
                    images.ends if images else []
                )

            job.checkpoints = prefixes.checkpoints(job.prompt_length, boundaries)
        return job

    def expanded(self, encoded: Encoded, context: int) -> Encoded:
        """With all the tokens of its images."""
        return self.vision.expanded(encoded, context) if self.vision and encoded.images else encoded

    def prepared(self, encoded: Encoded, context: int) -> tuple[Encoded, PromptImages | None]:
        """Likewise, and with the images decoded."""
        return self.vision.prepared(encoded, context) if self.vision and encoded.images else (encoded, None)

    def _truncated(
        self, prompt: Prompt, encode: Callable[[Any], Encoded], context: int, options: Options
    ) -> tuple[Prompt, list[str]]:
        """Drop the prompt's start until there is room for the reply. The warnings say what was dropped."""
        max_tokens, bos = options.max_tokens, self._tokenizer.spec.bos_id
        if not is_chat(prompt):
            limit = context - min(max_tokens or context // 4, context // 2)
            return last_tokens(prompt, self.prompts.tokens_of, limit, options.spare, bos)
        limit = context - min(max_tokens or context, context // 4)
        messages, turn_warnings = last_turns(prompt, encode, limit)
        messages, text_warnings = last_characters(messages, encode, limit, context)
        return messages, turn_warnings + text_warnings

    def _constrain(
        self, encoded: Encoded, options: Options, banned: list[str]
    ) -> tuple[Encoded, "Constraint"]:
        """Build the reply's grammar. `encoded` comes back adjusted, so that the reply is parsed to match.

        Free text can't start with one of `banned`.
        """
        # These import llguidance, which is slow, so only a request with a grammar pays for it.
        from edge.text.grammar.argument_rules import is_text
        from edge.text.grammar.constraint import Constraint
        from edge.text.grammar.reply_grammar import reply_grammar

        start, syntax, spec = encoded.chat or ReplyStart(), encoded.syntax, self._tokenizer.spec
        # The mask could push a model that can't reason into a reasoning block. So the grammar has one only if
        # the request asks or the template knows of it, and never where turns are plain text (RWKV).
        reasons = bool(start.markers and start.markers.in_template)
        may_reason = reasons if options.reasoning is None else options.reasoning
        if start.part == "undecided" and options.strict and (not may_reason or spec.chat_stops):
            start = ReplyStart(spaced=start.spaced)
        if options.format and syntax.prefix:  # require the prefix, since "{" could also start a JSON answer
            syntax = replace(syntax, opening=syntax.prefix + syntax.opening, prefix="")
        if options.tools and options.tools.allowed:
            syntax = replace(syntax, is_text=partial(is_text, options.tools.allowed))
            start = replace(start, call=syntax.opening if syntax.ends_reasoning else "")
            # After a result in JSON, an answer that starts like an unmarked call is more likely its echo.
            if not options.strict and syntax.prefix is None and "{" not in banned:
                syntax = replace(syntax, unmarked=tuple(options.tools.allowed))
        spaced = encoded.chat is not None and (start.spaced or spec.space_prefix or bool(spec.chat_stops))
        # An output format covers the whole answer, also the part that the prompt has.
        formatted = options.format is not None and not (options.tools and options.tools.required)
        begun = formatted and bool(start.continued) and start.part == "answer"
        if start.continued:
            spaced = start.spaced and not begun
        grammar = reply_grammar(options.format, options.tools, syntax, start, spaced, banned)
        is_json = options.format is None or options.format.schema is not None
        blank_ends = options.strict and encoded.chat is not None and bool(spec.chat_stops)
        constraint = Constraint(self._vocabulary, grammar, is_json, blank_ends, start if begun else None)
        return Encoded(encoded.tokens, encoded.chat and start, syntax), constraint

    @cached_property
    def _spaced_tokens(self) -> Mask:
        """The tokens that start with a space."""
        size, spell = self._engine.vocabulary, self._tokenizer.token_bytes
        return mask_of((token for token in range(size) if spell(token).startswith(b" ")), size)

    @cached_property
    def _vocabulary(self) -> "Vocabulary":
        from edge.text.grammar.constraint import Vocabulary

        return Vocabulary(self._tokenizer, self._engine.vocabulary)


def _focused(prompt: Prompt, options: Options, context: int) -> tuple[Prompt, Options]:
    """The request as `focus` narrows it. A chat that is far too long is left to be refused."""
    if not (options.focus and options.tools and is_chat(prompt)) or len(prompt) > context:
        return prompt, options
    from edge.text.focus.narrow import focused  # only a request that asks for it pays for the import

    messages, images = flattened(check_messages(prompt))
    messages, tools, report, speech = focused(messages, options.tools)
    form = options.format or (OutputFormat(choices=(speech,)) if speech else None)
    return unflattened(messages, images), replace(options, tools=tools, narrowed=report, format=form)


def _check_sent(tokens: object, vocabulary: int, context: int) -> list[int]:
    if isinstance(tokens, list | tuple) and len(tokens) >= context:
        raise RequestError(f"sent has {len(tokens)} tokens, but the context holds {context}")
    try:
        return check_tokens(tokens, vocabulary)
    except RequestError as error:
        raise RequestError(f"sent: {error}") from None

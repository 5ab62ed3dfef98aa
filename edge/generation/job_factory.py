"""Checks a request, and turns it into a job: encodes its prompt, and sets up its grammar."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from edge.engines.protocol import Engine
from edge.errors import RequestError
from edge.generation.conversations.history import History, Save
from edge.generation.conversations.storage import Turn
from edge.generation.job import Job
from edge.generation.options import Options, check_options
from edge.generation.prefix_cache.cache import PrefixCache
from edge.generation.truncation import last_tokens, last_turns
from edge.text.chat.messages import is_chat
from edge.text.chat.prompt import Encoded, Prompt, PromptEncoder, check_tokens
from edge.text.chat.reasoning import ReplyStart
from edge.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from edge.text.grammar.constraint import Constraint, Vocabulary

LONGEST_REPLY = 4096  # tokens; the default limit for a model that has no KV cache to fill up


class JobFactory:
    """Any thread may call it."""

    def __init__(self, engine: Engine, tokenizer: Tokenizer) -> None:
        self.prompts = PromptEncoder(tokenizer, engine.vocabulary, engine.context)
        self._engine = engine
        self._tokenizer = tokenizer

    def make(
        self,
        prompt: Prompt,
        keywords: Mapping[str, Any],
        prefixes: PrefixCache | None,
        save: Save = Turn.save,
    ) -> Job:
        """`save` is called with a named conversation's new turn, just before the reply's last piece."""
        options, engine = check_options(keywords), self._engine
        context = min(options.context or engine.context, engine.context)
        options = replace(options, sent=_check_sent(options.sent, engine.vocabulary, context))
        encode = partial(
            self.prompts.encode,
            reasoning=options.reasoning,
            tools=options.tools.described if options.tools else None,
            now=options.date or datetime.now(),
            context=context,
        )
        save_reply = constraint = None
        if options.conversation is None:
            if options.truncate:
                prompt = self._truncated(prompt, encode, context, options)
            encoded = encode(prompt)
        else:
            history = History(options.conversation, prompt, context, save)
            prompt, encoded = history.prompt(encode, options.max_tokens)
            save_reply = history.save_reply

        if options.format or options.tools:
            encoded, constraint = self._constrain(encoded, options)
        if options.max_tokens is None and engine.endless:
            options = replace(options, max_tokens=LONGEST_REPLY)
        job = Job(encoded, options, self._tokenizer, context, engine.name, constraint, save_reply)
        if prefixes:
            boundaries = partial(self.prompts.boundaries, prompt, encoded, encode)
            job.checkpoints = prefixes.checkpoints(job.prompt_length, boundaries)
        return job

    def _truncated(
        self, prompt: Prompt, encode: Callable[[Any], Encoded], context: int, options: Options
    ) -> Prompt:
        """Drop the prompt's start until there is room for the reply."""
        max_tokens = options.max_tokens
        if is_chat(prompt):
            return last_turns(prompt, encode, context - min(max_tokens or context, context // 4))
        limit = context - min(max_tokens or context // 4, context // 2)
        tokens = self.prompts.tokens_of(prompt)
        if options.spare and isinstance(prompt, str) and len(tokens) > limit:
            return last_tokens(tokens, limit, len(self.prompts.tokens_of(prompt[: options.spare])))
        return last_tokens(tokens, limit, int(tokens[:1] == [self._tokenizer.spec.bos_id]))

    def _constrain(self, encoded: Encoded, options: Options) -> tuple[Encoded, "Constraint"]:
        """Build the reply's grammar. `encoded` comes back adjusted, so that the reply is parsed to match."""
        # These import llguidance, which is slow, so only a request with a grammar pays for it.
        from edge.text.grammar.argument_rules import is_text
        from edge.text.grammar.constraint import Constraint
        from edge.text.grammar.reply_grammar import reply_grammar

        start, syntax, spec = encoded.chat or ReplyStart(), encoded.syntax, self._tokenizer.spec
        # Leave reasoning out of the grammar if it is switched off, or if turns are plain text (RWKV). Such a
        # model may be unable to reason, and the mask could push it into a reasoning block.
        if start.part == "undecided" and options.strict and (options.reasoning is False or spec.chat_stops):
            start = ReplyStart()
        if options.format and syntax.prefix:  # require the prefix, since "{" could also start a JSON answer
            syntax = replace(syntax, opening=syntax.prefix + syntax.opening, prefix="")
        if options.tools and options.tools.allowed:
            syntax = replace(syntax, is_text=partial(is_text, options.tools.allowed))
            start = replace(start, call=syntax.opening if syntax.ends_reasoning else "")
        spaced = encoded.chat is not None and (spec.space_prefix or bool(spec.chat_stops))
        grammar = reply_grammar(options.format, options.tools, syntax, start, spaced)
        is_json = options.format is None or options.format.schema is not None
        blank_ends = options.strict and encoded.chat is not None and bool(spec.chat_stops)
        constraint = Constraint(self._vocabulary, grammar, is_json, blank_ends)
        return Encoded(encoded.tokens, encoded.chat and start, syntax), constraint

    @cached_property
    def _vocabulary(self) -> "Vocabulary":
        from edge.text.grammar.constraint import Vocabulary

        return Vocabulary(self._tokenizer, self._engine.vocabulary)


def _check_sent(tokens: object, vocabulary: int, context: int) -> list[int]:
    if isinstance(tokens, list | tuple) and len(tokens) >= context:
        raise RequestError(f"sent has {len(tokens)} tokens, but the context holds {context}")
    try:
        return check_tokens(tokens, vocabulary)
    except RequestError as error:
        raise RequestError(f"sent: {error}") from None

"""Makes a job from a prompt and its options, or refuses them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from edge.engines.protocol import Engine
from edge.errors import RequestError
from edge.generation.conversations.history import Exchange, Save
from edge.generation.conversations.storage import Turn
from edge.generation.drafter import Drafter
from edge.generation.job import Job
from edge.generation.options import Options, check_options
from edge.generation.prefix_cache.cache import PrefixCache
from edge.generation.truncation import is_chat, last_tokens, last_turns
from edge.text.chat.prompt import Encoded, Prompt, PromptEncoder, check_tokens
from edge.text.chat.reasoning import ReplyStart
from edge.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from edge.text.grammar.constraint import Constraint, Vocabulary

LONGEST_REPLY = 4096  # without `max_tokens`, where no cache would fill up and end it


class JobFactory:
    """Any thread may call it."""

    def __init__(self, engine: Engine, tokenizer: Tokenizer, speculate: bool) -> None:
        self.prompts = PromptEncoder(tokenizer, engine.vocabulary, engine.context)
        self._engine = engine
        self._tokenizer = tokenizer
        self._speculate = speculate

    def make(
        self,
        prompt: Prompt,
        keywords: Mapping[str, Any],
        prefixes: PrefixCache | None,
        save: Save = Turn.save,
    ) -> Job:
        options, engine = check_options(keywords), self._engine
        context = min(options.context or engine.context, engine.context)
        options = replace(options, sent=_sent(options.sent, engine.vocabulary, context))
        tools = options.tools.described if options.tools else None
        encode = partial(
            self.prompts.encode,
            reasoning=options.reasoning,
            tools=tools,
            now=options.date or datetime.now(),
            context=context,
        )
        keep = constraint = None
        if options.conversation is None:
            if options.truncate:
                prompt = self._truncated(prompt, encode, context, options)
            encoded = encode(prompt)
        else:
            exchange = Exchange(options.conversation, prompt, context, save)
            prompt, encoded = exchange.prompt(encode, options.max_tokens)
            keep = exchange.keep

        if options.form or options.tools:
            encoded, constraint = self._constrain(encoded, options)
        if options.max_tokens is None and engine.endless:
            options = replace(options, max_tokens=LONGEST_REPLY)
        job = Job(encoded, options, self._tokenizer, context, engine.name, constraint, keep)
        if prefixes:
            boundaries = partial(self.prompts.boundaries, prompt, encoded, encode)
            job.checkpoints = prefixes.checkpoints(job.prompt_length, boundaries)
        job.speculates = self._speculate
        if self._speculate and not engine.recurrent:  # a recurrent state can't take back a wrong guess
            job.drafter = Drafter()
        return job

    def _truncated(
        self, prompt: Prompt, encode: Callable[[Any], Encoded], context: int, options: Options
    ) -> Prompt:
        max_tokens = options.max_tokens
        if is_chat(prompt):
            return last_turns(prompt, encode, context - min(max_tokens or context, context // 4))
        limit = context - min(max_tokens or context // 4, context // 2)
        tokens = self.prompts.tokens_of(prompt)
        if options.spare and isinstance(prompt, str) and len(tokens) > limit:
            return last_tokens(tokens, limit, len(self.prompts.tokens_of(prompt[: options.spare])))
        return last_tokens(tokens, limit, int(tokens[:1] == [self._tokenizer.spec.bos_id]))

    def _constrain(self, encoded: Encoded, options: Options) -> tuple[Encoded, "Constraint"]:
        from edge.text.grammar.constraint import (
            Constraint,  # only such a request pays for importing llguidance
        )
        from edge.text.grammar.reply_grammar import reply_grammar

        start, spec = encoded.chat or ReplyStart(), self._tokenizer.spec
        # Where turns are plain text, nothing says that the model can reason, and a mask may push it to.
        if start.part == "undecided" and options.bound and (options.reasoning is False or spec.chat_stops):
            start = ReplyStart()
            encoded = encoded._replace(chat=encoded.chat and start)
        syntax = encoded.syntax
        if options.form and syntax.prefix:  # a brace alone would also open an answer in JSON
            syntax = replace(syntax, opening=syntax.prefix + syntax.opening, prefix="")
            encoded = encoded._replace(syntax=syntax)
        spaced = encoded.chat is not None and (spec.space_prefix or bool(spec.chat_stops))
        grammar = reply_grammar(options.form, options.tools, syntax, start, spaced)
        is_json = options.form is None or options.form.schema is not None
        blank_ends = options.bound and encoded.chat is not None and bool(spec.chat_stops)
        return encoded, Constraint(self._vocabulary, grammar, is_json, blank_ends)

    @cached_property
    def _vocabulary(self) -> "Vocabulary":
        from edge.text.grammar.constraint import Vocabulary

        return Vocabulary(self._tokenizer, self._engine.vocabulary)


def _sent(tokens: object, vocabulary: int, context: int) -> list[int]:
    if isinstance(tokens, list | tuple) and len(tokens) >= context:
        raise RequestError(f"sent has {len(tokens)} tokens, but the context holds {context}")
    try:
        return check_tokens(tokens, vocabulary)
    except RequestError as error:
        raise RequestError(f"sent: {error}") from None

"""Each family's grammar and reader for some tools, over bytes, with no model."""

import json
from dataclasses import replace
from functools import cache, partial

import numpy as np

from edge.text.chat.reasoning import ReplyStart
from edge.text.chat.tool_syntaxes import TAGGED, syntax_of
from edge.text.chat.tools import check_tools
from edge.text.grammar.argument_rules import is_text
from edge.text.grammar.constraint import accepts, check_grammar
from edge.text.grammar.output_format import OutputFormat
from edge.text.grammar.reply_grammar import reply_grammar
from edge.text.tokenizers.chat_template import ChatTemplate
from tests.scripted import shipped

GRANITE, GEMMA, QWEN, LFM25 = (
    "ibm-granite-granite-4.0",
    "google-gemma-4-31B-it",
    "Qwen3.5-4B",
    "LFM2.5-8B-A1B",
)
NOTATIONS = {"JSON": GRANITE, "Python": LFM25, "Gemma": GEMMA, "XML": QWEN}

source = cache(shipped)


@cache
def template(family):
    return ChatTemplate(source(family), {"bos_token": ""})


def answer_matcher(schema):
    """For `schema=`."""
    return check_grammar(reply_grammar(OutputFormat(schema=schema), None, TAGGED, ReplyStart(), spaced=False))


class Calls:
    def __init__(self, family, schemas, parallel=True):
        tools = [{"function": {"name": name, "parameters": schema}} for name, schema in schemas.items()]
        tools = check_tools(tools, "required", parallel)
        self.family = family
        self.syntax = replace(syntax_of(source(family)), is_text=partial(is_text, tools.allowed))
        self.matcher = check_grammar(reply_grammar(None, tools, self.syntax, ReplyStart(), spaced=False))

    def written(self, calls):
        """As the template recalls them."""
        calls = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
        chat = [
            {"role": "user", "content": "Do it"},
            {"role": "assistant", "content": "", "tool_calls": calls},
        ]
        text = template(self.family).render(chat)
        return text[text.index(self.syntax.opening) : text.rindex(self.syntax.closing)] + self.syntax.closing

    def in_order(self, arguments):
        """A call of the tool "f", with its keys as they stand. Gemma's template would sort them."""
        syntax = self.syntax
        written = self._gemma(arguments) if self.family == GEMMA else syntax.write_arguments(arguments)
        head = syntax.opening + syntax.before + syntax.head.replace("NAME", "f")
        if self.family == QWEN and self.matcher.validate_tokens(list(f"{head}{{".encode())) > len(head):
            written = json.dumps(arguments, ensure_ascii=False) + "\n"  # parameters can't express the schema
        return head + written + syntax.tail + syntax.closing

    def _gemma(self, value):
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{self._gemma(each)}" for key, each in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(self._gemma, value)) + "]"
        return self.syntax.write_arguments(value)

    def accepts(self, text):
        return accepts(self.matcher, text)

    def takes(self, arguments):
        """Whether the grammar accepts a call of "f", which must then be read back as it was."""
        text = self.in_order(arguments)
        if accepted := self.accepts(text):
            assert json.dumps(self.read(text)) == json.dumps([("f", arguments)]), text
        return accepted

    def read(self, text):
        calls = self.syntax.read(text.removeprefix(self.syntax.opening))
        return [(name, json.loads(arguments)) for name, arguments in calls]

    def check(self, calls):
        text = self.written(calls)
        assert self.accepts(text), text
        assert json.dumps(self.read(text), sort_keys=True) == json.dumps(calls, sort_keys=True), text

    def babble(self, rng):
        """A random reply that the grammar allows, or None if it goes on for too long."""
        matcher, data = self.matcher.deep_copy(), b""
        marks = (self.syntax.closing + "\n</parameter><|\"|>'\\]},:=)").encode()
        while not matcher.is_accepting():
            if len(data) > 400:
                return None
            bits = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little")
            allowed = np.flatnonzero(bits[:256]).tolist()
            assert allowed and not matcher.is_error(), (data, matcher.get_error())
            step = [rng.choice(rng.choice([allowed, [each for each in allowed if each in marks] or allowed]))]
            for ending in (b"\n</parameter>", b'<|"|>', b'"', b"'"):
                if rng.random() < 0.2 and matcher.validate_tokens(list(ending)) == len(ending):
                    step = list(ending)
            assert matcher.consume_tokens(step)
            data += bytes(step)
        return data.decode()

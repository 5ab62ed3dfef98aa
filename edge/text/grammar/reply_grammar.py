"""Writes the grammar of a whole reply, in llguidance's Lark: its reasoning, its answer and its tool calls."""

import json
import re
from collections.abc import Iterable, Iterator

from llguidance import regex_to_lark

from edge.text.chat.reasoning import ReplyStart
from edge.text.chat.tool_syntaxes import CallSyntax
from edge.text.chat.tools import Tools
from edge.text.grammar.compile_limits import check_cost
from edge.text.grammar.json_schema import Schema, narrowed
from edge.text.grammar.output_format import Form

MAX_CALLS = 8  # in one reply; a small model may otherwise repeat a call until the context is full

_DEFINITIONS = ("$defs", "definitions")
_PLAIN = {"type", "properties", "required", "additionalProperties", "x-guidance", "title", "description"}
_INNER_REFERENCE = re.compile(r'"\$ref": "(?!#/(\$defs|definitions)/)')


def reply_grammar(
    form: Form | None, tools: Tools | None, syntax: CallSyntax, start: ReplyStart, spaced: bool
) -> str:
    """`spaced` says that a space before the answer is dropped, so that the model may write one."""
    rules = ["ANY: /(?s:.*)/", r"GAP: /[ \n]{1,2}/"]
    lead = ""
    if spaced:  # a form may start with a space of its own, so before one it is not optional
        lead = '" "' if form and not tools else '" "?'
    shunned = []  # what free text must not start with
    if markers := start.markers:
        closing = _literal(markers.closing)
        if start.part == "undecided":
            rules.append(f"thought[lazy]: {_literal(markers.opening)} ANY {closing}")
            lead = f"{lead} (thought GAP?)?"
            shunned.append(markers.opening)
        elif start.part == "reasoning":
            rules.append(f"thought[lazy]: ANY {closing}")
            lead = "thought GAP?"
        else:
            lead = f"{_literal(start.owed)} GAP?" if start.owed else "GAP?"

    answers = []
    if tools and tools.allowed:
        rules += _calls(tools, syntax)
        answers.append(f"({_either(syntax.openings)}) calls")
    if not (tools and tools.required):
        if form:
            name = "FORM" if form.choices else "form"  # thousands of choices must be one terminal
            answers.append(name)
            rules.append(f"{name}: {_form(form)}")
        else:
            text = ["ANY"]
            if syntax.prefix is not None:
                shunned += syntax.openings
            elif answers:
                rules.append(f"spoken[lazy]: TEXT {_literal(syntax.opening)}")
                answers = ["spoken calls"]
            else:
                text.append(f"~(ANY {_literal(syntax.opening)} ANY)")
            if shunned:
                text.append(rf"~(/\s*/ ({_either(shunned)}) ANY)")
            rules.append(f"TEXT: {' & '.join(text)}")
            answers.append("TEXT")
    grammar = "\n".join([f"start: {lead} answer", f"answer: {' | '.join(answers)}", *rules])
    schemas = [form.schema if form else None, *(tools.allowed.values() if tools else ())]
    has_layout = any(schema and "x-guidance" in schema for schema in schemas)  # its separators are regexes
    check_cost(grammar, has_regex=has_layout or bool(form and form.regex))
    return grammar


def _form(form: Form) -> str:
    if form.schema is not None:
        return _json(narrowed(form.schema))
    if form.regex is not None:
        return f"/{regex_to_lark(form.regex, 'dws')}/"
    return _either(form.choices or ())


def _calls(tools: Tools, syntax: CallSyntax) -> Iterator[str]:
    first, closing = f"{_literal(syntax.before)} call", _literal(syntax.closing)
    if not (tools.parallel and syntax.between):
        yield f"calls: {first} {closing}"
    elif syntax.closing and syntax.between.startswith(syntax.closing):
        # The lexer never goes back, so the closing stands apart. Without the last line ends, a model that
        # ends its turns with them, as RWKV does, would be led into another call.
        again = f"{_literal(syntax.between.removeprefix(syntax.closing))} call {closing}"
        yield rf"calls: {first} {closing} ({again}){{0,{MAX_CALLS - 1}}} /\n\n?/?"
    else:
        yield f"calls: {first} ({_literal(syntax.between)} call){{0,{MAX_CALLS - 1}}} {closing}"
    options = []
    for number, (name, schema) in enumerate(tools.allowed.items()):
        rule = f"tool{number}"
        options.append(f"{_literal(syntax.head.replace('NAME', name))} {rule} {_literal(syntax.tail)}")
        if syntax.keywords:
            yield from _keywords(rule, narrowed(schema))
        else:
            yield f"{rule}: {_json(narrowed(schema))}"
    yield f"call: {' | '.join(options)}"


def _keywords(rule: str, schema: Schema) -> Iterator[str]:
    """Each property in its order. A schema that says more than its properties do goes whole, after `**`."""
    properties, required = schema.get("properties"), schema.get("required", [])
    if not (
        isinstance(properties, dict)
        and isinstance(required, list)
        and schema.keys() <= {*_PLAIN, *_DEFINITIONS}
        and schema.get("additionalProperties") is False
        and all(name in list(properties) for name in required)
        and all(re.fullmatch(r"\w+", name) and isinstance(each, dict) for name, each in properties.items())
        and not _INNER_REFERENCE.search(json.dumps(schema))
    ):
        yield f'{rule}: "**" {_json(schema)}'
        return
    shared = {key: schema[key] for key in (*_DEFINITIONS, "x-guidance") if key in schema}
    yield f"{rule}: {rule}_first0"
    for index, (name, each) in enumerate(properties.items()):
        is_flag = each.get("type") == "boolean" and each.keys() <= {"type", "title", "description", "default"}
        value = _json(each | shared) + (' | "True" | "False"' if is_flag else "")
        yield f"{rule}_pair{index}: {_literal(name + '=')} ({value}) {rule}_next{index + 1}"
        for place, comma in (("first", ""), ("next", '", "')):
            skipped = "" if name in required else f" | {rule}_{place}{index + 1}"
            yield f"{rule}_{place}{index}: {comma} {rule}_pair{index}{skipped}"
    for place in ("first", "next"):
        yield f'{rule}_{place}{len(properties)}: ""'


def _json(schema: Schema) -> str:
    return f"%json {json.dumps(schema)}"


def _either(texts: Iterable[str]) -> str:
    return " | ".join(map(_literal, texts))


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")

"""Writes the grammar of a whole reply, in llguidance's Lark: its reasoning, its answer and its tool calls."""

from collections.abc import Iterator, Sequence

from edge.text.chat.reasoning import ReplyStart
from edge.text.chat.tool_syntaxes import CallSyntax
from edge.text.chat.tools import Tools
from edge.text.grammar.argument_rules import answer_rules, argument_rules
from edge.text.grammar.compile_limits import check_cost
from edge.text.grammar.lark import either, literal, regex
from edge.text.grammar.output_format import OutputFormat

MAX_CALLS = 8  # in one reply; a small model may otherwise repeat a call until the context is full


def reply_grammar(
    output: OutputFormat | None,
    tools: Tools | None,
    syntax: CallSyntax,
    start: ReplyStart,
    spaced: bool,
    echoes: Sequence[str] = (),
) -> str:
    """With `spaced`, the model may write a space before its answer, because `ReplyText` will strip it.

    Free text can't start with one of `echoes`.
    """
    rules = ["ANY: /(?s:.*)/", r"GAP: /[ \n]{1,2}/"]
    lead = interrupted = ""
    if spaced:  # required before a format, or a space that belongs to the answer would be stripped
        lead = '" "' if output and not tools else '" "?'
    banned = list(echoes)  # what free text must not start with
    if markers := start.markers:
        closing = literal(markers.closing)
        opening = literal(markers.opening) if start.part == "undecided" else ""
        if start.part == "answer":
            lead = f"{literal(start.owed)} GAP?" if start.owed else "GAP?"
        else:
            thought = "ANY"
            if start.call:  # a thought lasts until it is closed, or until a call starts
                thought = f"(ANY & ~(ANY ({either([markers.closing, start.call])}) ANY))"
                rules.append(f"interrupted[lazy]: {opening} {thought} {literal(start.call)}")
                interrupted = f" | {lead} interrupted calls"
            rules.append(f"thought[lazy]: {opening} {thought} {closing}")
            lead = f"{lead} (thought GAP?)?" if opening else "thought GAP?"
        if opening:
            banned.append(markers.opening)

    answers = []
    if tools and tools.allowed:
        rules += _call_rules(tools, syntax)
        answers.append(f"({either(syntax.openings)}) calls")
    if not (tools and tools.required):
        if output:
            name = "FORM" if output.choices else "form"  # thousands of choices must be one terminal
            answers.append(name)
            rules.append(f"{name}: {_format_rule(output)}")
        else:
            text = ["ANY"]
            if syntax.prefix is not None:
                banned += syntax.openings
            elif answers:
                rules.append(f"spoken[lazy]: TEXT ({either(syntax.openings)})")
                answers = ["spoken calls"]
            else:
                text.append(f"~(ANY ({either(syntax.openings)}) ANY)")
            if tools and syntax.unmarked:
                rules += _unmarked_rules(tools, syntax)
                answers.append("unmarked")
                text.append("~(UNMARKED ANY)")
            if banned:
                text.append(rf"~(/\s*/ ({either(banned)}) ANY)")
            rules.append(f"TEXT: {' & '.join(text)}")
            answers.append("TEXT")
    grammar = "\n".join([f"start: {lead} answer{interrupted}", f"answer: {' | '.join(answers)}", *rules])
    check_cost(grammar, has_regex=bool(output and output.regex))
    return grammar


def _format_rule(output: OutputFormat) -> str:
    if output.schema is not None:
        return answer_rules(output.schema)
    if output.regex is not None:
        return regex(output.regex)
    return either(output.choices or ())


def _call_rules(tools: Tools, syntax: CallSyntax) -> Iterator[str]:
    """The rule `calls`, which matches all that follows the syntax's opening, and the rules that it uses."""
    first, closing = f"{literal(syntax.before)} call", literal(syntax.closing)
    if not (tools.parallel and syntax.between):
        yield f"calls: {first} {closing}"
    elif syntax.closing and syntax.between.startswith(syntax.closing):
        # The lexer can't backtrack, so the closing must be a literal of its own. Newlines may follow the last
        # call, or else a model that ends its turn with them (RWKV) would be forced into another call.
        again = f"{literal(syntax.between.removeprefix(syntax.closing))} call {closing}"
        yield rf"calls: {first} {closing} ({again}){{0,{MAX_CALLS - 1}}} /\n\n?/?"
    else:
        yield f"calls: {first} ({literal(syntax.between)} call){{0,{MAX_CALLS - 1}}} {closing}"
    options = []
    for number, name in enumerate(tools.allowed):
        rule = f"tool{number}"
        options.append(f"{literal(syntax.head.replace('NAME', name))} {rule} {literal(syntax.tail)}")
    yield from argument_rules(syntax, tools.allowed)
    yield f"call: {' | '.join(options)}"


def _unmarked_rules(tools: Tools, syntax: CallSyntax) -> Iterator[str]:
    """The rule `unmarked`, for calls that have no opening, and the terminal `UNMARKED` that starts them."""
    numbers = range(len(tools.allowed))
    for number, name in enumerate(tools.allowed):
        yield f"UNMARKED{number}: {regex(syntax.unmarked_head(name))}"
    yield f"UNMARKED: {' | '.join(f'UNMARKED{number}' for number in numbers)}"
    first = " | ".join(f"UNMARKED{number} tool{number}" for number in numbers)
    more = rf"(/,[ \n]{{0,12}}|\n/ call){{0,{MAX_CALLS - 1}}}" if tools.parallel else ""
    # With no way to end as it likes, the model would be forced into another call.
    ends = either(filter(None, ["\n", "\n\n", "]", "\n]", "```", "\n```", syntax.closing]))
    yield f"unmarked: ({first}) {literal(syntax.tail)} {more} ({ends})?"

"""Renders a model's chat template, in a sandbox, with the names and filters that transformers gives it."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from edge.errors import RequestError

SWITCHES = ("enable_thinking", "thinking")  # the variables by which templates switch reasoning on or off


class _Generation(Extension):
    """`{% generation %}` marks an answer for training. Here it only yields its body."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _in_parts(messages: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    return [
        {**each, "content": [{"type": "text", "text": each["content"]}]}
        if isinstance(each["content"], str)
        else each
        for each in messages
    ]


class ChatTemplate:
    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(named_tokens, raise_exception=_refuse)
        try:
            self._template = environment.from_string(source)
        except (TemplateError, SyntaxError, RecursionError) as error:
            raise RequestError(f"this model's chat template is malformed: {error}") from error

    @cached_property
    def has_system_role(self) -> bool:
        """A template without a system role refuses a system message, or silently leaves it out."""
        return self._keeps_all(["system", "user"])

    @cached_property
    def has_later_system(self) -> bool:
        """Whether a second system message may come in the middle of a chat."""
        return self._keeps_all(["system", "user", "assistant", "system", "user"])

    @cached_property
    def _needs_parts(self) -> bool:
        """Some vision models' templates, such as SmolVLM2's, leave out content that is a plain string."""

        def shows(messages: Sequence[Mapping[str, Any]]) -> bool:
            try:
                return "Probe" in self._render(messages)
            except RequestError:
                return False

        probe = [{"role": "user", "content": "Probe"}]
        return not shows(probe) and shows(_in_parts(probe))

    def _keeps_all(self, roles: list[str]) -> bool:
        messages = [{"role": role, "content": f"Probe {number}"} for number, role in enumerate(roles)]
        try:
            text = self.render(messages)
        except RequestError:
            return False
        return all(message["content"] in text for message in messages if message["role"] == "system")

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        reasoning: bool | None = None,
        now: datetime | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        new_turn: bool = True,
    ) -> str:
        """The conversation, and with `new_turn` the start of the assistant's. `now` is for `strftime_now`."""
        messages = _in_parts(messages) if self._needs_parts else messages
        return self._render(messages, reasoning, now, tools, new_turn)

    def _render(
        self,
        messages: Sequence[Mapping[str, Any]],
        reasoning: bool | None = None,
        now: datetime | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        new_turn: bool = True,
    ) -> str:
        switches = {} if reasoning is None else dict.fromkeys(SWITCHES, reasoning)
        try:
            return self._template.render(
                messages=messages,
                add_generation_prompt=new_turn,
                tools=tools,
                documents=None,
                strftime_now=(now or datetime.now()).strftime,
                **switches,
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise RequestError(f"the model's chat template refused these messages: {error}") from error

"""Checks the output format that a request asks for: a JSON Schema, a regex or a list of choices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edge.errors import RequestError
from edge.text.chat.messages import check_json, check_text

MAX_CHOICES = 4096
_KINDS = ("schema", "regex", "choices")


@dataclass(frozen=True)
class OutputFormat:
    """Exactly one is set."""

    schema: dict[str, Any] | None = None
    regex: str | None = None
    choices: tuple[str, ...] | None = None


def check_format(options: Mapping[str, Any]) -> OutputFormat | None:
    given = [kind for kind in _KINDS if options.get(kind) is not None]
    if not given:
        return None
    if len(given) > 1:
        raise RequestError(f"a reply can have only one form, but the request has {' and '.join(given)}")
    value = options[given[0]]
    if given == ["regex"]:
        if not check_text(value, "regex"):
            raise RequestError("regex is empty")
        return OutputFormat(regex=value)
    if given == ["schema"]:
        if not isinstance(value, Mapping):
            raise RequestError(f"schema must be a JSON Schema as an object, not {type(value).__name__}")
        return OutputFormat(schema=check_json(value, "schema"))
    if not isinstance(value, list | tuple) or not 0 < len(value) <= MAX_CHOICES:
        raise RequestError(f"choices must be a list of 1 to {MAX_CHOICES} strings")
    if not all([check_text(choice, "a choice") for choice in value]):
        raise RequestError("a choice can't be empty")
    return OutputFormat(choices=tuple(value))

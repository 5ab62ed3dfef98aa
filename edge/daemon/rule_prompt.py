"""The prompt of an MQTT rule: a Jinja template, with the names that Home Assistant's MQTT templates use."""

import re
from typing import Any

import jinja2
import jinja2.meta
import msgspec
from jinja2.sandbox import ImmutableSandboxedEnvironment

from edge.errors import RequestError, SettingsError

_PAYLOAD = {"value", "value_json"}
_HINT = "write {{ value }} for the payload, {{ value_json.NAME }} for a field of it, or {{ topic }}"


class _Environment(ImmutableSandboxedEnvironment):
    """A JSON object's field wins over a dict's method of that name, and a null field counts as missing."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, dict) and (
            attribute in obj or attribute not in ("get", "items", "keys", "values")
        ):
            return self.getitem(obj, attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        value = obj.get(argument) if isinstance(obj, dict) else super().getitem(obj, argument)
        return self.undefined(f"the payload has no value for {argument!r:.80}") if value is None else value


def _as_text(value: Any) -> str:
    """Values are written as the device wrote them: `true`, and not Python's `True`."""
    return str(value) if isinstance(value, str | jinja2.Undefined) else msgspec.json.encode(value).decode()


class RulePrompt:
    def __init__(self, source: str) -> None:
        environment = _Environment(undefined=jinja2.StrictUndefined, finalize=_as_text)
        try:
            self._names = jinja2.meta.find_undeclared_variables(environment.parse(source))
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise SettingsError(f"its prompt is not a valid template: {error.message}") from None
        if unknown := sorted(self._names - _PAYLOAD - {"topic"}):
            raise SettingsError(f"its prompt uses the unknown name `{unknown[0]}`; {_HINT}")
        if not self._names and (braces := re.search(r"\{[\w.]+\}", source)):
            raise SettingsError(f"its prompt has {braces[0]}, which would stay as it is; {_HINT}")

    @property
    def takes_image(self) -> bool:
        """A prompt that says nothing of the payload is a question about an image."""
        return not self._names & _PAYLOAD

    def render(self, topic: str, text: str) -> str:
        values: dict[str, Any] = {"topic": topic, "value": text}
        if "value_json" in self._names:
            try:
                values["value_json"] = msgspec.json.decode(text)
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                raise RequestError(f"the payload is not JSON: {error}") from None
        try:
            return self._template.render(values).strip()
        except Exception as error:  # a template's own arithmetic may raise anything on an odd payload
            raise RequestError(f"the prompt can't be filled in: {error!s:.200}") from None

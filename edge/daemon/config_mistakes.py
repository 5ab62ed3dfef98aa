"""Says where a config is wrong, and what would be right. msgspec's own errors name no entries or choices."""

import difflib
import reprlib
from collections.abc import Collection, Iterator
from typing import Any, Literal, get_args, get_origin

import msgspec

from edge.config.schema import LoadKeywords
from edge.daemon.config import Config, Defaults, Limits
from edge.daemon.mqtt_config import Mqtt, PlainText
from edge.errors import SettingsError
from edge.util.yaml_types import fields_of, members

# Where a key belongs that was found somewhere else. The first place that has it is named.
_PLACES: dict[str, Collection[str]] = {
    "under `load`": LoadKeywords.__annotations__,
    "under `defaults`": Defaults.__struct_fields__,
    "at the top level": Config.__struct_fields__,
    "under `limits`": Limits.__struct_fields__,
    "under `mqtt`": Mqtt.__struct_fields__,
    "under `mqtt.plain_text`": PlainText.__struct_fields__,
}
_OLLAMAS = {"num_ctx": "context", "num_thread": "threads", "num_predict": "max_tokens", "think": "reasoning"}


def converted(document: Any) -> Config:
    try:
        return msgspec.convert(document, Config)
    except (msgspec.ValidationError, SettingsError) as error:
        raise SettingsError(next(_mistakes(document, Config, ""), str(error))) from None


def _mistakes(value: Any, kind: Any, path: str) -> Iterator[str]:
    """The most exact description comes first."""
    if path.rpartition(".")[2] == "load" and isinstance(value, dict):
        misplaced = (key for key in value if key not in LoadKeywords.__annotations__ and _home(key))
        yield from (_unknown(key, (), path) for key in misplaced)
    kinds = list(members(kind))
    for each in kinds if isinstance(value, dict) else ():
        if (fields := fields_of(each, value)) is not None:
            yield from (_unknown(key, fields, path) for key in value if key not in fields)
            for key, item in value.items():
                yield from _mistakes(item, fields[key], f"{path}.{key}" if path else key)
    try:
        msgspec.convert(value, kind)
    except (msgspec.ValidationError, SettingsError) as error:
        if allowed := _allowed(value, kinds):
            yield f"{path} must be {allowed}, not {reprlib.repr(value)}"
        else:
            yield str(error) if path in str(error) else f"{path}: {error}"


def _allowed(value: Any, kinds: list[Any]) -> str | None:
    """What a wrong value should have been, unless msgspec says that well enough."""
    if choices := [str(choice) for each in kinds if get_origin(each) is Literal for choice in get_args(each)]:
        return f"one of {', '.join(choices)}"
    if bool in kinds:
        return "true or false"
    if isinstance(value, str) and int in kinds:
        return "a whole number, with no unit or separators"
    if isinstance(value, str) and float in kinds:
        return "a number such as 0.5, with no unit or comma"
    if isinstance(value, bool) and str in kinds:
        return "a name, in quotes if it reads like a switch"
    return None


def _unknown(key: str, known: Collection[str], path: str) -> str:
    start = f"`{key}` is not a key {f'of {path}' if path else 'at the top level'}"
    if home := _home(key):
        return f"{start}; {home}"
    near = difflib.get_close_matches(str(key).lower(), known, 1)
    return f"{start}{f' (did you mean `{near[0]}`?)' if near else ''}; the keys are {', '.join(known)}"


def _home(key: str) -> str | None:
    own = _OLLAMAS.get(key, key)
    place = next((place for place, keys in _PLACES.items() if own in keys), None)
    return place and f"it belongs {place}{f', as `{own}`' if own != key else ''}"

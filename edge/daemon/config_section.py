"""What the sections of the daemon's config are made of."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from edge.config.schema import YAML_KINDS
from edge.daemon.config_schemas import read_schema
from edge.util.yaml_types import ReadBy, typed


def _seconds(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,4}(:[0-5]?[0-9]){1,2}(\.[0-9]*)?", value):
        return sum(float(part) * 60**place for place, part in enumerate(value.split(":")[::-1]))
    return typed(value, float)


Positive = Annotated[int, Meta(ge=1)]
Text = Annotated[str, Meta(min_length=1)]
Seconds = Annotated[float, ReadBy(_seconds)]  # or minutes and seconds, as in 1:30
Load = Annotated[dict[str, Any], ReadBy(lambda value: typed(value, YAML_KINDS))]
JsonSchema = Annotated[dict[str, Any], ReadBy(read_schema)]
# For a name that turns something on. `conversation: off` is refused, and doesn't start one called "off".
NOT_A_SWITCH = ReadBy(lambda value: typed(value, str | bool))


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A part of the config. An unknown key is an error."""

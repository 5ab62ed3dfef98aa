"""Reads the YAML that people edit, and says plainly what is wrong with it."""

import io
from typing import Any

import yaml

from edge.errors import SettingsError


def load_yaml(data: bytes, loader: type[yaml.SafeLoader]) -> Any:
    try:
        return yaml.load(io.BytesIO(data), loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split()).replace('in "<file>",', "at")
        if "\xa0".encode() in data:
            cause += ". It has a no-break space, as text from a web page does; type a plain one"
        raise SettingsError(f"it isn't valid YAML: {cause}") from None

"""Reads the daemon's config from YAML, and applies the command line's flags to it."""

from pathlib import Path
from typing import Any

import msgspec

from edge.config.overrides import overlaid
from edge.daemon.config import VERSION, Config
from edge.daemon.config_mistakes import converted
from edge.errors import SettingsError
from edge.util.yaml_text import parse_yaml
from edge.util.yaml_types import typed


def read(path: Path) -> Config:
    try:
        document = typed(parse_yaml(path.read_bytes()), Config)
        # Check the version first, since a newer file may have keys that this release would refuse.
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise SettingsError(
                f"it has version {version}, but this release reads up to {VERSION}; upgrade Edge"
            )
        return converted({} if document is None else document)
    except OSError as error:
        raise SettingsError(f"config {path}: {error.strerror}") from None
    except (ValueError, SettingsError) as error:
        raise SettingsError(f"config {path}: {' '.join(str(error).split())}") from None


def override(config: Config, top: dict[str, Any], mqtt: dict[str, Any], load: dict[str, Any]) -> Config:
    """Put flags in the place of the config's values. None stands for a flag that was not given."""
    document = msgspec.to_builtins(config)
    for section, flags in ((document, top), (document["mqtt"], mqtt)):
        section.update((key, value) for key, value in flags.items() if value is not None)
    for section in (document, *(each for each in document["models"].values() if isinstance(each, dict))):
        section["load"] = overlaid(section["load"], load)
        if top.get("reasoning") is not None:
            section["defaults"]["reasoning"] = None
    try:
        return msgspec.convert(document, Config)
    except msgspec.ValidationError as error:
        raise SettingsError(f"a flag is wrong: {error}") from None

"""Reads the daemon's config from YAML, and applies the command line's flags to it."""

from pathlib import Path
from typing import Any

import msgspec
import yaml

from edge.config.overrides import overlaid
from edge.daemon.config import VERSION, Config
from edge.daemon.config_mistakes import converted
from edge.daemon.config_section import Section
from edge.errors import SettingsError
from edge.util.yaml_text import load_yaml

_NULL = "tag:yaml.org,2002:null"


def _keys(section: type[Section]) -> set[str]:
    return set(section.__struct_fields__).union(*map(_keys, section.__subclasses__()))


_KEYS = _keys(Section)


class _Loader(yaml.SafeLoader):
    """Reads keys as strings, so that a client may be called `007` or `on`, and refuses duplicate keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise SettingsError(f"line {key.start_mark.line + 1} repeats the key `{key.value}`")
                seen.add(key.value)
                key.tag = self.DEFAULT_SCALAR_TAG
                if key.value in ("choices", "enum", "const"):
                    items = value.value if isinstance(value, yaml.SequenceNode) else [value]
                    self._keep_as_written(items, every=key.value == "choices")
        # A key with nothing under it, as when its lines are commented out, counts as left out.
        for key, value in node.value:
            if key.value in ("clients", "models", "rules") and isinstance(value, yaml.MappingNode):
                value.value = [entry for entry in value.value if entry[1].tag != _NULL]
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None or key not in _KEYS}

    def _keep_as_written(self, items: list[yaml.Node], every: bool) -> None:
        """YAML would read `on` and `no` as true and false."""
        for item in items:
            if (
                isinstance(item, yaml.ScalarNode)
                and item.value
                and (every or item.value.lower() in ("on", "off", "yes", "no"))
            ):
                item.tag = self.DEFAULT_SCALAR_TAG


def read(path: Path) -> Config:
    try:
        document = load_yaml(path.read_bytes(), _Loader)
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

"""Parses the YAML that people edit, and says plainly what is wrong with it.

YAML guesses a scalar's type from its spelling, so that `12:30` is 750 and `on` is true. Here scalars stay
text, and `yaml_types.typed` then reads each as the type that its key expects.
"""

import io
import re
from typing import Any

import yaml

from edge.errors import SettingsError

MAX_VALUES = 100_000  # with every alias expanded
_BARE = "tag:edge,2026:bare"
_HINTS = {
    rb"\xc2\xa0": "It has a no-break space, as text from a web page does; type a plain one",
    rb"(?m)^ *\t": "A line is indented with a tab; use spaces",
    rb"(?m)^```": "Delete the lines that start with ```, which belong to the page that it was copied from",
}


class Bare(str):
    """A scalar that was written without quotes."""


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._sizes: dict[yaml.Node, int] = {}  # of the lists and mappings that have ended

    def resolve(self, kind: type[yaml.Node], value: str, implicit: Any) -> Any:
        bare = kind is yaml.ScalarNode and implicit[0] and value != "<<"
        return _BARE if bare else super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

    def compose_sequence_node(self, anchor: Any) -> yaml.SequenceNode:
        node = super().compose_sequence_node(anchor)
        self._count(node, node.value)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Keys are always text. PyYAML would silently keep the last of a repeated one."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise SettingsError(f"line {key.start_mark.line + 1} repeats the key `{key.value}`")
                seen.add(key.value)
                key.tag = self.DEFAULT_SCALAR_TAG
        self._count(node, [child for pair in node.value for child in pair])
        return node

    def _count(self, node: yaml.Node, children: list[yaml.Node]) -> None:
        """A child that has not ended yet is an alias of something that contains it, and so is endless."""
        size = 1 + sum(
            1 if isinstance(child, yaml.ScalarNode) else self._sizes.get(child, MAX_VALUES)
            for child in children
        )
        if size > MAX_VALUES:
            line = node.start_mark.line + 1
            raise SettingsError(f"line {line} starts over {MAX_VALUES:,} values, with its aliases expanded")
        self._sizes[node] = size


for _tag in (_BARE, "tag:yaml.org,2002:merge"):  # `<<` is special only as a key
    _Loader.add_constructor(_tag, lambda loader, node: Bare(node.value))


def parse_yaml(data: bytes) -> Any:
    """Dicts, lists and text. Only a scalar with a tag, such as `!!int 5`, has another type."""
    try:
        return yaml.load(io.BytesIO(data), _Loader)
    except (yaml.YAMLError, ValueError, KeyError, RecursionError) as error:
        cause = " ".join(str(error).split()).replace('in "<file>",', "at")
        cause += "".join(f". {hint}" for sign, hint in _HINTS.items() if re.search(sign, data))
        raise SettingsError(f"it isn't valid YAML: {cause}") from None

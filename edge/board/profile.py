"""Profile files: a version, and some of `edge.load`'s keywords, in YAML."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from edge.board.detect import Board
from edge.errors import SettingsError
from edge.paths import replacing, state_dir

VERSION = 1
GENERIC = Path(__file__).parent.parent / "boards" / "generic.yaml"


def measured_path(board: Board, weights_hash: str) -> Path:
    return state_dir() / "profiles" / f"{board.key}-{weights_hash[:16]}.yaml"


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.append(key.value)
        return super().construct_mapping(node, deep)


def read(path: Path) -> dict[str, Any]:
    """The profile's keywords, unchecked. The caller adds the path to a `SettingsError`."""
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _Loader)
    except OSError as error:
        raise SettingsError(f"it can't be read: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise SettingsError(f"it isn't valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict) or "version" not in content:
        raise SettingsError(f"it has no 'version: {VERSION}' line")
    if (version := content.pop("version")) != VERSION:
        raise SettingsError(f"version must be the number {VERSION} in this release, not {version!r}")
    return content


def write(path: Path, keywords: Mapping[str, Any], comment: str) -> None:
    body = yaml.safe_dump({"version": VERSION, **keywords}, sort_keys=False, default_flow_style=None)
    heading = "".join(f"# {line}\n" for line in comment.splitlines())
    try:
        with replacing(path) as file:
            file.write((heading + body).encode())
    except OSError as error:
        raise SettingsError(f"the profile {path} can't be written: {error.strerror}") from None

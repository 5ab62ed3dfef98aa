"""Reads and writes a profile's YAML: a version, some of `edge.load`'s keywords, and what it was made for."""

import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import yaml

from edge.board.detect import Board
from edge.config.schema import YAML_KINDS
from edge.config.staleness import Stamp
from edge.errors import SettingsError
from edge.util.paths import replacing, state_dir
from edge.util.yaml_text import parse_yaml
from edge.util.yaml_types import typed

VERSION = 2  # version 1 has no sections
MAX_BYTES = 64 << 10
GENERIC = Path(__file__).parent.parent / "boards" / "generic.yaml"


class BoardSection(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    compatible: list[str]  # the board matches if its device tree has any of these names
    cores: dict[str, int]


SECTIONS = {"board": BoardSection, "measured": Stamp}  # of a shipped profile, and of a measured one


class ProfileError(SettingsError):
    """A profile can't be used as it is."""


def measured_path(board: Board, weights_hash: str) -> Path:
    return state_dir() / "profiles" / f"{board.key}-{weights_hash[:16]}.yaml"


@contextmanager
def naming_file(path: Path, remedy: str = "") -> Iterator[None]:
    """Adds the file's name to a `SettingsError`."""
    try:
        yield
    except SettingsError as error:
        raise ProfileError(f"profile {path}: {error}{remedy}") from None


def read(path: Path) -> dict[str, Any]:
    """The profile's keywords, unchecked. The caller adds the path to a `SettingsError`."""
    return {key: value for key, value in read_whole(path).items() if key not in SECTIONS}


def read_whole(path: Path) -> dict[str, Any]:
    """The profile's keywords and its sections, unchecked."""
    return parse(read_bytes(path))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"it can't be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise SettingsError(f"it is larger than {MAX_BYTES >> 10} KiB, which no profile is")
    return data


def parse(data: bytes) -> dict[str, Any]:
    content = typed(parse_yaml(data), YAML_KINDS | SECTIONS | {"version": int})
    if not isinstance(content, dict) or "version" not in content:
        raise SettingsError(f"it has no 'version: {VERSION}' line")
    if (version := content.pop("version")) not in range(1, VERSION + 1):
        newer = "; upgrade Edge" if isinstance(version, int) and version > VERSION else ""
        raise SettingsError(
            f"version must be the number 1 or {VERSION} in this release, not {reprlib.repr(version)}{newer}"
        )
    return content


def write(path: Path, keywords: Mapping[str, Any], comment: str) -> None:
    store(path, dump(keywords, comment))


def dump(keywords: Mapping[str, Any], comment: str) -> bytes:
    body = yaml.dump({"version": VERSION, **keywords}, Dumper=_Dumper, sort_keys=False, width=110)
    return ("".join(f"# {line}\n" for line in comment.splitlines()) + body).encode()


def store(path: Path, content: bytes) -> None:
    with writing(path), replacing(path) as file:
        file.write(content)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingsError(f"the profile {path} can't be written: {error.strerror}") from None


class _Dumper(yaml.SafeDumper):
    """Writes YAML that is easy to edit: one key a line, each list on one line, and no anchors."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_line(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Dumper.add_representer(list, _Dumper.represent_line)
_Dumper.add_representer(tuple, _Dumper.represent_line)

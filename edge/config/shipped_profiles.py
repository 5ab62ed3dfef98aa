"""Finds which of the profiles in boards/ is this board's."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from edge.board.detect import Board
from edge.config import profile_file
from edge.config.profile_file import BoardSection
from edge.errors import SettingsError


class Match(NamedTuple):
    path: Path
    name: str
    by: str  # "device tree" or "cores"


def match(board: Board) -> Match | None:
    """Cores count only if there is no device tree: chips with the same cores can differ in memory speed."""
    for path, section in _sections(profile_file.GENERIC.parent).items():
        if set(section.compatible) & set(board.compatible):
            return Match(path, section.name, "device tree")
        if not board.compatible and section.cores == board.counts:
            return Match(path, section.name, "cores")
    return None


@cache
def _sections(folder: Path) -> dict[Path, BoardSection]:
    sections = {}
    for path in sorted(set(folder.glob("*.yaml")) - {profile_file.GENERIC}):
        with profile_file.naming_file(path):
            try:
                sections[path] = msgspec.convert(profile_file.read_whole(path).get("board"), BoardSection)
            except msgspec.ValidationError as error:
                raise SettingsError(f"board must have name, compatible and cores: {error}") from None
    return sections

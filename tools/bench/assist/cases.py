"""Read sets of commands in the format of Allen Porter's home-assistant-datasets.

A folder has a home in `_fixtures.yaml`, and other files that list sentences with the changes that are right.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tools.fixtures.home_assistant import Json

_HOME = "_fixtures.yaml"


@dataclass(frozen=True)
class Case:
    sentence: str
    home: str  # a name, the same for all cases in one home
    inventory: Json  # the home as it is before the sentence
    expected: dict[str, Json] = field(
        default_factory=dict
    )  # by entity id, the `state` and attributes to change
    ignored: dict[str, list[str]] = field(default_factory=dict)  # by entity id, what may change freely
    device: str | None = None  # the voice satellite that hears it
    category: str = ""


def read_folder(folder: Path) -> list[Case]:
    """Every case of a set that has a folder for each home."""
    files = sorted(path for path in folder.glob("*/*.yaml") if path.name != _HOME)
    return [case for path in files for case in read_file(path)]


def read_file(path: Path) -> Iterator[Case]:
    inventory = read_home(path.parent)
    record = yaml.safe_load(path.read_text(encoding="utf-8"))
    for test in record["tests"]:
        home = with_setup(inventory, test.get("setup") or {})
        expected = {name: _flat(change) for name, change in (test.get("expect_changes") or {}).items()}
        ignored = {name: list(keys) for name, keys in (test.get("ignore_changes") or {}).items()}
        device = test.get("context_device")
        for sentence in test["sentences"]:
            yield Case(sentence, path.parent.name, home, expected, ignored, device, record["category"])


def read_home(folder: Path) -> Json:
    inventory: Json = yaml.safe_load((folder / _HOME).read_text(encoding="utf-8"))
    return inventory


def with_setup(inventory: Json, setup: dict[str, Json]) -> Json:
    entities = {entity["id"]: entity for entity in inventory["entities"]}
    for name, change in setup.items():
        attributes = entities[name].get("attributes", {}) | change.get("attributes", {})
        entities[name] = entities[name] | change | {"attributes": attributes}
    return inventory | {"entities": list(entities.values())}


def _flat(change: Json) -> Json:
    return ({"state": change["state"]} if "state" in change else {}) | dict(change.get("attributes") or {})

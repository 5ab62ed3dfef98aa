"""The sets of commands, by name."""

import random
from collections.abc import Callable
from pathlib import Path

from edge.errors import EdgeError
from tools.bench.assist.cases import Case, read_file, read_folder
from tools.bench.assist.large_home import large_home
from tools.fixtures.home_assistant import ROOT

PUBLIC = ROOT.parent / "shared" / "data" / "assist"
MODEL_WRITTEN = Path(__file__).parent / "model_written"


def _public(name: str) -> list[Case]:
    if not (cases := read_folder(PUBLIC / name)):
        raise EdgeError(
            f"{PUBLIC / name} is missing. It is datasets/{name} of allenporter/home-assistant-datasets."
        )
    return [case for case in cases if case.expected]  # as its own scorer, which skips the others


def _model_written(*files: str) -> list[Case]:
    """Shuffled, so that the cache doesn't gain from having similar commands in a row."""
    cases = [case for file in files for case in read_file(MODEL_WRITTEN / f"{file}.yaml")]
    return random.Random(0).sample(cases, len(cases))


SETS: dict[str, Callable[[], list[Case]]] = {
    "assist-mini": lambda: _public("assist-mini"),
    "assist": lambda: _public("assist"),
    "home": lambda: _model_written("plain", "paraphrased", "misspelt", "nothing-there"),
    "no-change": lambda: _model_written("absent-devices", "negations", "questions"),
    "large-home": lambda: large_home(seed=0),
}

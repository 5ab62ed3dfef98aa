"""Where the release's files are, and how the tests run today's commands on them."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

DATA = Path(__file__).parent / "data"
EDGE = [sys.executable, "-m", "edge"]
DEADLINE = 120  # seconds; it only ends a test that hangs


@contextmanager
def own_home():
    """An EDGE_HOME with no state, which shares the tests' cache. Its path is short enough for a socket."""
    cache = Path(os.environ["EDGE_HOME"], "cache").resolve()
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="edge-") as folder, mock.patch.dict(os.environ, EDGE_HOME=folder):
        Path(folder, "cache").symlink_to(cache)
        yield Path(folder)


def run(*command, **keywords):
    """What a command prints. It must succeed."""
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=DEADLINE, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


def part_of(actual, expected):
    """`actual` without the keys that `expected` lacks, at any depth, since a later release may add keys."""
    if isinstance(actual, dict) and isinstance(expected, dict) and expected:
        return {key: part_of(actual[key], value) for key, value in expected.items() if key in actual}
    return actual

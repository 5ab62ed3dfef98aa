"""Fixtures for every test. Downloads and converted files are kept under build/, between runs.

Runs that overlap need a folder each, named by EDGE_TEST_HOME. Each of xdist's workers has its own in that.
"""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
HOMES = os.environ.get("EDGE_TEST_HOME", ROOT / "build" / "test-home")
os.environ["EDGE_HOME"] = str(Path(HOMES, os.environ.get("PYTEST_XDIST_WORKER", "")))

pytest_plugins = ["tests.model_files", "tests.models.seeing", "tests.small_models", "tests.step_costs"]


def pytest_collection_modifyitems(items):
    """The longest file starts first, so that the workers end together."""
    items.sort(key=lambda item: item.path.name != "test_install.py")


@pytest.fixture(scope="session", autouse=True)
def nothing_from_earlier_runs():
    for folder in ("cache/prefixes", "cache/gpu", "state/conversations"):
        shutil.rmtree(Path(os.environ["EDGE_HOME"], folder), ignore_errors=True)


@pytest.fixture(scope="session")
def model_name():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def model(model_name):
    import edge

    with edge.load(model_name) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test files are absent")
    return folder

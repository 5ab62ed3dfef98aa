"""A power cut at each write, rename and sync of a pull, on the simulated disk of tests/power_cut.py."""

import os
import shutil
from contextlib import nullcontext

import pytest

from edge.store.library import items
from edge.store.prepare import prepare
from edge.store.pull import pull
from edge.store.verify import verify
from edge.util.paths import cache_dir
from tests.power_cut import Disk, restore
from tests.store.mock_hub import offline
from tests.store.tiny_models import flip, logits, runnable_folder
from tools.fixtures.random_model import write
from tools.fixtures.shapes import Shape

NAME = "owner/tiny"


def each_cut(action):
    """Puts each tree that a cut could leave in the home, and yields whether `action` had returned by then."""
    (home := cache_dir().parent).mkdir(exist_ok=True)
    disk = Disk(home)
    with disk.watching():
        action()
        disk.acknowledge()
    print(f"{len(disk.cuts)} trees from {disk.points} points")
    # A packed file is trusted for its time, so even a torn one gets that.
    times = {path: path.stat().st_mtime_ns for path in home.rglob("*")}
    for tree, acknowledged in disk.cuts.items():
        shutil.rmtree(home, ignore_errors=True)
        restore(tree, home)
        for path in filter(os.path.isfile, times):
            os.utime(path, ns=(times[path], times[path]))
        yield acknowledged
    assert set(disk.cuts.values()) == {0, 1}


@pytest.fixture(autouse=True)
def no_real_syncs(hub, in_process, monkeypatch):
    """The simulated disk still sees them."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def answer_of(model):
    """It leaves the cache empty."""
    answer = logits(model)
    shutil.rmtree(cache_dir())
    return answer


def test_a_pull_that_drops_its_download(hub):
    """It has every step: the listing, each file and its receipt, the packed file, and the deletions."""
    expected = answer_of(runnable_folder(hub.root / NAME))
    for acknowledged in each_cut(lambda: pull(NAME, drop_download=True)):
        with offline() if acknowledged else nullcontext():
            assert logits(NAME) == expected
        outcome = verify()
        assert not (outcome.mended or outcome.failed or any(item.leftover for item in items()))


def test_a_pull_that_keeps_its_download(hub):
    (hub.root / "owner/gguf").mkdir(parents=True)
    write(served := hub.root / "owner/gguf/m-Q8_0.gguf", Shape(64, 64, 1, 2, 2, 275, "Q8_0"))
    expected = answer_of(served)
    for acknowledged in each_cut(lambda: pull("owner/gguf")):
        with offline() if acknowledged else nullcontext():
            assert logits("owner/gguf") == expected and not verify().mended


def test_packing_a_damaged_file_again(hub):
    expected = answer_of(runnable_folder(hub.root / NAME))
    flip(prepare(NAME).path, -20)
    with offline():
        for _ in each_cut(lambda: prepare(NAME)):
            assert logits(NAME) == expected and not any(item.leftover for item in items())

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


@pytest.fixture
def expected(hub, in_process, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # the real disk's part only takes time
    answer = logits(runnable_folder(hub.root / NAME))
    shutil.rmtree(cache_dir())
    return answer


def test_a_pull_that_drops_its_download(hub, expected):
    """It has every step: the listing, each file and its receipt, the packed file, and the deletions."""
    for acknowledged in each_cut(lambda: pull(NAME, drop_download=True)):
        with offline() if acknowledged else nullcontext():
            assert logits(NAME) == expected
        outcome = verify()
        assert not (outcome.mended or outcome.failed or any(item.leftover for item in items()))


def test_packing_a_damaged_file_again(hub, expected):
    flip(prepare(NAME).path, -20)
    with offline():
        for _ in each_cut(lambda: prepare(NAME)):
            assert logits(NAME) == expected and not any(item.leftover for item in items())

import fcntl
import os
import signal
import subprocess
import time

import pytest

from edge.config.schema import check
from edge.errors import SettingsError
from edge.util.child import Child, ChildError


def test_it_keeps_its_process_until_a_call_fails():
    with Child() as child:
        first = child.call(60, os.getpid)
        assert child.call(60, os.getpid) == first != os.getpid()
        with pytest.raises(SettingsError, match="unknown setting"):
            child.call(60, check, {"thread": 1})
        last = child.call(60, os.getpid)
    assert last != first and not os.path.exists(f"/proc/{first}") and not os.path.exists(f"/proc/{last}")


@pytest.mark.parametrize(
    ("call", "cause", "own_fault"),
    [
        ((60, signal.raise_signal, signal.SIGSEGV), "it crashed (Segmentation fault)", True),
        ((60, signal.raise_signal, signal.SIGKILL), "it crashed (Killed)", False),
        ((60, int, "x"), "it ended with status 1: ValueError", True),
        ((0.2, time.sleep, 60), "it hung", True),
    ],
)
def test_a_failure_names_its_cause(call, cause, own_fault):
    with Child() as child, pytest.raises(ChildError) as caught:
        child.call(*call)
    assert str(caught.value).startswith(cause) and caught.value.own_fault == own_fault


def hang_in_a_child(lock):
    Child().call(600, hold, lock)


def hold(lock):
    with lock.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)


def test_a_hung_child_ends_with_its_parent(tmp_path):
    with Child() as child, pytest.raises(ChildError, match="Killed"):
        child.call(60, hang_in_a_child, tmp_path / "lock")
    assert subprocess.run(["flock", "--timeout", "30", tmp_path / "lock", "true"]).returncode == 0

"""A fork while other threads generate. Each case runs in a process of its own, which has few threads."""

import subprocess
import sys

import pytest

from tests.bench.fixtures import tiny_model
from tests.conftest import ROOT

START = """
import faulthandler, os, sys, threading, edge
from edge.util import forks
model = edge.load(sys.argv[1], threads=2)

def in_child(work):
    if (child := os.fork()) == 0:
        faulthandler.dump_traceback_later(100, exit=True)
        try:
            print(work(), flush=True)
        except Exception as error:
            print(error, flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def tokens(prompt, **options):
    return model.generate(prompt, max_tokens=8, ignore_eos=True, **options).tokens
"""


def run(folder, script):
    command = [sys.executable, "-W", "ignore", "-c", START + script, folder]
    return subprocess.check_output(command, text=True, timeout=300, cwd=ROOT).splitlines()


def test_parent_and_child_both_go_on(small_folder):
    script = """
expected, done, wrong = tokens([1, 2, 3]), threading.Event(), []
paused = model.stream([1, 2, 3], max_tokens=8, ignore_eos=True)
first = next(paused).tokens

def keep_busy():
    while not done.is_set():
        wrong.append(tokens([1, 2, 3]) != expected)

def check():
    same = tokens([1, 2, 3]) == expected == [*first, *(token for piece in paused for token in piece.tokens)]
    idle = not model._scheduler.running()  # the other threads' requests have been dropped
    model.close()
    return same and idle

threads = [threading.Thread(target=keep_busy) for _ in range(3)]
for thread in threads:
    thread.start()
for _ in range(10):
    in_child(check)
done.set()
for thread in threads:
    thread.join()
print(set(wrong))
"""
    assert run(small_folder, script) == ["True"] * 10 + ["{False}"]


def test_a_fork_that_cannot_wait_leaves_the_child_an_error(small_folder):
    script = """
forks.PATIENCE, inside, forked = 0.05, threading.Event(), threading.Event()
progress = lambda *_: (inside.set(), forked.wait())
thread = threading.Thread(target=lambda: print(len(tokens([1, 2, 3], progress=progress))))
thread.start()
inside.wait()
in_child(lambda: tokens([1, 2, 3]))
forked.set()
"""
    child, parent = run(small_folder, script)
    assert "forked in the middle of another thread's request" in child and parent == "8"


def test_background_work_ends_before_a_fork_and_goes_on_in_the_child(small_folder):
    script = """
import time
writer, written = forks.BackgroundThread("writer"), []
writer.submit(lambda: (time.sleep(0.2), written.append("parent")))
in_child(lambda: writer.submit(written.append, "child").result() or written)
"""
    assert run(small_folder, script) == ["['parent', 'child']"]


def test_a_child_gets_an_error_from_llamacpp_and_can_close_it(tmp_path, monkeypatch):
    pytest.importorskip("llama_cpp")
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    script = """
model = edge.load(sys.argv[1], engine="llamacpp", threads=2)
tokens([5, 6])
in_child(lambda: tokens([5, 7]))
in_child(model.close)
"""
    refusal, closed = run(tiny_model(tmp_path, "tiny.gguf"), script)
    assert "don't survive a fork" in refusal and closed == "None"

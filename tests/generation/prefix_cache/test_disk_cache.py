"""The prefix cache's files, with a real disk's faults."""

import errno
import os
import resource
import shutil
from contextlib import contextmanager

import pytest

import edge
from tests.small_models import small_tokens

PROMPT = small_tokens(700)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    return lambda: sorted(tmp_path.glob("cache/prefixes/*.state"), key=lambda path: path.stat().st_mtime_ns)


@pytest.fixture
def ask(small_folder):
    """Loads the model afresh. Returns the last prompt's cached tokens, and its reply's logprobs."""

    def run(*prompts, **settings):
        with edge.load(small_folder, **settings) as model:
            reply = [model.generate(prompt, max_tokens=5, logprobs=True) for prompt in prompts][-1]
        return reply.usage.cached_tokens, reply.logprobs

    return run


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "missing": os.remove,
    "empty": lambda path: os.truncate(path, 0),
    "cut in the header": lambda path: os.truncate(path, 100),
    "cut in the pages": lambda path: os.truncate(path, path.stat().st_size // 2),
    "version": lambda path: flip(path, 9),
    "header size": lambda path: flip(path, 15),
    "token": lambda path: flip(path, 500),
    "page": lambda path: flip(path, path.stat().st_size // 2),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_costs_only_time_and_is_written_anew(ask, files, damage):
    _, expected = ask(PROMPT)
    assert ask(PROMPT) == (699, expected)
    damage(*files())
    assert ask(PROMPT) == (0, expected)
    assert ask(PROMPT) == (699, expected)


def test_another_cache_format_has_its_own_files(ask, files):
    ask(PROMPT)
    assert ask(PROMPT, kv="f16") == ask(PROMPT, kv="f16", cache=False)
    assert len(files()) == 2


def test_only_what_is_long_and_new_or_has_come_twice_is_written(ask, files):
    ask(small_tokens(200, 1))
    assert not files()
    ask(PROMPT, PROMPT, PROMPT + small_tokens(50, 2), PROMPT + small_tokens(300, 3))
    [first] = files()
    longer = PROMPT + small_tokens(300, 4)
    ask(longer, longer)
    assert files()[0] == first and files()[1].stat().st_size < 0.6 * first.stat().st_size
    assert ask(longer) == (999, ask(longer, cache=False)[1])
    assert first.parent.stat().st_mode & 0o077 == 0


def test_the_cap_holds_and_the_file_in_use_stays(ask, files):
    ask(PROMPT, disk_cache_mb=1)
    for seed in range(1, 4):
        for file in files():
            os.utime(file, (0, file.stat().st_mtime - 7200 * seed))
        assert ask(PROMPT, disk_cache_mb=1)[0] == 699
        ask(small_tokens(700, seed), disk_cache_mb=1)
        assert len(files()) == 2 and sum(file.stat().st_size for file in files()) <= 1 << 20


def test_no_more_than_the_cap_is_written_in_a_day(ask, files):
    ask(*(small_tokens(700, seed) for seed in range(5)), disk_cache_mb=1)
    assert [ask(small_tokens(700, seed), disk_cache_mb=1)[0] for seed in (0, 1, 4)] == [699, 699, 0]


@contextmanager
def full_disk(room):
    """The kernel then refuses to write past `room` bytes of a file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_failed_write_changes_no_answer_and_leaves_nothing(ask, tmp_path, caplog):
    expected = ask(PROMPT, cache=False)[1]
    with full_disk(100_000):
        assert ask(PROMPT, PROMPT) == (699, expected)
    assert os.strerror(errno.EFBIG) in caplog.text
    left = (tmp_path / "cache" / "prefixes").iterdir()
    assert [path.name for path in left if path.suffix != ".replies"] == [".lock"]


def test_the_last_of_the_disk_is_left_to_others(ask, files, monkeypatch, tmp_path):
    ask([1])
    usage = shutil.disk_usage(tmp_path)._replace(free=200 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    ask(PROMPT)
    assert not files()


@pytest.mark.parametrize("kv", ["q8", "f16"])
def test_erased_flash_leaves_no_trace_in_memory(ask, files, kv):
    _, expected = ask(PROMPT, kv=kv)
    [file] = files()
    size = file.stat().st_size
    file.write_bytes(file.read_bytes()[: size - size // 12] + b"\xff" * (size // 12))
    assert ask(PROMPT, kv=kv) == (0, expected)

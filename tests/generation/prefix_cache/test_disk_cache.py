"""The prefix cache's files, with a real disk's faults."""

import errno
import os
import random
import resource
import shutil
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest

import edge
from edge.board.memory import show_size
from edge.cli.main import main
from edge.generation.prefix_cache import disk_cache, write_budget
from edge.generation.prefix_cache.admission import TRUSTED_A_DAY
from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.generation.speculation import reply_memory
from tests.power_cut import Disk, restore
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
        (files()[0].parent / write_budget.FILE).unlink()
        for file in files():
            os.utime(file, (0, file.stat().st_mtime - 7200 * seed))
        assert ask(PROMPT, disk_cache_mb=1)[0] == 699
        ask(small_tokens(700, seed), disk_cache_mb=1)
        assert len(files()) == 2 and sum(file.stat().st_size for file in files()) <= 1 << 20


def test_the_budget_outlasts_restarts_and_refills(ask, tmp_path, monkeypatch, caplog, capsys):
    caplog.set_level("INFO")
    ask(*(small_tokens(700, seed) for seed in range(5)), disk_cache_mb=1)
    assert [ask(small_tokens(700, seed), disk_cache_mb=1)[0] for seed in (0, 1, 4)] == [699, 699, 0]
    assert ask(small_tokens(700, 4), disk_cache_mb=1)[0] == 0
    folder, later = tmp_path / "cache" / "prefixes", time.time() + 4 * write_budget.DAY
    spent = write_budget.Spent.read(folder)
    before = spent.budget(1 << 20)
    assert 0 < before.left <= (1 << 20) - disk_cache.used_bytes(folder)
    assert "is left of the write budget" in caplog.text
    assert main(["list"]) == 0
    assert f"budget has {show_size(before.left)} left, and gains" in capsys.readouterr().err
    monkeypatch.setattr(write_budget, "time", SimpleNamespace(time=lambda: later, monotonic=time.monotonic))
    assert spent.budget(1 << 20).left == pytest.approx(before.left + (1 << 19), abs=1000)
    assert [ask(small_tokens(700, 4), disk_cache_mb=1)[0] for _ in range(2)] == [0, 699]


@pytest.fixture
def large_model(monkeypatch):
    """For a large model, no file is a small write."""
    monkeypatch.setattr(disk_cache, "UNPROVED_BYTES", 0)


@pytest.mark.usefixtures("large_model")
def test_tool_loops_write_only_their_first_prompt(ask, files):
    loops = [
        PROMPT + small_tokens(1000, command)[: 20 + 140 * step] for command in (1, 2, 1) for step in range(8)
    ]
    ask(*loops, context=2048)
    assert len(files()) == 1 and ask(loops[0], context=2048)[0] == 719


@pytest.mark.usefixtures("large_model")
def test_a_chat_that_drops_old_turns_writes_only_its_start(ask, files):
    text = small_tokens(1500, 1)
    windows = [text[start : start + length] for start in (0, 400, 800) for length in range(300, 701, 100)]
    ask(*windows)
    assert len(files()) == 1 and ask(windows[0])[0] == 299


@pytest.mark.usefixtures("large_model")
def test_a_chat_that_grows_turn_by_turn_writes_nothing(ask, files):
    ask(*(PROMPT[:length] for length in range(100, 701, 100)))
    assert not files()


@pytest.mark.usefixtures("large_model")
def test_a_short_reply_is_written_with_its_prompt(ask, small_folder):
    with edge.load(small_folder) as model:
        reply = model.generate(PROMPT, max_tokens=40, ignore_eos=True)
    assert ask([*PROMPT, *reply.tokens, 1, 2])[0] >= 739


@pytest.mark.usefixtures("large_model")
def test_past_a_few_new_prompts_one_must_come_twice(ask, files):
    once = [small_tokens(300, seed) for seed in range(1, TRUSTED_A_DAY + 3)]
    ask(*once, PROMPT + small_tokens(20, 1), PROMPT + small_tokens(20, 2))
    assert len(files()) == TRUSTED_A_DAY + 1 and ask(PROMPT)[0] == 699


@pytest.mark.usefixtures("large_model")
def test_the_changed_end_of_a_saved_prompt_is_written_once_several_requests_have_it(ask, files):
    changed = PROMPT + small_tokens(400, 1)
    commands = [changed + small_tokens(20, seed) for seed in range(2, 8)]
    ask(PROMPT, *commands[:4])
    assert len(files()) == 1
    ask(*commands[:5])
    assert len(files()) == 2 and ask(commands[5])[0] == len(changed)


def test_what_is_unproved_is_written_only_within_its_allowance(ask, files, monkeypatch):
    monkeypatch.setattr(disk_cache, "UNPROVED_BYTES", 500_000)
    text = small_tokens(2000, 1)
    ask(*(text[:length] for length in range(100, 2000, 100)), context=2048)
    assert 300_000 < sum(file.stat().st_size for file in files()) <= 500_000


def test_a_damaged_memory_of_replies_is_found(ask, tmp_path):
    ask(PROMPT[:10])
    [path] = tmp_path.glob("cache/prefixes/*.replies")
    sound = path.read_bytes()
    for place in (0, 8, 12, 30, len(sound) - 1):
        path.write_bytes(sound)
        assert reply_memory.verify(path.parent) == []
        flip(path, place)
        assert len(reply_memory.verify(path.parent)) == 1 and not path.exists()


def test_no_flipped_byte_goes_unnoticed(ask, files):
    ask(PROMPT)
    [path] = files()
    sound, choose = path.read_bytes(), random.Random(0)
    assert disk_cache.verify(path.parent) == []
    for place in [*range(24), *choose.sample(range(4000), 100), *choose.sample(range(len(sound)), 1000)]:
        data = bytearray(sound)
        data[place] ^= choose.randrange(1, 256)
        path.write_bytes(data)
        assert len(disk_cache.verify(path.parent)) == 1 and not path.exists()


def test_a_power_cut_at_any_point_of_a_save_changes_no_answer(ask, tmp_path):
    ask([1])
    folder, prompt = tmp_path / "cache" / "prefixes", PROMPT[:260]
    folder.mkdir(exist_ok=True)
    write, disks = DiskCache._write, []

    def watched(*arguments):
        with Disk(folder).watching() as disk:
            write(*arguments)
            disk.acknowledge()
        disks.append(disk)

    with mock.patch.object(DiskCache, "_write", watched):
        _, expected = ask(prompt)
    [disk] = disks
    # A file that has yet to be renamed is never read, so one of those stands for all.
    cuts = {
        tuple((name, name.endswith(".partial") or data) for name, data in tree): tree for tree in disk.cuts
    }
    assert len(cuts) > 4
    for tree in cuts.values():
        shutil.rmtree(folder)
        restore(tree, folder)
        assert disk_cache.verify(folder) == []
        cached, logprobs = ask(prompt)
        assert logprobs == expected and cached in ((259,) if disk.cuts[tree] else (0, 259))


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
    assert sorted(path.name for path in left if path.suffix != ".replies") == [".budget", ".lock"]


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

import pytest

from edge.board.memory import SYSTEM, board_memory
from edge.errors import SettingsError
from tests.board.sysroots import write

MEMINFO = "MemTotal:        1048576 kB\nMemAvailable:     524288 kB\nSwapTotal:       8388608 kB\n"
V2 = "0::/a/b\n", "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
V1 = "4:memory:/a\n1:cpu:/b\n", "36 30 0:32 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
BOARD = (1 << 30) - SYSTEM

CASES = {
    "v2, no limit": (*V2, {"a/b/memory.max": "max\n"}, BOARD),
    "v2, tighter parent": (*V2, {"a/b/memory.max": "9000\n", "a/memory.max": "5000\n"}, 5000),
    "v2, throttled": (*V2, {"a/b/memory.max": "9000\n", "a/b/memory.high": "7000\n"}, 7000),
    "v1": (*V1, {"memory/a/memory.limit_in_bytes": "6000\n", "memory/b/memory.limit_in_bytes": "1\n"}, 6000),
    "v1, no limit": (*V1, {"memory/a/memory.limit_in_bytes": "9223372036854771712\n"}, BOARD),
}


@pytest.mark.parametrize(("groups", "mounts", "limits", "expected"), CASES.values(), ids=CASES)
def test_the_tightest_limit(tmp_path, groups, mounts, limits, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    files |= {"proc/meminfo": MEMINFO, "proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    cause = "this board" if expected == BOARD else "this process's control group"
    assert board_memory(write(tmp_path, files)) == (expected, 1 << 29, cause)


@pytest.mark.parametrize(
    ("groups", "mounts", "limit", "stat"),
    [
        (*V2, "a/memory.max", "anon 2000\nfile 3000\nanon_thp 0\n"),
        (*V1, "memory/a/memory.limit_in_bytes", "rss 10\ntotal_cache 3000\ntotal_rss 2000\n"),
    ],
)
def test_what_a_control_group_holds_is_not_available(tmp_path, groups, mounts, limit, stat):
    files = {"proc/meminfo": MEMINFO, "proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    files |= {
        f"sys/fs/cgroup/{limit}": "9000\n",
        f"sys/fs/cgroup/{limit.rpartition('/')[0]}/memory.stat": stat,
    }
    assert board_memory(write(tmp_path, files))[:2] == (9000, 7000)


def test_nothing_known_is_no_limit(tmp_path):
    assert board_memory(tmp_path).limit is None


@pytest.mark.parametrize(("text", "limit"), [("900M", 900 << 20), ("1.5 GiB", 3 << 29), ("Unlimited", None)])
def test_the_user_has_the_last_word(monkeypatch, text, limit):
    monkeypatch.setenv("EDGE_MEMORY", text)
    assert board_memory().limit == limit


def test_a_size_needs_its_unit(monkeypatch):
    monkeypatch.setenv("EDGE_MEMORY", "512")
    with pytest.raises(SettingsError, match="EDGE_MEMORY must be a size"):
        board_memory()

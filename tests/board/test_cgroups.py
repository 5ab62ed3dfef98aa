import pytest

from edge.board.cgroups import cpu_quota
from tests.board.sysroots import write

V2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "35 30 0:31 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "36 30 0:32 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
)


def v1_files(folder, quota):
    folder = f"cpu,cpuacct/{folder}"
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


CASES = {
    "v2": ("0::/a/b\n", V2, {"a/b/cpu.max": "150000 100000\n"}, 1.5),
    "v2, no limit": ("0::/a\n", V2, {"a/cpu.max": "max 100000\n"}, None),
    "v2, tighter parent": ("0::/a/b\n", V2, {"a/b/cpu.max": "4000 1000\n", "a/cpu.max": "2000 1000\n"}, 2),
    "v2, another group's": ("0::/a\n", V2, {"b/cpu.max": "1000 1000\n"}, None),
    "v2 container": ("0::/\n", V2, {"cpu.max": "50000 100000\n"}, 0.5),
    "v1": ("3:cpuset:/x\n2:cpu,cpuacct:/a\n0::/\n", V1.format(top="/"), v1_files("a", 300000), 3),
    "v1, no limit": ("2:cpu,cpuacct:/a\n", V1.format(top="/"), v1_files("a", -1), None),
    "v1 container": ("2:cpu,cpuacct:/docker/f0/a\n", V1.format(top="/docker/f0"), v1_files("a", 200000), 2),
}


@pytest.mark.parametrize(("groups", "mounts", "limits", "expected"), CASES.values(), ids=CASES)
def test_quota(tmp_path, groups, mounts, limits, expected):
    files = {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    files |= {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    assert cpu_quota(write(tmp_path, files)) == expected


def test_a_kernel_without_control_groups(tmp_path):
    assert cpu_quota(tmp_path) is None

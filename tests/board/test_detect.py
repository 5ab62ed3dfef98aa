import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from edge.board.cpuinfo import parse
from edge.board.detect import Board, detect
from edge.board.isa import isas
from edge.board.sysfs import show_cpus
from edge.config import shipped_profiles
from tests.board.sysroots import A53, A55, A72, A73, A76, A78, CPU, RK3588, cpuinfo, policy, tree, write


@pytest.mark.parametrize(
    ("name", "count", "fast"),
    [
        ("Amlogic-S922X", 6, [2, 3, 4, 5]),
        ("BCM2710A1", 4, [0, 1, 2, 3]),
        ("BCM2711B0", 4, [0, 1, 2, 3]),
        ("BCM2712", 4, [0, 1, 2, 3]),
        ("Cix-P1", 12, [0, 5, 6, 7, 8, 9, 10, 11]),
        ("Mediatek-Genio-1200", 8, [4, 5, 6, 7]),
        ("Nvidia_Jetson_Orin_NX", 6, [0, 1, 2, 3, 4, 5]),
        ("RK3399", 6, [4, 5]),
        ("RK3568", 4, [0, 1, 2, 3]),
        ("RK3588", 8, [4, 5, 6, 7]),
    ],
)
def test_fast_cores_of_real_boards(shared_data, name, count, fast):
    [file] = (shared_data / "cpuinfo").glob(f"{name}*.cpuinfo")
    cores = parse(file.read_text()).cores
    assert len(cores) == count
    assert list(Board(cores, tuple(cores)).fast) == fast


def test_little_cores_serve_when_the_mask_allows_no_others():
    cores = {0: "0x41/0xd05", 1: "0x41/0xd05", 2: "0x41/0xd0b"}
    assert Board(cores, (0, 1)).fast == (0, 1)
    assert Board(cores, (1, 2)).fast == (2,)


def test_the_key_follows_the_cores_but_not_the_mask_or_the_clock():
    def board(name, clock, allowed):
        text = "".join(f"processor\t: {n}\nmodel name\t: {name}\ncpu MHz\t: {clock}\n\n" for n in range(2))
        return Board(parse(text).cores, allowed)

    assert board("Zen", 2000, (0, 1)).key == board("Zen", 3100, (1,)).key
    assert board("Zen", 2000, (0, 1)).key != board("Atom", 2000, (0, 1)).key


def layout(board):
    return [(cluster.core, list(cluster.cpus)) for cluster in board.clusters]


@pytest.mark.parametrize(
    ("name", "isa", "cores", "profile"),
    [
        ("Amlogic-S922X", "neon", "Cortex-A73 2-5, Cortex-A53 0-1", "amlogic-g12b"),
        ("BCM2710A1", None, "Cortex-A53 0-3", None),
        ("BCM2711B0", "neon", "Cortex-A72 0-3", "raspberry-pi-4"),
        ("BCM2712", "dotprod", "Cortex-A76 0-3", "raspberry-pi-5"),
        ("Cix-P1", "i8mm", "Cortex-A720 0,5-11, Cortex-A520 1-4", "orion-o6"),
        ("Mediatek-Genio-1200", "dotprod", "Cortex-A78 4-7, Cortex-A55 0-3", "genio-1200"),
        ("Nvidia_Jetson_Orin_NX", "dotprod", "Cortex-A78AE 0-5", "jetson-orin"),
        ("RK3399", "neon", "Cortex-A72 4-5, Cortex-A53 0-3", "rk3399"),
        ("RK3568", "dotprod", "Cortex-A55 0-3", "rk356x"),
        ("RK3588", "dotprod", "Cortex-A76 4-7, Cortex-A55 0-3", "rk3588"),
    ],
)
def test_real_boards_from_cpuinfo_alone(shared_data, tmp_path, name, isa, cores, profile):
    [file] = (shared_data / "cpuinfo").glob(f"{name}*.cpuinfo")
    board = detect(write(tmp_path, {"proc/cpuinfo": file.read_text()}))
    assert ", ".join(f"{each.core} {show_cpus(each.cpus)}" for each in board.clusters) == cores
    assert (board.isa, board.bits) == (isa, 64 if isa else 32)
    assert replace(board, features=frozenset()).isa == isa  # the table agrees with the kernel
    match = shipped_profiles.match(board)
    assert (match and match.path.stem) == profile


def test_this_machine_has_the_sets_that_the_core_finds():
    assert detect().isas == isas()


def test_the_key_of_stored_profiles_is_unchanged(tmp_path):
    assert detect(write(tmp_path, RK3588)).key == "fd73fcde69ae"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            cpuinfo([A53, A53, A73, A73]) | policy([0, 1], 2016) | policy([2, 3], 1800),
            [("Cortex-A73", [2, 3]), ("Cortex-A53", [0, 1])],
        ),
        (
            RK3588 | policy([0, 1, 2, 3], 1800) | policy([4, 5], 2256) | policy([6, 7], 2304),
            [("Cortex-A76", [4, 5, 6, 7]), ("Cortex-A55", [0, 1, 2, 3])],
        ),
        (
            cpuinfo([A53] * 4) | policy([0, 1], 1000) | policy([2, 3], 1512),
            [("Cortex-A53", [2, 3]), ("Cortex-A53", [0, 1])],
        ),
        (
            cpuinfo([0xD46, 0xD47, 0xD4D, 0xD4E]),
            [("Cortex-X3", [3]), ("Cortex-A715", [2]), ("Cortex-A710", [1]), ("Cortex-A510", [0])],
        ),
        (cpuinfo([0x805, 0x804], implementer=0x51), [("Kryo 4xx Gold", [1]), ("Kryo 4xx Silver", [0])]),
        (cpuinfo([A55, 0xDFE]), [("0x41/0xdfe", [1]), ("Cortex-A55", [0])]),
    ],
)
def test_clusters_go_by_design_and_clock(tmp_path, files, expected):
    assert layout(detect(write(tmp_path, files))) == expected


def test_the_faster_policy_of_a_cluster_ranks_first(tmp_path):
    files = RK3588 | policy([0, 1, 2, 3], 1800) | policy([4, 5], 2256) | policy([6, 7], 2304)
    board = detect(write(tmp_path, files | {"proc/self/status": "Cpus_allowed_list:\t3-6"}))
    assert (board.ranked, board.fast) == ((6, 4, 5, 3), (4, 5, 6))
    assert [cluster.cpus for cluster in board.usable] == [(4, 5, 6), (3,)]


def test_unknown_designs_go_by_the_kernels_capacities(tmp_path):
    files = cpuinfo([0xDFD, 0xDFE]) | {f"{CPU}/cpu0/cpu_capacity": 300, f"{CPU}/cpu1/cpu_capacity": 1024}
    assert detect(write(tmp_path, files)).fast == (1,)


@pytest.mark.parametrize("files", [{f"{CPU}/online": "0-5"}, {f"{CPU}/cpu{n}/online": 0 for n in (6, 7)}])
def test_offline_cores_are_left_out(tmp_path, files):
    board = detect(write(tmp_path, RK3588 | files))
    assert (board.fast, board.offline) == ((4, 5), (6, 7))


def test_sys_alone(tmp_path):
    files = {
        f"{CPU}/cpu{n}/regs/identification/midr_el1": v for n, v in enumerate(["0x412fd050", "0x414fd0b0"])
    }
    board = detect(write(tmp_path, files | {"sys/fs/cgroup/cpu.max": "50000 100000"}))
    assert (board.cores, board.isa, board.quota) == ({0: "0x41/0xd05", 1: "0x41/0xd0b"}, "dotprod", 0.5)


def test_an_old_kernel_names_the_design_once():
    text = "Processor : AArch64\nprocessor : 0\nprocessor : 1\nCPU implementer : 0x41\nCPU part : 0xd03\n"
    assert parse(text).cores == {0: "0x41/0xd03", 1: "0x41/0xd03"}


def test_a_set_counts_only_if_every_core_has_it(tmp_path):
    text = cpuinfo([A76, A55])["proc/cpuinfo"].replace(" asimddp", "", 1)
    assert detect(write(tmp_path, {"proc/cpuinfo": text})).isa == "neon"


@pytest.mark.parametrize(
    ("part", "remedy"), [(A72, "Install a 64-bit"), (0xC07, "another board"), (0xB76, "another board")]
)
def test_a_32_bit_system(tmp_path, part, remedy):
    board = detect(write(tmp_path, cpuinfo([part], features="half thumb vfp neon")))
    assert "32-bit" in board.unsupported and remedy in board.unsupported


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (RK3588, ("rk3588", "device tree")),
        (cpuinfo([A55] * 4) | tree("radxa,rock-5a", "rockchip,rk3588s"), ("rk3588", "device tree")),
        (cpuinfo([A55] * 6 + [A78] * 2), ("genio-700", "cores")),
        (cpuinfo([A76] * 4) | tree("maker,other", "maker,chip"), None),
        (cpuinfo([A76] * 2), None),
    ],
)
def test_the_device_tree_chooses_the_shipped_profile(tmp_path, files, expected):
    match = shipped_profiles.match(detect(write(tmp_path, files)))
    assert (match and (match.path.stem, match.by)) == expected


def test_another_thread_sees_every_cpu_while_a_step_holds_the_main_one():
    allowed = os.sched_getaffinity(0)
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()  # so that its thread starts with the whole mask
        os.sched_setaffinity(os.getpid(), {max(allowed)})
        try:
            assert set(other.submit(detect).result().allowed) == allowed
        finally:
            os.sched_setaffinity(os.getpid(), allowed)

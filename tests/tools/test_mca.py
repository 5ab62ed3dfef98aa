"""The trace handling of tools.bench.mca, and its comparison with drivers that were built elsewhere."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest

from tools.bench.mca import drivers, llvm, scaling
from tools.bench.mca.__main__ import main
from tools.bench.mca.drivers import Piece
from tools.bench.mca.trace import Block, marked_traces, mix, modelled, overlap, segments, size

SDOT = tuple(0x4E9F97C0 + register for register in range(8))  # sdot v0 to v7, each of v30 and v31
CALL, BRANCH, RETURN, NOP = 0x94000010, 0x14000010, 0xD65F03C0, 0xD503201F

# Its product is a chain of STEPS one-cycle instructions for each 1,024 multiply-adds.
DRIVER = r"""
#include "piece.h"
static void run(piece p)
{
    if (!same(p.format, "Q4_0") && !(ALSO_Q8 && same(p.format, "Q8_0")))
        exit(NO_KERNEL);
    uint64_t x = 0;
    mark();
    for (uint32_t i = 0; i < p.tokens * p.rows * p.length / 1024; i++)
        __asm__ volatile(".rept %c1\nadd %0, %0, 1\n.endr" : "+r"(x) : "i"(STEPS));
    mark();
}
"""


def listed(address: int, *words: int) -> list[bytes]:
    lines = [b"0x%08x:  %08x  op       x0\n" % (address + 4 * i, word) for i, word in enumerate(words)]
    return [b"----------------\n", b"IN: some_function\n", *lines, b"\n"]


def ran(address: int, symbol: bytes = b"work") -> bytes:
    return b"Trace 0: 0x7f00%x [00000000/%016x/00000001/00000201] %s\n" % (address, address, symbol)


def test_only_what_runs_between_marks_is_kept() -> None:
    mark = ran(0x300, b"mark")
    log = [
        *(*listed(0x100, NOP, CALL), ran(0x100), *listed(0x300, RETURN), mark),
        *(ran(0x100), *listed(0x200, BRANCH), ran(0x200, b"benchmark"), ran(0x100), mark),
        *(ran(0x100), mark, ran(0x200, b"benchmark"), mark),
    ]
    assert list(marked_traces(log)) == [[(NOP, CALL), (BRANCH,), (NOP, CALL)], [(BRANCH,)]]


def test_a_log_without_disassembly_is_read() -> None:
    mark = ran(0x300, b"mark")
    log = [mark, b"OBJD-T: 1f2003d5\n", b"OBJD-T: c0035fd6\n", ran(0x100), mark]
    assert list(marked_traces(log)) == [[(NOP, RETURN)]]


def test_a_cut_off_log_is_refused() -> None:
    with pytest.raises(ValueError, match="between two marks"):
        list(marked_traces([ran(0x300, b"mark")]))


def test_segments_lose_nothing_and_start_with_the_outer_loop() -> None:
    head: Block = (NOP, BRANCH)
    trace = [head, *[SDOT] * 7] * 100
    found = segments(trace, length=200)
    assert sum(size(segment) * count for segment, count in found.items()) == size(tuple(trace))
    assert all(segment[0] == head for segment in found)
    assert len(found) <= 2


def test_overlap_weighs_blocks_by_their_instructions() -> None:
    other: Block = (NOP, BRANCH)
    assert overlap(mix((SDOT, other)), mix((SDOT, SDOT))) == pytest.approx(0.8)
    assert overlap(mix((SDOT,)), mix((other,))) == 0


def test_calls_become_branches() -> None:
    assert modelled(CALL) == BRANCH
    assert modelled(0xD63F0060) == 0xD61F0060  # blr x3, br x3
    assert [modelled(word) for word in (*SDOT, RETURN, BRANCH)] == [*SDOT, RETURN, BRANCH]


def test_a_loop_of_sdot_runs_at_each_core_s_peak() -> None:
    trace = [SDOT] * 5000
    assert llvm.Model("neoverse-n1").cycles(trace) == pytest.approx(20_000, rel=0.02)
    assert llvm.Model("cortex-a55").cycles(trace) == pytest.approx(40_000, rel=0.02)


def test_unlike_code_gets_its_own_rate() -> None:
    model, chain = llvm.Model("neoverse-n1"), SDOT[:1] * 8
    assert model.cycles([chain] * 100) > 1.9 * model.cycles([SDOT] * 100)


@pytest.mark.parametrize(("quantises", "fixed"), [(False, 0), (True, 7 * 50)])
def test_a_layer_is_the_sum_of_its_scaled_pieces(quantises: bool, fixed: int) -> None:
    costs: dict[str, Callable[[Piece], float]] = {
        "product": lambda p: 50 + p.length * p.rows / 10,
        "attend": lambda p: 7 + p.length * {"slow": 9, "fast": 3}[p.format],
        "rest": lambda _: 1000,
    }
    engine = scaling.Engine(lambda p: p.tokens * costs[p.kind](p), ("slow", "fast"), quantises)
    weights = 960 * (2 * 960 + 2 * 320 + 3 * 2560)
    expected = weights / 10 + fixed + 5 * (7 + 3 * 4096) + 1000
    assert scaling.layer(engine, "Q4_0", scaling.PREFILL, 4096) == pytest.approx(expected)


def build_driver(path: Path, steps: int, *flags: str, also_q8: bool = False) -> Path:
    options = (f"-I{Path(drivers.__file__).parent}", f"-DSTEPS={steps}", f"-DALSO_Q8={also_q8:d}", *flags)
    command = ("aarch64-linux-gnu-gcc", "-O1", "-static", *options, "-xc", "-", "-o", str(path))
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return path


@pytest.fixture
def compare(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[..., None]:
    """Runs the command with some `--vs` options. A driver of 16 multiply-adds a cycle stands in for Edge."""
    monkeypatch.setattr(drivers, "_BUILD", tmp_path)
    edge = build_driver(tmp_path / "edge", 64, also_q8=True)
    options = "--no-peer --tables products --tokens 1 --layouts Q4_0 Q8_0 --cores neoverse-n1 cortex-a72"

    def run(*peers: str) -> None:
        versus = (f"--vs={peer}" for peer in peers)
        monkeypatch.setattr(sys, "argv", ["mca", f"--driver={edge}", *options.split(), *versus])
        main()

    return run


def test_a_peer_s_fastest_driver_counts_where_it_has_a_kernel(
    compare: Callable[..., None], tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    for name, steps in (("slow", 256), ("fast", 128)):
        build_driver(tmp_path / f"{name}-neoverse-n1", steps)
    compare(f"other={tmp_path}/slow-{{core}}", f"other={tmp_path}/fast-{{core}}")
    table = capsys.readouterr().out.partition("Edge / other")[2]
    assert table.strip().splitlines()[2:] == ["| Q4_0, 1 token | 16.0 / 8.0 = 2.00× | no kernel |"]


@pytest.mark.parametrize(
    ("option", "message"),
    [("other", "expected NAME=PATH"), ("=x", "expected NAME=PATH"), ("other=/no/{core}", "no driver at")],
)
def test_a_malformed_peer_is_refused(
    option: str, message: str, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    monkeypatch.setattr(sys, "argv", ["mca", f"--vs={option}"])
    with pytest.raises(SystemExit):
        main()
    assert message in capsys.readouterr().err


def test_a_stripped_driver_is_explained(compare: Callable[..., None], tmp_path: Path) -> None:
    with pytest.raises(SystemExit, match="marked 0 of 2 pieces"):
        compare(f"other={build_driver(tmp_path / 'other', 64, '-s')}")

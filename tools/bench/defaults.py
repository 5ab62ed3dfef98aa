"""Compares the untuned settings with the best of a sweep, on one CPU, under quotas and beside other work.

A quota needs a control group of its own: as root one is made, and otherwise systemd-run makes it.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import edge
from edge.bench.timing import append, open_sequence, phase_of
from edge.bench.workload import dummy_tokens
from edge.board.detect import detect
from edge.config.phase import Phase
from edge.runtime.governor import Governor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0"
PERIOD = 100_000  # µs, the kernel's usual one
PROMPT = 512
DECODE_SECONDS = 0.6  # several of the quota's periods
GOAL = 0.9


def candidates(name: str, default: Phase) -> list[Phase]:
    """The default comes first."""
    cpus = detect().allowed
    counts = {*range(1, len(cpus) + 1), 2 * len(cpus)}
    found = [default, *(replace(default, threads=count, cpus=cpus) for count in sorted(counts))]
    found.append(replace(default, threads=1, cpus=cpus[-1:]))
    if name == "prefill":
        found += [replace(default, batch=batch) for batch in (64, 512)]
    return list(dict.fromkeys(found))


def speed(model: edge.Model, name: str, phase: Phase) -> float:
    """In tokens/s."""
    engine = model.engine
    tokens = dummy_tokens(PROMPT, engine.vocabulary)
    with open_sequence(engine) as sequence:
        start = time.perf_counter()
        if name == "prefill":
            append(engine, sequence, tokens, phase)
            return PROMPT / (time.perf_counter() - start)
        count = 0
        while count < PROMPT and time.perf_counter() - start < DECODE_SECONDS:
            append(engine, sequence, tokens[count : count + 1], phase)
            count += 1
        return count / (time.perf_counter() - start)


def sweep(source: str, rounds: int, governed: bool) -> dict[str, Any]:
    """For each phase, every candidate's speed over the default's, and its tokens/s: medians of the rounds."""
    result: dict[str, Any] = {}
    with edge.load(source, profile=False) as model:
        speed(model, "decode", phase_of(model, "decode"))  # pages the weights in
        if governed:
            governor, end = Governor(model), time.monotonic() + 8
            while not governor.level and time.monotonic() < end:
                speed(model, "decode", phase_of(model, "decode"))
                governor.tick()
        for name in ("prefill", "decode"):
            phases = candidates(name, phase_of(model, name))
            # Every other round goes backwards, so that a drift of the machine's speed favours none.
            turns = [
                {phase: speed(model, name, phase) for phase in phases[:: -1 if turn % 2 else 1]}
                for turn in range(rounds)
            ]
            result[name] = {
                f"threads {each.threads}, cpus {list(each.cpus)}, batch {each.batch}": (
                    median(speeds[each] / speeds[phases[0]] for speeds in turns),
                    median(speeds[each] for speeds in turns),
                )
                for each in phases
            }
    return result


def cpu_groups() -> Path:
    top = Path("/sys/fs/cgroup")
    return top if (top / "cgroup.controllers").exists() else top / "cpu"


@contextmanager
def quota(cpus: float) -> Iterator[list[str]]:
    """Yields a command prefix that runs a command within the quota."""
    if os.geteuid():
        yield ["systemd-run", "--user", "--scope", "--quiet", f"--property=CPUQuota={cpus:.0%}"]
        return
    group = cpu_groups() / f"edge-defaults-{os.getpid()}"
    group.mkdir()
    try:
        if (group / "cpu.max").exists():
            (group / "cpu.max").write_text(f"{round(cpus * PERIOD)} {PERIOD}")
        else:
            (group / "cpu.cfs_period_us").write_text(str(PERIOD))
            (group / "cpu.cfs_quota_us").write_text(str(round(cpus * PERIOD)))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()


@contextmanager
def limited(case: str) -> Iterator[list[str]]:
    if case == "taskset":
        yield ["taskset", "-c", str(detect().fast[-1])]
    elif case == "neighbour":
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                yield []
            finally:
                neighbour.kill()
    else:
        with quota(float(case)) as start:
            yield start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--cases",
        nargs="+",
        default=["taskset", "0.5", "1", "1.5"],
        help="taskset, a quota in CPUs, or neighbour: a busy process, and the threads after stepping down",
    )
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        board = detect()
        limits = f"CPUs {list(board.allowed)}, quota {board.quota}"
        print(json.dumps([limits, sweep(args.model, args.rounds, args.inside == "neighbour")]))
        return 0

    edge.load(args.model, profile=False).close()  # downloads and packs it at full speed
    worst = 1.0
    for case in args.cases:
        own = ["-m", "tools.bench.defaults", f"--model={args.model}", f"--rounds={args.rounds}"]
        with limited(case) as start:
            output = subprocess.check_output([*start, sys.executable, *own, "--inside", case])
        limits, phases = json.loads(output)
        for name, speeds in phases.items():
            share = 1 / max(ratio for ratio, _ in speeds.values())
            worst = worst if case == "neighbour" else min(worst, share)
            print(f"{case} ({limits}), {name}: the default has {share:.1%} of the best speed")
            for index, (label, (ratio, rate)) in enumerate(speeds.items()):
                mark = "" if index else "  (default)"
                print(f"  {ratio:5.2f} {rate:8.1f} tokens/s  {label}{mark}", flush=True)
    return int(worst < GOAL)


if __name__ == "__main__":
    sys.exit(main())

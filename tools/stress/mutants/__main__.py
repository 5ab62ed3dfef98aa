"""Load and run seeded mutations of model files, under AddressSanitizer and UndefinedBehaviorSanitizer.

Each must run, or be refused with an EdgeError. `--first N --count 1` repeats mutation N, and leaves its files
in build/mutants/home.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from tools.packaging.dist.wheels import pip_wheel
from tools.stress import small_models
from tools.stress.mutants import WORK

FINE = ("ran", "refused")


def build() -> Path:
    flags = "-g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    settings: dict[str, object] = {
        "build-dir": WORK / "cmake",
        "cmake.define.CMAKE_C_FLAGS": flags,
        "cmake.define.CMAKE_C_FLAGS_RELEASE": "-O1",
        "install.strip": "false",
    }
    with tempfile.TemporaryDirectory() as folder:
        pip_wheel(Path(folder), settings)
    return WORK / "cmake" / "_core.abi3.so"


def start(core: Path, *arguments: object) -> "subprocess.Popen[str]":
    """Its errors go to a log. C++'s library is preloaded too, or the sanitizer can't pass on exceptions."""
    libraries = [
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:hard_rss_limit_mb=4000",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "EDGE_HOME": str(WORK / "home"),
    }
    # GCC 12's sanitizers don't start where addresses are randomised as widely as newer kernels do.
    command = ["setarch", "-R", sys.executable, "-m", "tools.stress.mutants.worker", str(core)]
    command += map(str, arguments)
    with (WORK / "log").open("w") as log:
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True)


def prove_active(core: Path) -> None:
    start(core, "overrun").communicate()
    report = (WORK / "log").read_text()
    if "ERROR: AddressSanitizer" not in report or "edge_step" not in report:
        raise SystemExit(f"AddressSanitizer missed a deliberate overrun in a step:\n{report}")
    print("AddressSanitizer reports a deliberate overrun in a step")


def outcomes(core: Path, numbers: range) -> Iterator[tuple[int, str, str, str, str]]:
    """Number, format, kind of model, change and outcome. After a crash or a hang, a new worker goes on."""
    number = numbers.start
    while number < numbers.stop:
        with start(core, number, numbers.stop) as worker:
            assert worker.stdout
            crashed = False
            for line in worker.stdout:
                format, kind, change = json.loads(line)
                crashed = not (ending := worker.stdout.readline())
                yield number, format, kind, change, _crash_log() if crashed else json.loads(ending)
                number += 1
        if worker.returncode and not crashed:
            raise SystemExit(f"mutation {number} could not be made:\n{_crash_log()}")


def _crash_log() -> str:
    with (WORK / "log").open(errors="replace") as log:
        lines = [line for line in log if not line.startswith("Packing ")]
    return "the process ended:\n" + "".join(lines[-100:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    args = parser.parse_args()
    small_models.make()
    WORK.mkdir(exist_ok=True)
    prove_active(core := build())

    by_format: defaultdict[str, Counter[str]] = defaultdict(Counter)
    by_kind: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for number, format, kind, change, outcome in outcomes(core, range(args.first, args.first + args.count)):
        for counts in (by_format[format], by_kind[kind]):
            counts[outcome if outcome in FINE else "failed"] += 1
        if outcome not in FINE:
            print(f"\nmutation {number} of {change}\n{outcome}", flush=True)
    for name, counts in (*sorted(by_format.items()), *sorted(by_kind.items())):
        print(f"{name:20}", *(f"{counts[each]:5} {each}" for each in (*FINE, "failed")))
    return int(any(counts["failed"] for counts in by_format.values()))


if __name__ == "__main__":
    sys.exit(main())

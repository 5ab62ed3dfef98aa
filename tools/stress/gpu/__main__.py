"""Results, overlap, memory and the checkers, on software drivers. None of it is a measure of a GPU's speed.

python -m tools.stress.gpu [--rows bits trace memory loads checkers] [--apis opencl vulkan rusticl]

`opencl` is PoCL and `vulkan` is lavapipe. `rusticl` is Debian 13's on llvmpipe, which is so slow that it runs
only the rows `bits` and `memory`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from edge.board.gpus import APIS, discover
from edge.cli.main import guarded
from edge.errors import EdgeError
from edge.util.child import Child
from tools.fixtures import random_rwkv
from tools.stress.gpu import bits, checkers, memory, rusticl, trace

Result = TypeVar("Result")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_MEMORY = 1.15  # times the CPU's, without the driver's own


def apart(function: Callable[..., Result], *arguments: Any) -> Result:
    with Child() as child:
        return child.call(3600, function, *arguments)


def show_bits(api: str) -> None:
    print(bits.of_every_kernel(api))
    splits = apart(bits.of_the_model, MODEL, api)
    print("the CPU's logits, with these layers in prefill and decode:", *splits)


def show_trace(api: str) -> None:
    loads = apart(trace.split_prefill, MODEL, api)
    both = sum(min(load) > 0.5 for load in loads) / len(loads)
    print(trace.chart(loads))
    print(f"a split prefill: both sides over half busy in {both:.0%} of {len(loads)} intervals")
    for phase, (waiting, whole) in apart(trace.gpu_alone, MODEL, api).items():
        print(f"{phase}, all layers: Edge's threads use {waiting:.1%} of a core in waits, {whole:.1%} in all")
    print(f"a submission takes {max(apart(trace.submission_seconds, MODEL, api)):.2f} s, in the slowest step")


def show_memory(api: str) -> None:
    apart(memory.of_a_reply, MODEL, api)  # so that nothing is packed or compiled below
    (cpu, _), (gpu, _) = (apart(memory.of_a_reply, MODEL, each) for each in ("off", api))
    driver = apart(memory.of_the_driver, MODEL, api)
    ratio = (gpu - driver) / cpu
    print(f"peaks: CPU {cpu:.0f} MiB; GPU {gpu:.0f} MiB, less the driver's {driver:.0f}: {ratio:.2f}x")
    split, counted = apart(memory.of_a_reply, MODEL, api, 0)
    print(f"with decode on the CPU: {split - gpu:+.0f} MiB, and the memory check counts {counted:.0f}")
    if ratio > MOST_MEMORY or split - gpu - counted > (MOST_MEMORY - 1) * cpu:
        raise EdgeError("the GPU's layers take more memory than the memory check allows for")


def show_loads(api: str) -> None:
    sizes = apart(memory.over_loads, MODEL, api, 50)
    print("MiB after unload", ", ".join(f"{n}: {sizes[n - 1]:.1f}" for n in (1, 5, 10, 20, 30, 40, 50)))


def show_checkers(api: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shape, path = random_rwkv.Shape(7, 128, 160, 3, 256, head_size=64), Path(folder, "rwkv.bin")
        random_rwkv.write_bin(path, shape, random_rwkv.checkpoint(shape))
        model = MODEL if api == "vulkan" else path  # oclgrind is an interpreter
        if found := checkers.reports(api, model, "--every-kernel"):
            raise EdgeError(found)
    print(f"{checkers.LIBRARIES[api]} reports nothing on any kernel")


ROWS = {
    "bits": show_bits,
    "trace": show_trace,
    "memory": show_memory,
    "loads": show_loads,
    "checkers": show_checkers,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--apis", nargs="+", choices=[*APIS, "rusticl"], default=[*APIS, "rusticl"])
    args = parser.parse_args()
    os.environ.update(POCL_MAX_PTHREAD_COUNT="1", LP_NUM_THREADS="1")  # one core plays the GPU
    for api in args.apis:
        if api != "rusticl":
            print("==", *(f"{gpu}, {gpu.driver}" for gpu in discover(api).gpus[:1]))
            for row in args.rows:
                ROWS[row](api)
        elif rows := [row for row in args.rows if row in ("bits", "memory")]:
            again = [sys.executable, "-m", "tools.stress.gpu", "--apis", "opencl", "--rows", *rows]
            sys.stdout.flush()
            if status := subprocess.call(rusticl.command(*again)):
                return status
    return 0


if __name__ == "__main__":
    sys.exit(guarded(main))

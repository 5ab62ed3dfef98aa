"""Overlap, waiting, memory and the checkers, on PoCL and lavapipe. None of it is a measure of a GPU's speed.

python -m tools.stress.gpu [--rows trace memory loads checkers] [--apis opencl vulkan]
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from edge.board.gpus import APIS
from edge.cli.main import guarded
from edge.errors import EdgeError
from edge.util.child import Child
from tools.fixtures import random_rwkv
from tools.stress.gpu import checkers, memory, trace

Result = TypeVar("Result")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def apart(function: Callable[..., Result], *arguments: Any) -> Result:
    with Child() as child:
        return child.call(3600, function, *arguments)


def show_trace(api: str) -> None:
    loads = apart(trace.split_prefill, MODEL, api)
    both = sum(min(load) > 0.5 for load in loads) / len(loads)
    print(trace.chart(loads))
    print(f"a split prefill: both sides over half busy in {both:.0%} of {len(loads)} intervals")
    for phase, (waiting, whole) in apart(trace.gpu_alone, MODEL, api).items():
        print(f"{phase}, all layers: Edge's threads use {waiting:.1%} of a core in waits, {whole:.1%} in all")
    print(f"a submission takes {max(apart(trace.submission_seconds, MODEL, api)):.2f} s, in the slowest step")


def show_memory(api: str) -> None:
    apart(memory.after_a_reply, MODEL, api)  # so that nothing is compiled below
    cpu, gpu = (apart(memory.after_a_reply, MODEL, each) for each in ("off", api))
    driver = apart(memory.of_the_driver, MODEL, api)
    print(
        f"CPU {cpu:.0f} MiB; GPU {gpu:.0f} MiB, less the driver's {driver:.0f}: {(gpu - driver) / cpu:.2f}x"
    )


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


ROWS = {"trace": show_trace, "memory": show_memory, "loads": show_loads, "checkers": show_checkers}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--apis", nargs="+", choices=APIS, default=APIS)
    args = parser.parse_args()
    os.environ.update(POCL_MAX_PTHREAD_COUNT="1", LP_NUM_THREADS="1")  # one core plays the GPU
    for api in args.apis:
        print(f"== {api}")
        for row in args.rows:
            ROWS[row](api)
    return 0


if __name__ == "__main__":
    sys.exit(guarded(main))

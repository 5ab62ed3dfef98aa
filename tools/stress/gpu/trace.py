"""When Edge's threads and a software driver's threads work, as the kernel counts it."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

import edge
from edge.engines.gpu.device import Device

INTERVAL = 0.05  # seconds


class Load(NamedTuple):
    """In cores."""

    own: float
    driver: float


def clocks() -> NDArray[np.int64]:
    """The time, and the CPU time of Edge's threads and of the driver's, in nanoseconds."""
    result = np.array([time.monotonic_ns(), 0, 0])
    for task in Path("/proc/self/task").iterdir():
        own = int(task.name) == os.getpid() or (task / "comm").read_text() == "edge-worker\n"
        if own or int(task.name) != threading.get_native_id():
            result[1 if own else 2] += time.clock_gettime_ns(~int(task.name) << 3 | 6)  # the thread's clock
    return result


def trace(work: Callable[[], object]) -> list[Load]:
    """For each interval."""
    samples, done = [clocks()], threading.Event()

    def sample() -> None:
        while not done.wait(INTERVAL):
            samples.append(clocks())

    sampler = threading.Thread(target=sample)
    sampler.start()
    work()
    done.set()
    sampler.join()
    return [Load(own / passed, driver / passed) for passed, own, driver in np.diff(samples, axis=0)]


def split_prefill(source: str, api: str) -> list[Load]:
    """One software layer takes about as long as the rest on one thread."""
    with edge.load(source, threads=1, batch=512, gpu=api, gpu_layers=1, gpu_chunk=32, cache=False) as model:
        model.logits(list(range(40)))
        return trace(lambda: model.logits(list(range(1536))))


def gpu_alone(source: str, api: str) -> dict[str, tuple[float, float]]:
    """The load of Edge's two threads with all layers on the GPU: while they wait for it, and over all."""
    waits, wait, loads = [], Device.wait, {}

    def timed_wait(device: Device, slot: int) -> None:
        start = clocks()
        wait(device, slot)
        waits.append(clocks() - start)

    with edge.load(source, threads=2, gpu=api, cache=False, speculate=False) as model:
        model.generate(list(range(9)), max_tokens=2)
        for phase, read, written in (("prefill", 256, 1), ("decode", 1, 24)):
            waits.clear()
            start = clocks()
            with patch.object(Device, "wait", timed_wait):
                model.generate(list(range(read)), max_tokens=written, ignore_eos=True)
            waiting, whole = np.sum(waits, axis=0), clocks() - start
            loads[phase] = waiting[1] / waiting[0], whole[1] / whole[0]
    return loads


def submission_seconds(source: str, api: str) -> list[float]:
    """The mean length of a submission in each step of a prompt, with all layers on the GPU."""
    counts, submit, means = [], Device.submit, []

    def counted_submit(device: Device, slot: int, launches: object, step: object) -> tuple[int, int]:
        counts.append(submit(device, slot, launches, step))
        return counts[-1]

    with edge.load(source, gpu=api) as model, patch.object(Device, "submit", counted_submit):
        for _ in range(4):
            start = time.monotonic()
            model.logits(list(range(64)))
            means.append((time.monotonic() - start) / counts[-1][1])
    return means


def chart(loads: list[Load], width: int = 90) -> str:
    return "\n".join(
        f"{name} |{''.join(' ▁▂▃▄▅▆▇█'[round(8 * min(1, load[side]))] for load in loads[:width])}|"
        for side, name in enumerate(("CPU", "GPU"))
    )

"""Runs settings on this board, in child processes that are killed when their time is up."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self, TypeVar

from edge.bench.workload import Workload
from edge.board.clocks import policies
from edge.board.gpus import Gpu
from edge.board.thermal import Thermometer
from edge.errors import EdgeError
from edge.tune import worker
from edge.tune.runner import Measurement, Sensors, Setting, TrialError
from edge.util.child import Child

Result = TypeVar("Result")

_LONGEST = 86_400.0  # seconds, for a call that has no limit


class LocalRunner:
    """One child runs the CPU's settings and another the GPU's, so that they alternate without a reload."""

    def __init__(
        self, spec: worker.ModelSpec, gpus: Mapping[str, Gpu], depths: Sequence[int], two_processes: bool
    ) -> None:
        """Without `two_processes`, one child runs everything, so that the model is in memory only once."""
        self._depths = depths  # `prepare` fills the KV cache to each of these
        self.peak_memory = 0  # of any one child
        self._spec, self._gpus, self._two_processes = spec, gpus, two_processes
        self._children = [Child(), Child()]
        # For each child, the `_key` of the settings that it is ready to run.
        self._prepared: list[set[tuple[Hashable, Hashable]]] = [set(), set()]
        self._thermometer = Thermometer(spec.root)
        self._cpus: tuple[int, ...] = ()  # of the last measurement

    def clock(self) -> float:
        return time.monotonic()

    def ready(self, setting: Setting) -> bool:
        return self._key(setting) in self._prepared[self._process(setting)]

    def prepare(self, setting: Setting, limit: float) -> None:
        process, key = self._process(setting), self._key(setting)
        # Engines on the CPU map the same file, so several cost little more than one.
        exclusive = bool(process) or not self._two_processes or not self._spec.packed
        self._prepared[process] = {
            each for each in self._prepared[process] if each[0] == key[0] or not exclusive
        }
        self._call(
            process, limit, worker.prepare, setting, self._gpus.get(setting.gpu), self._depths, exclusive
        )
        self._prepared[process].add(key)

    def measure(self, setting: Setting, work: Workload, limit: float) -> Measurement:
        measurement, peak = self._call(self._process(setting), limit, worker.measure, setting, work)
        self.peak_memory, self._cpus = max(self.peak_memory, peak), setting.cpus
        return measurement

    def sensors(self) -> Sensors:
        heat = self._thermometer.read()
        # Read the clock's limit, since the current clock falls as soon as a trial ends and the core idles.
        clocks = [
            each.limit_mhz / each.max_mhz
            for each in policies(self._spec.root)
            if each.limit_mhz and each.max_mhz and set(each.cpus) & set(self._cpus)
        ]
        return Sensors(heat.celsius if heat else None, min(clocks, default=None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for child in self._children:
            child.close()

    def _process(self, setting: Setting) -> int:
        return int(setting.gpu != "off" and self._two_processes)

    def _key(self, setting: Setting) -> tuple[Hashable, Hashable]:
        fixed = 0 if self._spec.packed else setting.gpu_layers
        return (setting.gpu, setting.isa, fixed), setting.kernels

    def _call(self, process: int, limit: float, function: Callable[..., Result], *arguments: Any) -> Result:
        began = self.clock()
        try:
            return self._children[process].call(min(limit, _LONGEST), function, self._spec, *arguments)
        except EdgeError as error:
            self._prepared[process].clear()  # the child has gone
            late = self.clock() - began >= limit
            raise TrialError(f"it was stopped after {limit:.1f} s" if late else str(error)) from None

"""The rig that is this board. Settings run in child processes, which are killed when their time is up."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self, TypeVar

from edge.board.clocks import policies
from edge.board.gpus import Gpu
from edge.board.thermal import Thermometer
from edge.errors import EdgeError
from edge.tune import worker
from edge.tune.rig import Reading, Setting, TrialError, Vitals, Work
from edge.util.child import Child

Result = TypeVar("Result")

_LONGEST = 86_400.0  # seconds, for a call that has no limit


class LiveRig:
    """The CPU's settings and the GPU's have a child each, so that they alternate without a load."""

    def __init__(
        self, subject: worker.Subject, gpus: Mapping[str, Gpu], depths: Sequence[int], roomy: bool
    ) -> None:
        """Unless memory is `roomy`, there is one child, with one copy of the model."""
        self._depths = depths  # that a prepared setting can start from at once
        self.peak_memory = 0  # of any one child
        self._subject, self._gpus, self._roomy = subject, gpus, roomy
        self._children = [Child(), Child()]
        self._prepared: list[set[tuple[Hashable, Hashable]]] = [set(), set()]  # loads, and their kernels
        self._thermometer = Thermometer(subject.root)
        self._cpus: tuple[int, ...] = ()  # of the last measurement

    def clock(self) -> float:
        return time.monotonic()

    def ready(self, setting: Setting) -> bool:
        return self._key(setting) in self._prepared[self._side(setting)]

    def prepare(self, setting: Setting, limit: float) -> None:
        side, key = self._side(setting), self._key(setting)
        # Engines on the CPU map the same file, so several cost little more than one.
        alone = bool(side) or not self._roomy or not self._subject.packed
        self._prepared[side] = {each for each in self._prepared[side] if each[0] == key[0] or not alone}
        self._call(side, limit, worker.prepare, setting, self._gpus.get(setting.gpu), self._depths, alone)
        self._prepared[side].add(key)

    def measure(self, setting: Setting, work: Work, limit: float) -> Reading:
        reading, peak = self._call(self._side(setting), limit, worker.measure, setting, work)
        self.peak_memory, self._cpus = max(self.peak_memory, peak), setting.cpus
        return reading

    def vitals(self) -> Vitals:
        heat = self._thermometer.read()
        # The limit, since an idle core's own clock falls as soon as a trial ends.
        clocks = [
            each.limit_mhz / each.max_mhz
            for each in policies(self._subject.root)
            if each.limit_mhz and each.max_mhz and set(each.cpus) & set(self._cpus)
        ]
        return Vitals(heat.celsius if heat else None, min(clocks, default=None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for child in self._children:
            child.close()

    def _side(self, setting: Setting) -> int:
        return int(setting.gpu != "off" and self._roomy)

    def _key(self, setting: Setting) -> tuple[Hashable, Hashable]:
        fixed = 0 if self._subject.packed else setting.gpu_layers
        return (setting.gpu, setting.isa, fixed), setting.kernels

    def _call(self, side: int, limit: float, function: Callable[..., Result], *arguments: Any) -> Result:
        began = self.clock()
        try:
            return self._children[side].call(min(limit, _LONGEST), function, self._subject, *arguments)
        except EdgeError as error:
            self._prepared[side].clear()  # the child has gone
            late = self.clock() - began >= limit
            raise TrialError(f"it was stopped after {limit:.1f} s" if late else str(error)) from None

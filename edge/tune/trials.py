"""Runs trials: checks their logits, records every result, and excludes the settings that fail."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np

from edge.bench.workload import Workload
from edge.errors import EdgeError
from edge.tune.labels import describe, gpu_name
from edge.tune.runner import PROMPT_TOKENS, Logits, Measurement, Runner, Sensors, Setting, TrialError
from edge.tune.search_space import SearchSpace

Metric = Literal["seconds", "joules", "cpu_seconds"]  # what a token costs

MIN_CORRELATION = 0.9  # the least correlation of llama.cpp's logits with the reference's; garbage has about 0
GRACE = 0.04  # of the budget: a trial that is under way at its end may finish
GPU_START = 0.5  # of the budget, for one load or compile on a GPU


@dataclass(frozen=True)
class Trial:
    phase: str
    setting: Setting
    at: float  # seconds since the start
    measurements: dict[int, Measurement]  # by depth
    sensors: Sensors

    def cost(self, metric: Metric) -> float | None:
        """The mean over its depths. None if a sensor didn't answer."""
        values = [getattr(measurement, metric) for measurement in self.measurements.values()]
        return fmean(values) if all(values) else None

    @property
    def speed(self) -> float:
        return 1 / fmean(measurement.seconds for measurement in self.measurements.values())


class Trials:
    def __init__(
        self,
        runner: Runner,
        space: SearchSpace,
        start: float,
        budget: float,
        watch: Callable[[Trial | str], None] = lambda event: None,
        overtime: float = 0.0,
    ) -> None:
        """`start` is on the runner's clock. `watch` is given each trial, and each note.

        The run may take up to `overtime` seconds longer, where a GPU could not be measured otherwise.
        """
        self._overtime = overtime
        self.runner, self.space, self.budget, self.end = runner, space, budget, budget
        self.done: list[Trial] = []
        self.notes: list[str] = []  # on what was left out
        self._start, self._watch = start, watch
        self._references: dict[tuple[str, int], Logits] = {}  # by phase and depth
        self._excluded: set[Hashable] = set()
        self._setups = {"load": 0.5, "compile": 2.0}  # seconds; guesses until one has been seen
        self._compiled: set[Hashable] = set()

    @property
    def now(self) -> float:
        return self.runner.clock() - self._start

    @property
    def left(self) -> float:
        return self.end - self.now

    def note(self, text: str) -> None:
        self.notes.append(text)
        self._watch(text)

    def extend(self, seconds: float) -> None:
        """Move the deadline by `seconds`, or by what is left of the overtime."""
        seconds = min(max(0, seconds), self._overtime)
        self._overtime -= seconds
        self.end += seconds

    def rule_out(self, api: str, note: str) -> None:
        self._excluded.add(api)
        self.note(note)

    def start_gpu(self, setting: Setting) -> bool:
        """Load the model on a GPU for the first time, which checks and compiles kernels. False on failure."""
        name, began = gpu_name(setting.gpu), self.now
        limit = min(self.left, GPU_START * self.budget) + self._overtime
        self._watch(f"Starting the {name} GPU, whose kernels are checked and compiled the first time")
        try:
            self._prepare(setting, limit)
        except TrialError as error:
            late = "; what was checked is kept, so another run or a larger --budget gets further"
            cause = f"{error}{late * (self.now - began >= limit)}"
            self.rule_out(setting.gpu, f"The {name} GPU is left out, since it didn't start: {cause}")
        self.extend(self.now - began - GPU_START * self.budget / 2)
        return self.usable(setting)

    def usable(self, setting: Setting) -> bool:
        return not self._excluded or self._excluded.isdisjoint(self._suspects(setting))

    def setup_seconds(self, setting: Setting) -> float:
        return 0.0 if self.runner.ready(setting) else self._setups[self._setup_kind(setting)]

    def reference(self, phase: str, expected: float, depths: Sequence[int] = ()) -> Trial | None:
        """Run the default setting, whose logits all later trials must match.

        Its prompt takes two steps here and one later, so even the default is checked against another path.
        """
        default = self.space.default
        setting = default._replace(batch=PROMPT_TOKENS // 2) if phase == "prefill" else default
        return self.run(phase, setting, expected, depths)

    def run(self, phase: str, setting: Setting, expected: float, depths: Sequence[int] = ()) -> Trial | None:
        """None if it failed. `expected` is its duration, or infinity if it must run whatever the budget."""
        last = np.inf if expected == np.inf else self.end + GRACE * self.budget
        on_gpu = setting.gpu != "off"
        measurements = {}
        try:
            if not self.runner.ready(setting):
                self._prepare(setting, min(last - self.now, GPU_START * self.budget if on_gpu else np.inf))
            for depth in depths or self.space.depths:
                work = Workload(phase, self.space.tokens(phase, setting), depth)
                timeout = 4 * expected + 5 if on_gpu else 10 * expected + 10
                measurements[depth] = self.runner.measure(
                    setting, work, max(0, min(last - self.now, timeout))
                )
                self._compare(setting, work, measurements[depth].logits)
        except TrialError as error:
            if expected == np.inf:
                raise EdgeError(f"the model fails with the usual settings: {error}") from None
            if self.now < last:
                self._leave_out(phase, setting, str(error))
            return None
        trial = Trial(phase, setting, self.now, measurements, self.runner.sensors())
        self.done.append(trial)
        self._watch(trial)
        return trial

    def _prepare(self, setting: Setting, limit: float) -> None:
        kind, began = self._setup_kind(setting), self.now
        first = setting.gpu != "off" and setting.gpu not in self._compiled
        self.runner.prepare(setting, max(0, limit))
        self._compiled |= {setting.gpu, setting.kernels}
        took = self.now - began
        self._setups[kind] = took / 3 if first else took  # later variants share most of the first's kernels

    def _setup_kind(self, setting: Setting) -> str:
        return "load" if setting.gpu == "off" or setting.kernels in self._compiled else "compile"

    def _compare(self, setting: Setting, work: Workload, logits: Logits) -> None:
        reference = self._references.setdefault((work.phase, work.depth), logits)
        if not isinstance(logits, str):
            with np.errstate(all="ignore"):
                if not np.corrcoef(np.asarray(reference), logits)[0, 1] >= MIN_CORRELATION:
                    raise TrialError("its logits are unlike the reference's")
        elif logits != reference:
            cause = f"the logits hash {logits}, not {reference}"
            if setting.gpu != "off":
                raise TrialError(f"it gave {cause}")
            raise EdgeError(
                f"{describe(setting, self.space, work.phase)} gave {cause}:"
                " either this board is unstable or Edge has a bug"
            )

    def _leave_out(self, phase: str, setting: Setting, cause: str) -> None:
        suspect, words = next(iter(self._suspects(setting).items()))
        self._excluded.add(suspect)
        self.note(f"{words} is left out, since {describe(setting, self.space, phase)} failed: {cause}")

    def _suspects(self, setting: Setting) -> dict[Hashable, str]:
        """The parts of a setting that may cause a failure, the likeliest first, each with its description.

        After a failure the first is excluded, so that other settings which share it are not tried.
        """
        default, found = self.space.default, dict[Hashable, str]()
        if setting.gpu_layers and setting.kernels[1:] != default.kernels[1:]:
            found[setting.kernels] = "That GPU kernel"
        if setting.gpu != "off":
            found[setting.gpu] = f"The {gpu_name(setting.gpu)} GPU"
        if setting.isa != default.isa:
            found[setting.isa] = "That instruction set"
        if setting.batch > default.batch:
            found["batch", setting.batch] = "That batch"
        if setting[:2] != default[:2]:
            found[setting[:2]] = "That choice of threads"
        return found | {setting: "That setting"}

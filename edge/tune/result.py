"""The result of a tuning run, and the figures that its reports share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from edge.formats.model_info import ModelInfo
from edge.tune.runner import PhaseSettings, Setting
from edge.tune.search import Search
from edge.tune.search_space import SearchSpace
from edge.tune.soak import SoakResult
from edge.tune.trials import Trial

UNITS = {"joules": "J/token", "cpu_seconds": "CPU s/token"}


class MemoryUse(NamedTuple):
    """In bytes."""

    limit: int | None
    cause: str  # what sets the limit
    context: int
    needed: int | None  # estimated for a full context
    peak: int  # measured, in the largest process that ran trials


@dataclass(frozen=True)
class TuneResult:
    model: ModelInfo
    board: str
    gpus: dict[str, str]  # names, by API
    search: Search
    winners: PhaseSettings
    memory: MemoryUse
    decode_batch: int
    soaked: dict[str, SoakResult] = field(default_factory=dict)
    meter: str = ""  # the power sensor's name
    hot: float | None = None  # °C at which the board throttles
    loaded_with: dict[str, Any] = field(default_factory=dict)  # the settings that decide the model's memory
    row_costs: list[list[float]] = field(default_factory=list)  # on decode's threads, then prefill's
    drafts: dict[str, float] = field(default_factory=dict)  # tokens a second with each
    profile: Path | None = None

    @property
    def space(self) -> SearchSpace:
        return self.search.space

    @property
    def engine(self) -> str:
        return "native" if self.space.native else "llamacpp"

    @property
    def goal(self) -> str:
        return "speed" if self.search.metric == "seconds" else "efficiency"

    def speed(self, phase: str, setting: Setting) -> float:
        """Tokens a second according to the cost model, so without the trials' noise or the board's drift."""
        return 1 / float(self.search.times[phase].costs([setting])[0])

    def cost(self, phase: str, setting: Setting) -> float:
        """A token's cost in the goal's metric, according to the cost model."""
        return float(self.search.costs[phase].costs([setting])[0])

    def trials(self, phase: str) -> dict[Setting, list[Trial]]:
        """The trials of each setting, without those of the soak and of the extra depths."""
        found: dict[Setting, list[Trial]] = {}
        for trial in self.search.trials.done:
            usual_depths = tuple(trial.measurements) == self.space.depths
            if trial.phase == phase and trial.at <= self.search.took and usual_depths:
                found.setdefault(trial.setting, []).append(trial)
        return found

    def was_tried(self, phase: str, setting: Setting) -> bool:
        """A trial at any batch size counts, since the cost model shares the batch's effect among settings."""
        return any(each._replace(batch=setting.batch) == setting for each in self.search.tried[phase])

"""Decides whether the trials support a change from the settings in use.

The cost model always has a favourite, even after one noisy trial. A change is kept only if both sides were
measured more than once, and the model is fairly sure of the difference.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple

from edge.tune.cost_model import CostModel
from edge.tune.runner import PhaseSettings, Setting
from edge.tune.search_space import SearchSpace

LEAST_TRIALS = 2  # of each side
SIGMAS = 1.3  # the standard deviations by which a gain must exceed zero, which makes it 90% likely
THRIFT = 0.03  # the most speed that may be at risk when a change frees threads or the GPU

# What trials must share with a setting to count for it, for each kind of change.
_ASPECTS: dict[str, Callable[[Setting], Hashable]] = {
    "gpu": lambda each: each.gpu if each.gpu_layers else "off",
    "threads": lambda each: (each.threads, each.cpus),
    "batch": lambda each: each.batch,
    "isa": lambda each: each.isa,
}


class Change(NamedTuple):
    aspect: str
    new: PhaseSettings  # one phase, or all of them if they share what has changed
    old: PhaseSettings  # the same with this change undone


class Evidence:
    def __init__(
        self,
        space: SearchSpace,
        in_use: PhaseSettings,
        costs: Mapping[str, CostModel],
        tried: Mapping[str, Mapping[Setting, int]],
    ) -> None:
        self._space, self._in_use, self._costs, self._tried = space, in_use, costs, tried

    def supports(self, pair: PhaseSettings) -> bool:
        return not self.missing(pair) and all(map(self._is_gain, self._changes(pair)))

    def missing(self, pair: PhaseSettings) -> list[tuple[str, Setting]]:
        """The phases and settings of the trials that `pair` still needs, however good it looks."""
        found = []
        for aspect, *sides in self._changes(pair):
            for side in sides:
                if sum(self._count(aspect, *each) for each in side.items()) < LEAST_TRIALS:
                    phase, setting = next(iter(side.items()))
                    cheap = self._space.shortened(phase, setting)
                    found.append((phase, setting if aspect == "batch" else cheap))
        return found

    def _changes(self, pair: PhaseSettings) -> Iterator[Change]:
        """A setting on the CPU is judged field by field. On a GPU the fields are too entangled for that."""
        default = self._space.default
        for phase, new in pair.items():
            old = self._in_use[phase]
            if (new.gpu_layers or old.gpu_layers) and new != old:
                own = self._space.native  # llama.cpp's phases share their layers
                yield Change("gpu", {phase: new} if own else pair, {phase: old} if own else self._in_use)
            if not new.gpu_layers:
                old = default if old.gpu_layers else old
                if (undone := new._replace(threads=old.threads, cpus=old.cpus)) != new:
                    yield Change("threads", {phase: new}, {phase: undone})
                if new.batch not in (old.batch, default.batch):  # a slow board has no time to try the default
                    yield Change("batch", {phase: new}, {phase: new._replace(batch=old.batch)})
        if (
            back := {phase: new._replace(isa=self._in_use[phase].isa) for phase, new in pair.items()}
        ) != pair:
            yield Change("isa", pair, back)

    def _count(self, aspect: str, phase: str, setting: Setting) -> int:
        of = _ASPECTS[aspect]
        return sum(count for each, count in self._tried[phase].items() if of(each) == of(setting))

    def _is_gain(self, change: Change) -> bool:
        loss = variance = 0.0  # of the log cost
        frees = False
        for phase, new in change.new.items():
            old = change.old[phase]
            means, covariance = self._costs[phase].posterior([new, old])
            loss += means[0] - means[1]
            variance += covariance[0, 0] + covariance[1, 1] - 2 * covariance[0, 1]
            frees |= (bool(new.gpu_layers), new.threads) < (bool(old.gpu_layers), old.threads)
        return loss + SIGMAS * math.sqrt(max(variance, 0)) <= THRIFT * frees

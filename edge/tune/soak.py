"""Confirms the winners under sustained load. A board that throttles may be better off on fewer threads."""

from dataclasses import dataclass
from statistics import fmean

from edge.tune.runner import PhaseSettings, Setting
from edge.tune.search import Search
from edge.tune.trials import Trial

THROTTLED_BELOW = (
    # A winner that keeps less than this share of its speed in the search, or of its clock, has throttled.
    0.95
)
MARGIN = 1.02  # by which a rival must beat the winner
RIVALS = 2
# Each phase's share of the remaining time. Decode goes first, because it heats the board less.
SHARES = {"decode": 0.5, "prefill": 1.0}


@dataclass(frozen=True)
class SoakRun:
    """One setting, run without a break, so that the board reaches that setting's own temperature."""

    setting: Setting
    trials: list[Trial]

    @property
    def settled(self) -> list[Trial]:
        return self.trials[len(self.trials) // 2 :]

    @property
    def speed(self) -> float:
        return 1 / fmean(1 / trial.speed for trial in self.settled)

    @property
    def celsius(self) -> float | None:
        return max((trial.sensors.celsius for trial in self.trials if trial.sensors.celsius), default=None)

    @property
    def clock(self) -> float | None:
        clocks = [trial.sensors.clock for trial in self.settled if trial.sensors.clock]
        return fmean(clocks) if clocks else None


@dataclass(frozen=True)
class SoakResult:
    runs: list[SoakRun]  # the search's winner first
    winner: Setting
    kept: float  # the sustained speed of the search's winner, over its speed in the search
    throttled: bool


def soak(
    search: Search, winners: PhaseSettings, seconds: float
) -> tuple[PhaseSettings, dict[str, SoakResult]]:
    """The winners as they stand afterwards, and what was seen in each phase."""
    trials, results = search.trials, {}
    trials.end = trials.now + seconds
    for phase, share in SHARES.items():
        end = trials.now + share * trials.left
        if phase in winners and (result := _soak_phase(search, phase, winners[phase], end)):
            results[phase] = result
    return search.settle(winners | {phase: result.winner for phase, result in results.items()}), results


def _soak_phase(search: Search, phase: str, winner: Setting, end: float) -> SoakResult | None:
    trials = search.trials
    first = _run_until(search, phase, winner, (trials.now + end) / 2)
    if not first.trials:
        return None
    runs, rivals = [first], _rivals(search, phase, first) if _throttled(search, phase, first) else []
    for index, rival in enumerate(rivals):
        runs.append(_run_until(search, phase, rival, trials.now + (end - trials.now) / (len(rivals) - index)))
    if not rivals:
        first.trials.extend(_run_until(search, phase, winner, end).trials)
    runs = [run for run in runs if run.trials]
    fit = [run for run in runs if trials.usable(run.setting)]
    best = min(fit, key=lambda each: _cost(search, each) * (1 if each is first else MARGIN), default=first)
    return SoakResult(runs, best.setting, _kept(search, phase, first), _throttled(search, phase, first))


def _run_until(search: Search, phase: str, setting: Setting, end: float) -> SoakRun:
    trials, run = search.trials, SoakRun(setting, [])
    expected = search.seconds(phase, [setting])[0]
    while trials.now + expected <= end and (trial := trials.run(phase, setting, expected)):
        run.trials.append(trial)
    return run


def _cost(search: Search, run: SoakRun) -> float:
    costs = [cost for trial in run.settled if (cost := trial.cost(search.metric))]
    return fmean(costs) if costs else float("inf")


def _kept(search: Search, phase: str, run: SoakRun) -> float:
    return run.speed * float(search.times[phase].costs([run.setting])[0])


def _throttled(search: Search, phase: str, run: SoakRun) -> bool:
    """The clock is checked too, since a board that was already hot in the search loses no more speed."""
    clocks = [
        trial.sensors.clock or 0 for trial in search.trials.done if trial.setting.cpus == run.setting.cpus
    ]
    return _kept(search, phase, run) < THROTTLED_BELOW or (run.clock or 1) < THROTTLED_BELOW * max(clocks)


def _rivals(search: Search, phase: str, first: SoakRun) -> list[Setting]:
    """The best of those that should run cooler: on fewer threads, on other cores, or without the GPU."""
    winner, load = first.setting, search.space.load_key
    tried = search.eligible(phase)
    options = [winner._replace(threads=threads, cpus=cpus) for threads, cpus in search.space.placements]
    options += [each for each in tried if load(each) == load(winner)]
    options += [search.space.cpu_partner(winner, winner)]
    options = [
        each
        for each in options
        if search.trials.usable(each)
        and (
            search.space.capacity(each) < search.space.capacity(winner)
            or (winner.gpu_layers and not each.gpu_layers)
        )
    ]
    if not options:
        return []
    best: dict[tuple[object, ...], Setting] = {}
    costs = dict(zip(options, search.costs[phase].costs(options), strict=True))
    for each in sorted(costs, key=costs.__getitem__):
        best.setdefault((each.threads, each.cpus, bool(each.gpu_layers)), each)
    return list(best.values())[:RIVALS]

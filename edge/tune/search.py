"""Spends a budget on the trials that are likeliest to change the answer, and then gives the answer."""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from edge.config.keywords import PHASES
from edge.tune.estimates import DRIFT_SECONDS, Belief, Estimates, Floats
from edge.tune.rig import LEAST_SECONDS, Setting
from edge.tune.space import Space, places
from edge.tune.trials import Measure, Trials
from edge.tune.words import gpu_name

TIE = 0.015  # the most that is given up for a cheaper setting
DECIDED = 0.0002  # a phase is done when no rival is expected to gain this share over its leader
LEAST_SEARCH = 2 * DRIFT_SECONDS  # but no sooner: trials in a quiet spell look surer than they are
MOST_TRIALS = 160  # of one phase; the fit's own cost grows with their cube
CLOSING = 0.04  # of the budget, for the winners' speed at further depths
_RIVALS = 24  # that a trial's worth is judged by
_LEANING = 0.002  # for each doubling of threads or batch, so that the cheapest of equals comes first
_REPEATS = 3  # one trial rarely settles anything, so its worth is that of a few

Pair = dict[str, Setting]  # by phase


class Offer(NamedTuple):
    worth: float  # the expected gain for each second spent
    phase: str
    setting: Setting


class Search:
    def __init__(self, trials: Trials, measure: Measure = "seconds", before: Pair | None = None) -> None:
        """`before` is what the board uses now. It is measured too, for comparison."""
        self.trials, self.measure = trials, measure
        self.space: Space = trials.space
        self.before = before or dict.fromkeys(PHASES, self.space.default)
        self.times = {phase: Estimates(self.space, phase, timed=True) for phase in PHASES}
        self.costs = self.times
        if measure != "seconds":
            self.costs = {phase: Estimates(self.space, phase, timed=False) for phase in PHASES}
        self.tried: dict[str, dict[Setting, int]] = {phase: {} for phase in PHASES}  # and how often
        self.anchors: dict[str, dict[str, Setting]] = {phase: {} for phase in PHASES}  # each API's best
        self._neighbours: dict[tuple[str, Setting], list[Setting]] = {}
        self._taken = 0  # of the trials
        self.took = 0.0  # seconds

    def run(self) -> Pair:
        trials = self.trials
        closing = CLOSING * trials.budget * bool(self.space.farther)
        trials.end -= closing
        self._open()
        while offer := self._best_offer():
            self._try(offer.phase, offer.setting)
        trials.end += closing
        if len(self.space.placements) > 1 and any(len(places(each)) < 2 for each in self.tried.values()):
            trials.note("The budget was too short to compare threads in both phases")
        winners = self.winners()
        for depth, phase in product(self.space.farther, PHASES[::-1]):
            self._close(phase, depth, winners[phase])
        self.took = trials.now
        return self.settle(winners)

    def settle(self, pair: Pair) -> Pair:
        """The pair as it is saved: replaced if it has failed since it won, and without an idle GPU."""
        if not all(map(self.trials.usable, pair.values())):
            return self.winners()
        idle = not any(each.gpu_layers for each in pair.values())
        return {phase: each.on_cpu() if idle else each for phase, each in pair.items()}

    def winners(self) -> Pair:
        """Of the settings that were tried and can share a load: the cheapest that tie with the best."""
        prefill, decode = (self.eligible(phase) for phase in PHASES)
        load = self.space.load
        pairs = [pair for pair in product(prefill, decode) if load(pair[0]) == load(pair[1])]
        pairs = [pair for pair in pairs if pair[0].gpu == "off" or pair[0].gpu_layers or pair[1].gpu_layers]
        if not pairs:
            keep = all(self.space.allows(each) and self.trials.usable(each) for each in self.before.values())
            return self.before if keep else dict.fromkeys(PHASES, self.space.default)
        best = min(pairs, key=lambda pair: prefill[pair[0]] * decode[pair[1]])
        ties = [
            pair
            for pair in pairs
            if max(prefill[pair[0]] / prefill[best[0]], decode[pair[1]] / decode[best[1]]) <= 1 + TIE
        ]

        def price(pair: tuple[Setting, Setting]) -> tuple[float, ...]:
            """First of what the board's other work would miss."""
            return (
                sum(bool(each.gpu_layers) for each in pair),
                sum(each.threads for each in pair),
                sum(len(each.cpus) for each in pair),
                self.space.isas.index(pair[0].isa),
                math.log(prefill[pair[0]] * decode[pair[1]]) + _LEANING * math.log2(pair[0].batch),
            )

        return dict(zip(PHASES, min(ties, key=price), strict=True))

    def eligible(self, phase: str) -> dict[Setting, float]:
        """The estimated costs of the settings that may win."""
        settings = [each for each in self.tried[phase] if self._allowed(phase, each)]
        # A slow board has no time for a whole batch, which is no reason to give it a short one.
        if phase == "prefill" and all(each.batch < self.space.default.batch for each in settings):
            settings += [
                each._replace(batch=self.space.default.batch) for each in settings if not each.gpu_layers
            ]
        costs = self.costs[phase].costs(settings).tolist() if settings else []
        return dict(zip(settings, costs, strict=True))

    def seconds(self, phase: str, settings: Sequence[Setting]) -> Floats:
        """That a trial of each should take, once it is prepared."""
        if not settings:
            return np.zeros(0)
        tokens = np.array([self.space.tokens(phase, setting) + 1 for setting in settings])
        each: Floats = np.maximum(self.times[phase].costs(settings) * tokens, LEAST_SECONDS)
        return (each + LEAST_SECONDS / 2) * len(self.space.depths)

    def _open(self) -> None:
        """A short look at everything, so that nothing is dropped on a guess alone."""
        space, default = self.space, self.space.default
        for phase in PHASES[::-1]:
            self.trials.reference(phase, math.inf)
        if not all(trial.cost(self.measure) for trial in self.trials.done):
            self.trials.note("The power sensor gives no readings, so CPU time is measured instead")
            self.measure = "cpu_seconds"
            for api in space.gpus:
                self.trials.rule_out(api, f"CPU time doesn't show what the {gpu_name(api)} GPU costs")
        self._learn()
        for phase in PHASES:
            self.anchors[phase]["off"] = default
        looks = [default._replace(threads=threads, cpus=cpus) for threads, cpus in space.placements[::-1]]
        for setting, phase in product(sorted(looks, key=space.capacity, reverse=True), PHASES[::-1]):
            if (short := space.short(phase, setting)) not in self.tried[phase]:
                self._try_within(0.5 if setting == default else 0.03, phase, short)
        for api in space.gpus:
            self._open_gpu(default._replace(gpu=api, gpu_layers=space.share(1 / 8)))
        for phase, setting in self.before.items():
            for each in (setting, space.short(phase, setting)):  # a slow board has time only for the second
                if self.tried[phase].keys().isdisjoint({setting, each}) and each.gpu in ("off", *space.gpus):
                    self._try_within(0.05, phase, each)

    def _open_gpu(self, few: Setting) -> None:
        """A few layers first, since it may be a hundred times slower than the CPU."""
        trials, api = self.trials, few.gpu
        if not trials.usable(few):
            return
        trials.extend(0.6 * trials.budget - trials.left)
        if trials.left < 0.3 * trials.budget:
            trials.rule_out(api, f"The {gpu_name(api)} GPU is left out, since --budget left no time for it")
        if not trials.usable(few) or not trials.start_gpu(few):
            return
        for phase in PHASES[::-1]:
            self._try_within(0.5, phase, few._replace(batch=self.space.short(phase, few.on_cpu()).batch))
            self.anchors[phase][api] = few
        for phase in PHASES[::-1]:
            self._try_within(0.03, phase, self.space.short(phase, few._replace(gpu_layers=self.space.layers)))

    def _close(self, phase: str, depth: int, winner: Setting) -> None:
        """The speeds before and after at one more depth, if there is time for both and their reference."""
        trials, depths = self.trials, self.space.depths
        settings = [each for each in dict.fromkeys([self.before[phase], winner]) if each in self.tried[phase]]
        settings = list(filter(trials.usable, settings))
        seconds = self.seconds(phase, [*settings, self.space.short(phase, self.space.default)])
        seconds *= max(1, depth / depths[-1]) / len(depths)
        if seconds.sum() < trials.left and (reference := trials.reference(phase, seconds[-1], [depth])):
            for setting, expected in zip(settings, seconds, strict=False):
                if setting != reference.setting:
                    trials.run(phase, setting, expected, [depth])

    def _try_within(self, share: float, phase: str, setting: Setting) -> None:
        seconds = self.seconds(phase, [setting])[0]
        if self.trials.usable(setting) and seconds < min(share * self.trials.budget, self.trials.left):
            self._try(phase, setting)

    def _try(self, phase: str, setting: Setting) -> None:
        self.trials.run(phase, setting, self.seconds(phase, [setting])[0])
        self._learn()

    def _learn(self) -> None:
        for trial in self.trials.done[self._taken :]:
            tried = self.tried[trial.phase]
            tried[trial.setting] = tried.get(trial.setting, 0) + 1
            self.times[trial.phase].add(trial.setting, trial.at, 1 / trial.speed)
            if self.costs is not self.times and (cost := trial.cost(self.measure)):
                self.costs[trial.phase].add(trial.setting, trial.at, cost)
        self._taken = len(self.trials.done)

    def _allowed(self, phase: str, setting: Setting) -> bool:
        whole = phase == "decode" or setting.batch in self.space.batches
        return whole and self.space.allows(setting) and self.trials.usable(setting)

    def _best_offer(self) -> Offer | None:
        pools = {phase: self._pool(phase) for phase in PHASES}
        if self.trials.left <= 0 or not all(pools.values()):
            return None
        means = {phase: np.log(self.costs[phase].costs(pool)) for phase, pool in pools.items()}
        bests: dict[str, dict[Hashable, float]] = {phase: {} for phase in PHASES}  # by load
        for phase, pool in pools.items():
            for index in np.argsort(-means[phase]).tolist():  # the best comes last, and stays
                setting = pool[index]
                bests[phase][self.space.load(setting)] = means[phase][index]
                if bool(setting.gpu_layers) == (setting.gpu != "off"):
                    self.anchors[phase][setting.gpu] = setting
        offers = []
        for phase, other in zip(PHASES, PHASES[::-1], strict=True):
            if sum(self.tried[phase].values()) < MOST_TRIALS:
                offers += self._offer(phase, pools[phase], means[phase], bests[other])
        return max(offers, default=None)

    def _pool(self, phase: str) -> list[Setting]:
        """What has been tried, and what lies around the best with each API and with none."""
        space, anchors = self.space, self.anchors[phase]
        other = self.anchors[PHASES[phase == PHASES[0]]]
        partners = [space.beside(anchors["off"], each) for each in other.values()]
        partners += [space.beside(anchors["off"], each) for each in anchors.values()]
        partners += [anchors["off"]._replace(isa=isa) for isa in space.isas]
        pool = dict.fromkeys(each for each in self.tried[phase] if self._allowed(phase, each))
        for anchor in dict.fromkeys([*anchors.values(), *partners[: len(other)]]):
            if (phase, anchor) not in self._neighbours:
                self._neighbours[phase, anchor] = space.around(phase, anchor)
            pool |= dict.fromkeys(self._neighbours[phase, anchor])
        return list(filter(self.trials.usable, pool | dict.fromkeys(partners)))

    def _offer(
        self, phase: str, pool: list[Setting], means: Floats, others: Mapping[Hashable, float]
    ) -> list[Offer]:
        """`others` has the other phase's best under each load, which a setting is judged together with."""
        trials, space = self.trials, self.space
        totals = means + [others.get(space.load(setting), 9.0 + max(others.values())) for setting in pool]
        totals += _LEANING * np.log2([setting.threads * setting.batch for setting in pool])
        leader = int(np.argmin(totals))
        gaps = totals - totals[leader]
        belief = self.costs[phase].believe(pool, trials.now)
        variances = belief.covariance.diagonal()[:-1]
        hopes = _gain(gaps, variances + variances[leader] - 2 * belief.covariance[leader, :-1])
        rivals = np.argsort(-hopes)[:_RIVALS]  # the rest are clear losers, until a result says otherwise

        seconds = self.seconds(phase, pool)
        setups = np.array([trials.setup_seconds(setting) for setting in pool])
        fits = seconds * np.exp(np.sqrt(variances)) + setups < trials.left
        # Only a setting that has run can win, so the leader runs before time is up.
        if pool[leader] not in self.tried[phase] and fits[leader]:
            soon = trials.left < 0.1 * trials.budget + 2 * (seconds + setups)[leader]
            if soon or hopes.max() < DECIDED:
                return [Offer(math.inf, phase, pool[leader])]
        if (hopes.max() < DECIDED and trials.now > LEAST_SEARCH) or not fits.any():
            return []
        shifts = _shifts(belief, rivals, leader, self.costs[phase].noise)
        worths = _gain(gaps[rivals, None], shifts).max(axis=0) / (_REPEATS * seconds + setups)
        best = int(np.argmax(np.where(fits, worths, -1)))
        return [Offer(worths[best], phase, pool[best])] if worths[best] > 1e-7 else []


def _shifts(belief: Belief, rivals: Sequence[int] | np.ndarray, leader: int, noise: float) -> Floats:
    """[rival, setting]: the variance of what timing the setting now would do to the rival's gap."""
    covariance = belief.covariance
    gaps = covariance[rivals] - covariance[leader]
    readings = covariance.diagonal()[:-1] + 2 * covariance[-1, :-1] + covariance[-1, -1] + noise**2 / _REPEATS
    result: Floats = (gaps[:, :-1] + gaps[:, -1:]) ** 2 / readings
    return result


def _gain(gaps: Floats, variances: Floats) -> Floats:
    """How far a normal variable is expected to pass a gap. The fraction is within 3% of the integral."""
    spreads = np.sqrt(np.maximum(variances, 1e-18))
    far = np.minimum(gaps / spreads, 30)
    result: Floats = spreads * np.exp(-(far**2) / 2) / math.sqrt(2 * math.pi) / (1 + far + 0.85 * far**2)
    return result

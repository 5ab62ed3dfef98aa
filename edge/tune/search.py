"""Bayesian optimisation: spends the time budget on the trials that are likeliest to change the winner."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import product
from operator import ne, truediv
from typing import NamedTuple

import numpy as np

from edge.tune.cost_model import DRIFT_SECONDS, CostModel, Floats, Posterior
from edge.tune.evidence import Evidence
from edge.tune.labels import describe, gpu_name
from edge.tune.runner import MIN_TRIAL_SECONDS, PhaseSettings, Setting
from edge.tune.search_space import SearchSpace, places
from edge.tune.trials import Metric, Trial, Trials

TIE = 0.015  # settings this close to the best tie with it, and the one that uses least of the board wins
CONVERGED = 0.0002  # a phase is done when no candidate's expected improvement on the leader is this large
# The search runs at least this long, since a short quiet spell makes the noise look smaller than it is.
MIN_SEARCH_SECONDS = 2 * DRIFT_SECONDS
MAX_TRIALS = 160  # in one phase; the time of a fit grows with the cube of their number
CLOSING_SHARE = 0.04  # of the budget, kept for confirming the winners and measuring them at the extra depths
_RIVALS = 24  # a trial is valued by what it would reveal about this many of the best candidates
# Added to the log cost for each doubling of threads or batch, so that the smaller wins a tie.
_SIZE_PENALTY = 0.002
# Likewise for each of a GPU's tile, group and chunk that is not the default. It is about the standard error
# of such a difference after a minute, and among so many near ties the best estimate is often a lucky one.
_VARIANT_PENALTY = 0.025
_REPEATS = 3  # one trial rarely settles anything, so a proposal is valued as this many trials


class Proposal(NamedTuple):
    value: float  # the expected gain for each second spent
    phase: str
    setting: Setting


class Search:
    def __init__(
        self, trials: Trials, metric: Metric = "seconds", before: PhaseSettings | None = None
    ) -> None:
        """`before` is what the board uses now. It is measured too, for comparison."""
        self.trials, self.metric = trials, metric
        self.space: SearchSpace = trials.space
        self.phases = self.space.phases
        self.before = before or dict.fromkeys(self.phases, self.space.default)
        self.times = {phase: CostModel(self.space, phase, timed=True) for phase in self.phases}
        self.costs = self.times
        if metric != "seconds":
            self.costs = {phase: CostModel(self.space, phase, timed=False) for phase in self.phases}
        self.tried: dict[str, dict[Setting, int]] = {phase: {} for phase in self.phases}  # and how often
        # The best setting so far with each GPU API, and with "off".
        self.incumbents: dict[str, dict[str, Setting]] = {phase: {} for phase in self.phases}
        self._neighbours: dict[tuple[str, Setting], list[Setting]] = {}
        self._fitted = 0  # how many of the trials the cost models have seen
        self.took = 0.0  # seconds

    def run(self) -> PhaseSettings:
        trials = self.trials
        reserved = CLOSING_SHARE * trials.budget
        trials.end -= reserved
        self._initial_trials()
        while proposal := self._best_proposal():
            self._try(proposal.phase, proposal.setting)
        trials.end += reserved
        self._confirm()
        if len(self.space.placements) > 1 and any(len(places(each)) < 2 for each in self.tried.values()):
            trials.note(
                "The budget was too short to compare threads" + " in both phases" * (len(self.phases) > 1)
            )
        winners = self.winners()
        self._note_unproved(winners)
        for depth, phase in product(self.space.extra_depths, self.phases[::-1]):
            self._measure_at_depth(phase, depth, winners[phase])
        self.took = trials.now
        return self.settle(winners)

    def settle(self, pair: PhaseSettings) -> PhaseSettings:
        """The settings to save. Winners that have since failed are replaced, and an unused GPU is dropped."""
        if not all(map(self.trials.usable, pair.values())):
            return self.winners()
        idle = not any(each.gpu_layers for each in pair.values())
        return {phase: each.on_cpu() if idle else each for phase, each in pair.items()}

    def winners(self) -> PhaseSettings:
        """The best pair that the evidence supports, or else the settings in use."""
        return next(filter(self._evidence().supports, self._ranked()), self._in_use())

    def eligible(self, phase: str) -> dict[Setting, float]:
        """The estimated costs of the settings that may win."""
        settings = [each for each in self.tried[phase] if self._allowed(phase, each)]
        if settings:  # a slow board may have had time only for small batches
            settings += [
                each._replace(batch=self.space.default.batch) for each in settings if not each.gpu_layers
            ]
            settings.append(in_use := self._in_use()[phase])
            if self.space.native:  # so that this phase can stay as it is while the other takes a GPU
                settings += [in_use.on_cpu(each.gpu) for each in settings if each.gpu_layers]
        costs = self.costs[phase].costs(settings).tolist() if settings else []
        return dict(zip(settings, costs, strict=True))

    def seconds(self, phase: str, settings: Sequence[Setting]) -> Floats:
        """The expected duration of a trial of each setting, without the time to prepare it."""
        if not settings:
            return np.zeros(0)
        tokens = np.array([self.space.tokens(phase, setting) + 1 for setting in settings])
        each: Floats = np.maximum(self.times[phase].costs(settings) * tokens, MIN_TRIAL_SECONDS)
        return (each + MIN_TRIAL_SECONDS / 2) * len(self.space.depths)

    def _ranked(self) -> Iterator[PhaseSettings]:
        """The pairs that one loaded model can run, the best first. Ties go to the least hardware."""
        costs = [
            {each: cost * math.exp(self._penalty(each)) for each, cost in self.eligible(phase).items()}
            for phase in self.phases
        ]
        pairs = [pair for pair in product(*costs) if len(set(map(self.space.load_key, pair))) == 1]
        pairs = [pair for pair in pairs if pair[0].gpu == "off" or any(each.gpu_layers for each in pair)]
        scores = {pair: [cost[each] for cost, each in zip(costs, pair, strict=True)] for pair in pairs}

        def price(pair: tuple[Setting, ...]) -> tuple[float, ...]:
            """Sorts by GPU use, threads and CPUs first, since other programs could use those."""
            return (
                sum(bool(each.gpu_layers) for each in pair),
                sum(each.threads for each in pair),
                sum(len(each.cpus) for each in pair),
                self.space.isas.index(pair[0].isa),
                math.log(math.prod(scores[pair])) + _SIZE_PENALTY * math.log2(pair[0].batch),
            )

        while scores:
            best = min(scores.values(), key=math.prod)
            ties = [pair for pair in scores if max(map(truediv, scores[pair], best)) <= 1 + TIE]
            del scores[chosen := min(ties, key=price)]
            yield dict(zip(self.phases, chosen, strict=True))

    def _penalty(self, setting: Setting) -> float:
        return _VARIANT_PENALTY * sum(map(ne, setting.variant, self.space.default.variant))

    def _in_use(self) -> PhaseSettings:
        keep = all(self.space.allows(each) and self.trials.usable(each) for each in self.before.values())
        return self.before if keep else dict.fromkeys(self.phases, self.space.default)

    def _evidence(self) -> Evidence:
        return Evidence(self.space, self._in_use(), self.costs, self.tried)

    def _confirm(self) -> None:
        """Run the trials that the favourite still lacks as evidence, for as long as they fit."""
        while (favourite := next(self._ranked(), None)) and any(
            self._try_within(1, *wanted) for wanted in self._evidence().missing(favourite)
        ):
            pass

    def _note_unproved(self, winners: PhaseSettings) -> None:
        for phase, favourite in next(self._ranked(), {}).items():
            its_cost, winners_cost = self.costs[phase].costs([favourite, winners[phase]])
            if winners_cost > its_cost * (1 + TIE):
                self.trials.note(
                    f"For {phase}, {describe(favourite, self.space, phase)} may be better, but the trials"
                    " were too few or too noisy to show it, so try a larger --budget"
                )

    def _initial_trials(self) -> None:
        """Run a short trial of each placement and GPU, so that none is dropped on the prior alone."""
        space, default = self.space, self.space.default
        for phase in self.phases[::-1]:
            self.trials.reference(phase, math.inf)
        if not all(trial.cost(self.metric) for trial in self.trials.done):
            self.trials.note("The power sensor gives no readings, so CPU time is measured instead")
            self.metric = "cpu_seconds"
            for api in space.gpus:
                self.trials.rule_out(api, f"CPU time doesn't show what the {gpu_name(api)} GPU costs")
        self._update_models()
        for phase in self.phases:
            self.incumbents[phase]["off"] = default
        first_settings = [
            default._replace(threads=threads, cpus=cpus) for threads, cpus in space.placements[::-1]
        ]
        for setting, phase in product(
            sorted(first_settings, key=space.capacity, reverse=True), self.phases[::-1]
        ):
            if (short := space.shortened(phase, setting)) not in self.tried[phase]:
                self._try_within(0.5 if setting == default else 0.03, phase, short)
        for api in space.gpus:
            self._initial_gpu_trials(default._replace(gpu=api, gpu_layers=space.layers_for(1 / 8)))
        for phase, setting in self.before.items():
            for each in (
                setting,
                space.shortened(phase, setting),
            ):  # a slow board has time only for the second
                if self.tried[phase].keys().isdisjoint({setting, each}) and each.gpu in ("off", *space.gpus):
                    self._try_within(0.05, phase, each)

    def _initial_gpu_trials(self, few: Setting) -> None:
        """Offload only a few layers at first, since a GPU may be a hundred times slower than the CPU."""
        trials, space, api = self.trials, self.space, few.gpu
        if not trials.usable(few):
            return
        trials.extend(0.6 * trials.budget - trials.left)
        if trials.left < 0.3 * trials.budget:
            trials.rule_out(api, f"The {gpu_name(api)} GPU is left out, since --budget left no time for it")
        if not trials.usable(few) or not trials.start_gpu(few):
            return
        for phase in self.phases[::-1]:
            self._try_within(0.5, phase, few._replace(batch=space.shortened(phase, few.on_cpu()).batch))
            self.incumbents[phase][api] = few
        for phase in self.phases[::-1]:
            most = few._replace(gpu_layers=space.most_gpu_layers)
            self._try_within(0.03, phase, space.shortened(phase, most))

    def _measure_at_depth(self, phase: str, depth: int, winner: Setting) -> None:
        """Measure the old and the new setting at `depth`, if there is time for both and for a reference."""
        trials, depths = self.trials, self.space.depths
        settings = [each for each in dict.fromkeys([self.before[phase], winner]) if each in self.tried[phase]]
        settings = list(filter(trials.usable, settings))
        seconds = self.seconds(phase, [*settings, self.space.shortened(phase, self.space.default)])
        seconds *= max(1, depth / depths[-1]) / len(depths)
        if seconds.sum() < trials.left and (reference := trials.reference(phase, seconds[-1], [depth])):
            for setting, expected in zip(settings, seconds, strict=False):
                if setting != reference.setting:
                    trials.run(phase, setting, expected, [depth])

    def _try_within(self, share: float, phase: str, setting: Setting) -> bool:
        seconds = self.seconds(phase, [setting])[0]
        fits = seconds < min(share * self.trials.budget, self.trials.left)
        return bool(self.trials.usable(setting) and fits and self._try(phase, setting))

    def _try(self, phase: str, setting: Setting) -> Trial | None:
        trial = self.trials.run(phase, setting, self.seconds(phase, [setting])[0])
        self._update_models()
        return trial

    def _update_models(self) -> None:
        for trial in self.trials.done[self._fitted :]:
            tried = self.tried[trial.phase]
            tried[trial.setting] = tried.get(trial.setting, 0) + 1
            self.times[trial.phase].add(trial.setting, trial.at, 1 / trial.speed)
            if self.costs is not self.times and (cost := trial.cost(self.metric)):
                self.costs[trial.phase].add(trial.setting, trial.at, cost)
        self._fitted = len(self.trials.done)

    def _allowed(self, phase: str, setting: Setting) -> bool:
        whole = phase == "decode" or setting.batch in self.space.batches
        return whole and self.space.allows(setting) and self.trials.usable(setting)

    def _best_proposal(self) -> Proposal | None:
        by_phase = {phase: self._candidates(phase) for phase in self.phases}
        if self.trials.left <= 0 or not all(by_phase.values()):
            return None
        means = {phase: np.log(self.costs[phase].costs(candidates)) for phase, candidates in by_phase.items()}
        # The least log cost for each load key.
        bests: dict[str, dict[Hashable, float]] = {phase: {} for phase in self.phases}
        for phase, candidates in by_phase.items():
            for index in np.argsort(-means[phase]).tolist():  # worst first, so that the best is written last
                setting = candidates[index]
                bests[phase][self.space.load_key(setting)] = means[phase][index]
                if bool(setting.gpu_layers) == (setting.gpu != "off"):
                    self.incumbents[phase][setting.gpu] = setting
        proposals = []
        for phase, other in zip(self.phases, self.phases[::-1], strict=True):
            if sum(self.tried[phase].values()) < MAX_TRIALS:
                others = bests[other] if other != phase else dict.fromkeys(bests[phase], 0.0)
                proposals += self._propose(phase, by_phase[phase], means[phase], others)
        return max(proposals, default=None)

    def _candidates(self, phase: str) -> list[Setting]:
        """The settings that were tried, and the neighbours of each incumbent."""
        space, incumbents = self.space, self.incumbents[phase]
        other = self.incumbents[self.phases[-1 if phase == self.phases[0] else 0]]
        partners = [space.cpu_partner(incumbents["off"], each) for each in other.values()]
        partners += [space.cpu_partner(incumbents["off"], each) for each in incumbents.values()]
        partners += [incumbents["off"]._replace(isa=isa) for isa in space.isas]
        candidates = dict.fromkeys(each for each in self.tried[phase] if self._allowed(phase, each))
        for incumbent in dict.fromkeys([*incumbents.values(), *partners[: len(other)]]):
            if (phase, incumbent) not in self._neighbours:
                self._neighbours[phase, incumbent] = space.neighbours(phase, incumbent)
            candidates |= dict.fromkeys(self._neighbours[phase, incumbent])
        return list(filter(self.trials.usable, candidates | dict.fromkeys(partners)))

    def _propose(
        self, phase: str, candidates: list[Setting], means: Floats, others: Mapping[Hashable, float]
    ) -> list[Proposal]:
        """The most valuable next trial in this phase, or none if the phase is done.

        Both phases must share a load key, so each candidate is scored together with the other phase's least
        log cost under its key, which `others` gives.
        """
        trials, space = self.trials, self.space
        totals = means + [
            others.get(space.load_key(setting), 9.0 + max(others.values())) for setting in candidates
        ]
        totals += _SIZE_PENALTY * np.log2([setting.threads * setting.batch for setting in candidates])
        totals += [self._penalty(setting) for setting in candidates]
        leader = int(np.argmin(totals))
        gaps = totals - totals[leader]
        posterior = self.costs[phase].posterior(candidates, trials.now)
        variances = posterior.covariance.diagonal()[:-1]
        improvements = _expected_improvement(
            gaps, variances + variances[leader] - 2 * posterior.covariance[leader, :-1]
        )
        rivals = np.argsort(-improvements)[
            :_RIVALS
        ]  # the rest are clear losers, until a result says otherwise

        seconds = self.seconds(phase, candidates)
        setups = np.array([trials.setup_seconds(setting) for setting in candidates])
        fits = seconds * np.exp(np.sqrt(variances)) + setups < trials.left
        # Only a setting that has run can win, so the leader runs before time is up.
        if candidates[leader] not in self.tried[phase] and fits[leader]:
            soon = trials.left < 0.1 * trials.budget + 2 * (seconds + setups)[leader]
            if soon or improvements.max() < CONVERGED:
                return [Proposal(math.inf, phase, candidates[leader])]
        if (improvements.max() < CONVERGED and trials.now > MIN_SEARCH_SECONDS) or not fits.any():
            return []
        shifts = _shifts(posterior, rivals, leader, self.costs[phase].noise)
        values = _expected_improvement(gaps[rivals, None], shifts).max(axis=0) / (_REPEATS * seconds + setups)
        best = int(np.argmax(np.where(fits, values, -1)))
        return [Proposal(values[best], phase, candidates[best])] if values[best] > 1e-7 else []


def _shifts(posterior: Posterior, rivals: Sequence[int] | np.ndarray, leader: int, noise: float) -> Floats:
    """[rival, setting]: the variance of the change in the rival's gap if the setting were measured now."""
    covariance = posterior.covariance
    gaps = covariance[rivals] - covariance[leader]
    observed = covariance.diagonal()[:-1] + 2 * covariance[-1, :-1] + covariance[-1, -1] + noise**2 / _REPEATS
    result: Floats = (gaps[:, :-1] + gaps[:, -1:]) ** 2 / observed
    return result


def _expected_improvement(gaps: Floats, variances: Floats) -> Floats:
    """The mean of max(0, x - gap) for a zero-mean normal x, approximated to within 3%."""
    spreads = np.sqrt(np.maximum(variances, 1e-18))
    far = np.minimum(gaps / spreads, 30)
    result: Floats = spreads * np.exp(-(far**2) / 2) / math.sqrt(2 * math.pi) / (1 + far + 0.85 * far**2)
    return result

"""Predicts the cost of every setting in one phase, tried or not, from the trials so far.

A minute holds a few dozen trials, and a GPU makes thousands of settings, so each trial must inform its
neighbours. The log cost of the CPU's part and of the GPU's part is each a sum of effects (of threads, batch,
tile and so on) with wide normal priors. The two parts combine as they do in the engine, in a pipeline of
chunks. Further effects absorb what that leaves out, and the board's drift over time. The fit is Bayesian
regression, linearised around the current estimate (Gauss-Newton).
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.protocol.limits import MAX_GPU_CHUNK
from edge.tune.runner import PROMPT_TOKENS, Setting
from edge.tune.search_space import SearchSpace

Floats = NDArray[np.float64]
Effects = list[tuple[Hashable, float]]  # each effect's name, and its prior standard deviation in log cost

SETTING_SIGMA = 0.01  # the standard deviation of a setting's log cost that no shared effect explains
# Candidates for one trial's relative noise; the fit picks the likeliest.
NOISE_GRID = np.array([0.015, 0.022, 0.03, 0.04, 0.055, 0.08, 0.12, 0.18, 0.3])
DRIFT_GRID = np.array([0.003, 0.03, 0.12])  # likewise, for the size of the board's drift
DRIFT_SECONDS = 15.0
OUTLIER = 2.5  # a trial that is off by more standard deviations than this gets less weight
CPU_ONLY_SHARE = {"prefill": 0.02, "decode": 0.3}  # the share of the work that stays on the CPU
# The exponent of the smooth maximum of the CPU's and the GPU's times. A lower one misplaces the best split.
_SHARPNESS = 32


class Posterior(NamedTuple):
    """A joint normal distribution of settings' log costs. The covariance's last row is the current drift."""

    means: Floats
    covariance: Floats


class CostModel:
    def __init__(self, space: SearchSpace, phase: str, timed: bool) -> None:
        """`timed` means that costs are seconds, in which CPU and GPU overlap. Energy and CPU time add up."""
        self.noise = 0.04
        self._drift = DRIFT_GRID[0]
        self._space, self._phase, self._timed = space, phase, timed
        self._columns: dict[Hashable, int] = {}  # by effect
        self._rows: dict[Setting, int] = {}
        self._design = np.zeros((3, 256, 64))  # [CPU, GPU or the rest, setting, effect]
        # Rows: the prior CPU cost, the prior GPU cost, the GPU's share, the overlap. A column is a setting.
        self._priors = np.zeros((4, 256))
        self._effects: Floats = np.zeros(0)
        self._tried: list[int] = []  # rows
        self._times: list[float] = []
        self._costs: list[float] = []  # logarithms

    def add(self, setting: Setting, at: float, cost: float) -> None:
        self._tried.append(self._row(setting))
        self._times.append(at)
        self._costs.append(math.log(cost))
        self._fit()

    def posterior(self, settings: Sequence[Setting], now: float = math.inf) -> Posterior:
        """Call `add` at least once before this."""
        rows = np.array([self._row(setting) for setting in settings])
        means, jacobian = self._predict(rows)
        same = SETTING_SIGMA**2 * (rows[:, None] == self._tried)
        drift = self._drift**2 * np.exp((np.array(self._times) - now) / DRIFT_SECONDS)
        cross = np.vstack([jacobian[:, : self._jacobian.shape[1]] @ self._jacobian.T + same, drift])
        prior = np.diag([SETTING_SIGMA**2] * len(rows) + [self._drift**2])
        prior[:-1, :-1] += jacobian @ jacobian.T
        return Posterior(means + same @ self._weights, prior - cross @ self._inverse @ cross.T)

    def costs(self, settings: Sequence[Setting]) -> Floats:
        rows = np.array([self._row(setting) for setting in settings])
        own: Floats = SETTING_SIGMA**2 * (rows[:, None] == self._tried) @ self._weights
        return np.exp(self._predict(rows)[0] + own)

    def _fit(self) -> None:
        rows, times, costs = np.array(self._tried), np.array(self._times), np.array(self._costs)
        own = SETTING_SIGMA**2 * (rows[:, None] == rows)
        temporal = np.exp(-np.abs(times[:, None] - times) / DRIFT_SECONDS)  # the drift's correlation
        inflation = np.ones(len(rows))  # of each trial's noise variance; above 1 for outliers
        for iteration in range(12):
            means, self._jacobian = self._predict(rows)
            residuals = costs - means + self._jacobian @ self._effects
            shared = self._jacobian @ self._jacobian.T + own
            if iteration == 1 and len(rows) % 4 == 0:
                self._choose_noise(shared, temporal, inflation, residuals)
            self._inverse = np.linalg.inv(
                shared + self._drift**2 * temporal + np.diag(self.noise**2 * inflation)
            )
            self._weights = self._inverse @ residuals
            step = self._jacobian.T @ self._weights - self._effects
            moved = np.abs(self._jacobian @ step).max()
            self._effects += step if iteration < 2 else step / 2  # full steps can oscillate
            inflation = np.maximum(1, (self._weights * self.noise * inflation / OUTLIER) ** 2)
            if iteration and moved < 0.004:
                break

    def _choose_noise(self, shared: Floats, temporal: Floats, inflation: Floats, residuals: Floats) -> None:
        """Choose the most probable noise and drift. A prior keeps the noise near 4% while trials are few."""
        noises, drifts = (grid.ravel() for grid in np.meshgrid(NOISE_GRID, DRIFT_GRID))
        each = (
            shared + drifts[:, None, None] ** 2 * temporal + noises[:, None, None] ** 2 * np.diag(inflation)
        )
        surprise = (
            np.linalg.solve(each, residuals[None, :, None])[..., 0] @ residuals + np.linalg.slogdet(each)[1]
        )
        best = np.argmin(surprise + (np.log(noises / 0.04) / 0.3) ** 2 + 20 * drifts)
        self.noise, self._drift = float(noises[best]), drifts[best]

    def _predict(self, rows: NDArray[np.int64]) -> tuple[Floats, Floats]:
        """The log costs, and their derivatives with respect to each effect."""
        count = len(self._columns)
        self._effects = np.concatenate([self._effects, np.zeros(count - len(self._effects))])
        design = self._design[:, rows, :count]
        cpu_prior, gpu_prior, share, overlap = self._priors[:, rows]
        cpu_sum, gpu_sum, rest = design @ self._effects
        cpu = np.exp(cpu_prior + cpu_sum) * (1 - share * (1 - CPU_ONLY_SHARE[self._phase]))
        gpu = np.exp(gpu_prior + gpu_sum) * share + 1e-9
        longer = (cpu**_SHARPNESS + gpu**_SHARPNESS) ** (1 / _SHARPNESS)
        total = (1 - overlap) * (cpu + gpu) + overlap * longer
        by_cpu = (((1 - overlap) * cpu + overlap * longer * (cpu / longer) ** _SHARPNESS) / total)[:, None]
        jacobian = by_cpu * design[0] + (1 - by_cpu) * design[1] + design[2]
        return self._costs[0] + np.log(total) + rest, jacobian

    def _row(self, setting: Setting) -> int:
        if (row := self._rows.get(setting)) is None:
            row = self._rows[setting] = len(self._rows)
            priors, sides = self._prior(setting)
            for name, _ in (effect for side in sides for effect in side):
                self._columns.setdefault(name, len(self._columns))
            _, rows, columns = self._design.shape
            if row == rows or len(self._columns) > columns:
                more_rows, more_columns = rows * (row == rows), columns * (len(self._columns) > columns)
                self._design = np.pad(self._design, ((0, 0), (0, more_rows), (0, more_columns)))
                self._priors = np.pad(self._priors, ((0, 0), (0, more_rows)))
            self._priors[:, row] = priors
            for side, effects in enumerate(sides):
                for name, size in effects:
                    self._design[side, row, self._columns[name]] = size
        return row

    def _prior(self, setting: Setting) -> tuple[list[float], list[Effects]]:
        """The prior: the expected log costs relative to the default setting, and the effects that apply."""
        space, prefill = self._space, self._phase == "prefill"
        api, place, share = setting.gpu, (setting.threads, setting.cpus), setting.gpu_layers / space.layers
        tokens = rows = setting.batch if prefill else 1
        if share and space.native:
            rows = min(tokens, setting.gpu_chunk if share < 1 else MAX_GPU_CHUNK)
        overlap = 1 - rows / tokens if self._timed else 0
        passes = PROMPT_TOKENS / rows if prefill else 0  # each step or chunk reads all the weights
        power = math.log(space.capacity(setting) / space.capacity(space.default))
        older = space.isas.index(setting.isa) if setting.isa in space.isas else 1
        scaling = (0.85 if prefill else 0.4) if self._timed else 0

        cpu: Effects = [
            ("scaling", power * (0.15 if prefill and self._timed else 0.4)),
            (place, 0.1 if prefill else 0.15),
            ("few rows", 0.1 * passes),
            (("rows", rows), 0.025),
            ((place, rows), 0.02),
            (("isa", setting.isa), 0.2 * bool(older)),
            (("held by", api), 0.02 * (api != "off")),
        ]
        gpu: Effects = []
        rest: Effects = [("level", 1.0)]
        if share:
            cpu.append(((place, api), 0.04))  # the driver needs a core too
            gpu += [
                (api, 1.2),
                ((api, "few rows"), 0.12 * passes),
                ((api, "rows", rows), 0.03),
                ((api, "tile", setting.gpu_tile), 0.15),
                ((api, "group", setting.gpu_group), 0.07),
                (setting.kernels, 0.025),
                ((setting.kernels, rows), 0.02),
            ]
            # When both work at once, they compete for the memory bus and for power.
            both = float(overlap > 0 and share < 1)
            rest += [
                ((api, "at all"), 0.02),
                ((api, "both"), 0.06 * both),
                ((api, "both", "threads"), 0.1 * both * math.log(setting.threads / space.default.threads)),
                ((api, "both", place), 0.03 * both),
                ((api, "overlap"), 0.2 * overlap * share * (1 - share)),
            ]
            rest += [((api, at), 0.015 * math.exp(-((6 * share - at) ** 2))) for at in range(7)]
        unusual = (setting.gpu_tile != space.default.gpu_tile) + (
            setting.gpu_group != space.default.gpu_group
        )
        priors = [
            0.1 * passes - scaling * power + 0.1 * older,
            0.15 * passes + 0.05 * unusual + 0.4,
            share,
            overlap,
        ]
        return priors, [cpu, gpu, rest]

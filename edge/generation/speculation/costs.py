"""Learns what a piece of work costs on this board, by its number of rows, from the steps as they run."""

import math
from collections.abc import Mapping

import numpy as np

Case = tuple[int, int]  # which threads it runs on, where 0 are decode's own, and its rows
PLAIN: Case = (0, 1)

# Standard deviations, of logarithms.
_SLOPE, _KINK, _THREADS = 0.3, 0.06, 0.2  # at first: of the rows' exponent, of each row, of other threads
_MEASURED = 0.15  # what share of those is left when the factors have been measured beforehand
_LEVEL_DRIFT = 0.02  # of the level, from one timing to the next
_SHAPE_LIFE = 20_000  # timings in which a factor that is never seen becomes as unknown as it was at first
_LEAST_NOISE, _OUTLIER = 0.02, 2.5  # of a timing; and how many deviations make one an outlier


class Costs:
    """A Kalman filter over logarithms. A case's seconds are a level that all share, times its own factor.

    The level follows what changes every case alike, such as depth, heat and other programs, so a case that
    hasn't run for a while can still be compared. Neighbouring cases are taken to be alike, so each timing
    says something of them all.
    """

    def __init__(self, seconds: float, factors: Mapping[Case, float]) -> None:
        """Both are hopeful first guesses. The factors start with `PLAIN`'s, which is 1."""
        self._cases = list(factors)
        self._indices = {case: index for index, case in enumerate(factors)}
        self._hoped = np.log(list(factors.values()))
        threads, rows = np.array(self._cases).T
        shape = _SLOPE**2 * np.outer(np.log(rows), np.log(rows))
        shape += _KINK**2 * (np.minimum.outer(rows, rows) - 1)
        shape = shape * np.equal.outer(threads, threads) + _THREADS**2 * np.outer(threads, threads)
        # The state is each case's logarithm of seconds, so what moves the level moves every entry.
        self._mean, self._covariance = math.log(seconds) + self._hoped, shape + 1
        self._drift = shape / _SHAPE_LIFE + _LEVEL_DRIFT**2
        self._noise = 0.1**2  # a timing's variance
        self._publish()

    def __getitem__(self, case: Case) -> float:
        """In seconds. A factor is taken lower by its uncertainty, so that a dear case is retried in time."""
        return self._seconds[case]

    def start_from(self, factors: Mapping[Case, float]) -> None:
        """Measured ones, in place of the first guesses. They may be stale, so timings still correct them."""
        logarithms = np.log([factors[case] for case in self._cases])
        self._mean = self._mean[0] + logarithms - logarithms[0]
        self._covariance = (self._covariance - 1) * _MEASURED**2 + 1
        self._publish()

    def uncertainty(self, case: Case) -> float:
        """The standard deviation of the logarithm of its factor."""
        return float(self._deviations[self._indices[case]])

    def record(self, case: Case, seconds: float) -> None:
        if (index := self._indices.get(case)) is None or seconds <= 0:
            return
        self._covariance += self._drift
        error = math.log(seconds) - self._mean.item(index)
        usual = _OUTLIER**2 * (self._covariance.item(index, index) + self._noise)
        if error**2 > usual:  # a stall, or a change of speed; either way, it isn't this case's own
            self._covariance += error**2 - usual
        self._noise += 0.03 * (min(error**2, 4 * self._noise) + _LEAST_NOISE**2 - self._noise)
        column = self._covariance[index].copy()
        gain = column / (column.item(index) + self._noise)
        self._mean += gain * error
        self._covariance -= gain[:, None] * column
        self._publish()

    def discount(self, factor: float) -> None:
        """For work that was passed over, whose level would otherwise stay as it was last timed."""
        self._mean += math.log(factor)
        self._publish()

    def _publish(self) -> None:
        mean, covariance = self._mean, self._covariance
        self._deviations = np.sqrt(abs(covariance.diagonal() - 2 * covariance[0] + covariance[0, 0]))
        hopeful = np.maximum(mean - self._deviations, np.minimum(mean, mean[0] + self._hoped))
        self._seconds: dict[Case, float] = dict(zip(self._cases, np.exp(hopeful).tolist(), strict=True))

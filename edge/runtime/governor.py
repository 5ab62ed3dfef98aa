"""Runs a model on fewer threads while the board is too hot, or other programs need its CPUs.

It has no thread or timer of its own. The native engine's answers don't depend on the number of threads.
"""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from edge.board import cpu_usage
from edge.board.thermal import Thermometer
from edge.config.schema import PHASES
from edge.errors import EdgeError
from edge.runtime.model import Model

log = logging.getLogger(__name__)

PERIOD = 1.0  # seconds between readings
IDLE_PERIOD = 5.0  # seconds between readings while the model is idle and has given up threads
GAP = 60.0  # seconds after which a reading is too old to compare with
# °C below the thermal limit. HOT isn't 0, because the kernel throttles a chip to just under the limit.
HOT, COOL = 2.0, 10.0
# How far demand exceeds the CPUs, in CPUs. Threads are given up above CROWDED, and taken back below CLEAR.
CROWDED, CLEAR = 0.35, 0.2
LONGEST_HOLD = 600.0  # the most seconds to wait before taking threads back
RELAPSE = 120.0  # giving up threads within these seconds of taking them back shows that it was too early


class _Throttle:
    """How many threads one cause takes away, with hysteresis: a new target must persist before it applies."""

    def __init__(self, patience: float, settle: float, hold: float) -> None:
        self.threads = 0
        self._patience = patience  # seconds that a target must persist before threads are given up
        self._settle = settle  # seconds between two such reductions
        self._hold = self._first_hold = hold  # seconds that a target must persist before they are taken back
        self._direction = 0
        self._since = 0.0
        self._down_at = self._up_at = -math.inf

    def follow(self, target: int, now: float) -> None:
        direction = (target > self.threads) - (target < self.threads)
        if direction != self._direction:
            self._direction, self._since = direction, now
        if direction > 0 and now - self._since >= self._patience and now - self._down_at >= self._settle:
            if self._up_at > self._down_at:  # each relapse doubles the wait, so that it doesn't flap
                relapse = now - self._up_at < RELAPSE
                self._hold = min(2 * self._hold, LONGEST_HOLD) if relapse else self._first_hold
            self.threads, self._since, self._down_at = target, now, now
        elif direction < 0 and now - self._since >= self._hold:
            self.threads, self._since, self._up_at = target, now, now

    def forget(self) -> None:
        self._direction = 0


class Governor:
    """Call `tick()` between steps. When work ends, call `tick(idle=True)` soon and every `idle_wait` s."""

    def __init__(
        self, model: Model, root: Path = Path("/"), clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.celsius: float | None = None
        self._model = model
        self._root = root
        self._clock = clock
        self._thermometer = Thermometer(root)
        self._heat = _Throttle(patience=2, settle=10, hold=20)  # a chip's temperature lags its load
        self._contention = _Throttle(patience=3, settle=3, hold=10)
        self._read_at = -math.inf
        self._idled = False  # whether the model has been idle since the last reading
        self._usage: cpu_usage.Usage | None = None
        self._adopt()

    @property
    def level(self) -> int:
        """The most threads that a phase has given up."""
        return int(max(self._full[name]["threads"] - self._current[name]["threads"] for name in PHASES))

    @property
    def cause(self) -> Literal["heat", "contention"] | None:
        if not self.level:
            return None
        return "heat" if self._heat.threads >= self._contention.threads else "contention"

    @property
    def idle_wait(self) -> float | None:
        """Seconds until the next idle tick, or None at full speed, when none is needed."""
        return IDLE_PERIOD if self.level else None

    def tick(self, idle: bool = False) -> bool:
        """Returns whether it changed the model's threads."""
        now = self._clock()
        self._idled |= idle
        if now - self._read_at < PERIOD:
            return False
        if self._placement() != self._current:  # someone else has configured it
            self._adopt()
        if now - self._read_at > GAP:
            self._usage = None
            self._heat.forget()
            self._contention.forget()
        self._read_at = now
        self._heat.follow(self._for_heat(), now)
        # Programs that ran while the model was idle, such as speech recognition, didn't compete with it.
        most = self._contention.threads if self._idled else self._most
        self._contention.follow(min(self._for_others(), most), now)
        self._idled = idle
        return self._apply()

    def _adopt(self) -> None:
        """Take the model's present settings for full speed."""
        self._full = self._current = self._placement()
        self._most: int = max(phase["threads"] for phase in self._full.values())
        self._cpus = sorted({cpu for phase in self._full.values() for cpu in phase["cpus"]})
        self._usage = None
        self._heat.threads = self._contention.threads = 0

    def _placement(self) -> dict[str, Any]:
        settings = self._model.settings
        return {name: {key: settings[name][key] for key in ("threads", "cpus")} for name in PHASES}

    def _for_heat(self) -> int:
        """The threads to give up for heat."""
        heat, taken = self._thermometer.read(), self._heat.threads
        self.celsius = heat.celsius if heat else None
        stride = max(1, self._most // 4)
        if heat is None or heat.headroom >= 2 * COOL:
            return 0
        if heat.headroom <= HOT:
            return min(taken + stride, self._most - 1)
        return max(taken - stride, 0) if heat.headroom >= COOL else taken

    def _for_others(self) -> int:
        """The threads to give up for other programs, since one preempted thread stalls the whole step."""
        before, self._usage = self._usage, cpu_usage.usage(self._cpus, self._root)
        others = cpu_usage.others(before, self._usage)
        if others is None:
            return self._contention.threads if self._usage else 0

        def excess(slack: float) -> int:
            room = max(1, math.floor(len(self._cpus) - others + slack))
            # If the user asked for more threads than CPUs, that excess is not contention.
            return self._most - room if room < min(self._most, len(self._cpus)) else 0

        return min(max(self._contention.threads, excess(CROWDED)), excess(CLEAR))

    def _apply(self) -> bool:
        placement: dict[str, Any] = {}
        for name, full in self._full.items():
            crowded = self._contention.threads
            threads = max(1, min(full["threads"] - self._heat.threads, self._most - crowded))
            # Under contention, allow both phases' CPUs, so that the kernel can move a thread to a free one.
            placement[name] = {"threads": threads, "cpus": self._cpus if crowded else full["cpus"]}
        if placement == self._current:
            return False
        try:
            self._model.configure(prefill=placement["prefill"], decode=placement["decode"])
        except EdgeError as error:  # as when one of its CPUs has gone offline
            log.warning("the threads stay as they are: %s", error)
            self._adopt()
            return False
        self._current = self._placement()
        threads = ", ".join(f"{name} {self._current[name]['threads']}" for name in PHASES)
        why = f"heat, at {self.celsius:.0f} °C" if self.cause == "heat" and self.celsius else self.cause
        log.info("%s; threads: %s", f"stepped down for {why}" if why else "back at full speed", threads)
        return True

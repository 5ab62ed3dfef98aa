"""Measures energy, on boards that have a sensor for it."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from edge.board.sysfs import numbered, read_line, read_number

SAMPLE_SECONDS = 0.05
_WHOLE_BOARD = re.compile(r"(VDD|5V|SYS)_IN$|total|psys", re.IGNORECASE)


class Rail(NamedTuple):
    name: str
    files: tuple[Path, ...]  # whose values are multiplied
    per_unit: float
    is_counter: bool = False  # True for an energy counter in joules, False for a power reading in watts
    wrap: float | None = None  # joules at which the count starts again

    def read(self) -> float | None:
        values = [value for file in self.files if (value := read_number(file)) is not None]
        # A battery's current is negative under some drivers.
        return abs(math.prod(values)) / self.per_unit if len(values) == len(self.files) else None


class Meter:
    """Adds up its rails' energy. Inside `with`, a thread samples the rails that give only watts."""

    def __init__(self, rails: Sequence[Rail], clock: Callable[[], float] = time.monotonic) -> None:
        self.name = " + ".join(rail.name for rail in rails)
        self._clock = clock
        self._last = {rail: (clock(), rail.read() or 0.0) for rail in rails}
        self._total = 0.0
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._sampler: threading.Thread | None = None

    def joules(self) -> float:
        """The energy since the meter was made. If a reading fails, the next one covers its interval."""
        with self._lock:
            for rail, (then, before) in self._last.items():
                if (value := rail.read()) is None:
                    continue
                now = self._clock()
                if not rail.is_counter:
                    self._total += (before + value) / 2 * (now - then)
                elif value >= before:
                    self._total += value - before
                else:  # the counter has wrapped
                    self._total += value + (rail.wrap or before) - before
                self._last[rail] = now, value
            return self._total

    def __enter__(self) -> Self:
        if not all(rail.is_counter for rail in self._last):
            self._stop.clear()
            self._sampler = threading.Thread(target=self._sample, name="edge-power", daemon=True)
            self._sampler.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        if self._sampler:
            self._sampler.join()

    def _sample(self) -> None:
        while not self._stop.wait(SAMPLE_SECONDS):
            self.joules()


def find_meter(root: Path = Path("/"), clock: Callable[[], float] = time.monotonic) -> Meter | None:
    """A sensor of the whole board's input, or else the sum of all RAPL, hwmon or battery sensors."""
    kinds = [
        [rail for rail in find(root / "sys/class") if rail.read()]  # an unwired channel reads 0
        for find in (_packages, _monitors, _batteries)
    ]
    whole = [rail for rails in kinds for rail in rails if _WHOLE_BOARD.search(rail.name)]
    rails = whole[:1] or next(filter(None, kinds), [])
    return Meter(rails, clock) if rails else None


def undervoltage(root: Path = Path("/")) -> bool:
    """Whether a Raspberry Pi's firmware finds its supply too weak, and so lowers the clocks."""
    return any(
        read_line(chip / "name") == "rpi_volt" and read_number(chip / "in0_lcrit_alarm")
        for chip in root.glob("sys/class/hwmon/hwmon*")
    )


def _packages(classes: Path) -> Iterator[Rail]:
    for zone in numbered(classes, "powercap/*"):
        if re.fullmatch(r"[a-z]+-rapl:\d+", zone.name):  # deeper zones are parts of these
            wrap = read_number(zone / "max_energy_range_uj", 1e6)
            yield Rail(read_line(zone / "name") or zone.name, (zone / "energy_uj",), 1e6, True, wrap)


def _monitors(classes: Path) -> Iterator[Rail]:
    for chip in numbered(classes, "hwmon/hwmon*"):
        name = read_line(chip / "name") or chip.name
        if (chip / "device/type").exists():  # a battery or a charger, which appears here too
            continue
        if name == "ina3221":  # its later channels are shunt voltages and sums
            for n in (1, 2, 3):
                label = read_line(chip / f"in{n}_label") or f"{name} {n}"
                yield Rail(label, (chip / f"in{n}_input", chip / f"curr{n}_input"), 1e6)  # mV, mA
        for file in numbered(chip, "energy*_input") or numbered(chip, "power*_input"):  # µJ, µW
            label = read_line(chip / file.name.replace("_input", "_label")) or name
            yield Rail(label, (file,), 1e6, file.name.startswith("energy"))


def _batteries(classes: Path) -> Iterator[Rail]:
    """Only discharging batteries show the load. A USB supply reports just the power that was negotiated."""
    for supply in numbered(classes, "power_supply/*"):
        if (read_line(supply / "type"), read_line(supply / "status")) == ("Battery", "Discharging"):
            if (supply / "power_now").exists():
                yield Rail(supply.name, (supply / "power_now",), 1e6)
            else:
                yield Rail(supply.name, (supply / "voltage_now", supply / "current_now"), 1e12)

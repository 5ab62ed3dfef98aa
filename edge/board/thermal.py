"""How hot the chip is, and where it starts to throttle."""

import re
from pathlib import Path
from typing import NamedTuple

from edge.board.sysfs import numbered, read_line, read_number

# The limit in °C where no trip point gives one. A Raspberry Pi's firmware throttles here without listing a
# trip point.
USUAL_LIMIT = 80.0
BELOW_CRITICAL = 10.0
_CHIP = re.compile("cpu|soc|core|big|little|cluster|package|pkg|gpu|tj", re.IGNORECASE)


class Heat(NamedTuple):
    zone: str
    celsius: float
    limit: float

    @property
    def headroom(self) -> float:
        return self.limit - self.celsius


class Zone(NamedTuple):
    name: str
    limit: float  # °C at which throttling starts
    critical: float | None  # °C at which the board turns off
    folder: Path

    def read(self) -> Heat | None:
        celsius = read_number(self.folder / "temp", 1000)
        # Sensors that are off give values such as -256.
        return Heat(self.name, celsius, self.limit) if celsius is not None and -40 < celsius < 200 else None


class Thermometer:
    def __init__(self, root: Path = Path("/")) -> None:
        self.zones = [_zone(folder) for folder in numbered(root / "sys/class/thermal", "thermal_zone*")]
        # A battery or a radio has its own, lower limits, which say nothing of the cores.
        self._watched = [zone for zone in self.zones if _CHIP.search(zone.name)] or self.zones

    def read(self) -> Heat | None:
        """The reading of the zone that is nearest to its limit."""
        readings = filter(None, (zone.read() for zone in self._watched))
        return min(readings, key=lambda heat: heat.headroom, default=None)


def _zone(folder: Path) -> Zone:
    trips: dict[str, dict[float, float]] = {"passive": {}, "critical": {}}  # °C, by kind and number
    for path in folder.glob("trip_point_[0-9]*_type"):
        number = path.name.split("_")[2]
        celsius = read_number(folder / f"trip_point_{number}_temp", 1000)
        if celsius is not None and 40 <= celsius < 200:  # unused ones are far out of range
            trips.setdefault(read_line(path), {})[int(number)] = celsius
    # Some passive trips only wake a controller or raise an alert, so those that slow the CPUs come first.
    slowing = {
        read_number(path)
        for path in folder.glob("cdev*_trip_point")
        if "cpufreq" in read_line(folder / path.name.partition("_")[0] / "type")
    }
    passive = trips["passive"]
    limits = [passive[number] for number in passive if number in slowing] or passive.values()
    critical = min(trips["critical"].values(), default=None)
    usual = USUAL_LIMIT if critical is None else min(USUAL_LIMIT, critical - BELOW_CRITICAL)
    return Zone(read_line(folder / "type") or folder.name, min(limits, default=usual), critical, folder)

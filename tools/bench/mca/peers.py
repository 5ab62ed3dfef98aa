"""Peers whose drivers were built outside the checkout. They are compared in matrix products only."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tools.bench.mca import drivers, scaling
from tools.bench.mca.drivers import CORES, Core, Cycles, NoKernelError


class Peer(NamedTuple):
    name: str
    paths: list[str]  # a driver for each of its variants; "{core}" stands for a core's name

    def multiply_add(self, core: Core, layout: str, tokens: Sequence[int]) -> dict[int, float]:
        """The fastest variant's cycles, by number of tokens. Empty if no variant has a kernel."""
        variants = []
        for driver in _existing(self.paths, [core]):
            with suppress(NoKernelError):
                variants.append(_multiply_add(driver, core, layout, tokens))
        return {count: min(each[count] for each in variants) for count in tokens} if variants else {}


def peers_named(options: Iterable[str]) -> list[Peer]:
    """From options of the form NAME=PATH. A path may be missing for some cores, but not for all."""
    paths: dict[str, list[str]] = {}
    for option in options:
        name, _, path = option.partition("=")
        if not (name and path):
            raise ValueError(f"expected NAME=PATH, not {option!r}")
        if not any(_existing([path], CORES.values())):
            raise ValueError(f"there is no driver at {path}")
        paths.setdefault(name, []).append(path)
    return [Peer(name, variants) for name, variants in paths.items()]


def _existing(paths: Sequence[str], cores: Iterable[Core]) -> Iterator[Path]:
    files = (Path(path.replace("{core}", core.model)).expanduser() for core in cores for path in paths)
    return filter(Path.is_file, files)


def _multiply_add(driver: Path, core: Core, layout: str, tokens: Sequence[int]) -> dict[int, float]:
    def costs(cycles: Cycles) -> dict[int, float]:
        engine = scaling.Engine(cycles, (), True)
        return {count: scaling.multiply_add(engine, layout, count) for count in tokens}

    return drivers.evaluate(driver, core, costs)

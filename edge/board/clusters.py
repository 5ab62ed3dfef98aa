"""Groups a board's cores into clusters, and ranks them."""

from collections.abc import Mapping
from dataclasses import dataclass

from edge.board.cores import design_of

UNKNOWN_IPC = 5.0  # a design that the table lacks is probably newer than those beside it
ALIKE = 0.82  # cores of one design whose top clocks are this close count as one cluster
LITTLE = 0.5  # an unknown design is taken for in-order below this share of the largest capacity


@dataclass(frozen=True)
class Cluster:
    core: str
    cpus: tuple[int, ...]
    in_order: bool
    max_mhz: float | None
    speed: float  # of one core, where the fastest has 1; an estimate


def speeds(
    cores: Mapping[int, str], max_mhz: Mapping[int, float], capacity: Mapping[int, float]
) -> dict[int, float]:
    """Each CPU's estimated speed, where the fastest has 1.

    It is the design's IPC times the clock. The kernel's capacities are often just the clocks, so they are
    used only where a design is unknown.
    """
    designs = {cpu: design_of(core) for cpu, core in cores.items()}
    if not all(designs.values()) and cores.keys() <= capacity.keys() and len(set(capacity.values())) > 1:
        found = {cpu: capacity[cpu] for cpu in cores}
    else:
        clocks = max_mhz if cores.keys() <= max_mhz.keys() else dict.fromkeys(cores, 1.0)
        found = {cpu: (each.ipc if each else UNKNOWN_IPC) * clocks[cpu] for cpu, each in designs.items()}
    top = max(found.values(), default=1)
    return {cpu: speed / top for cpu, speed in found.items()}


def clusters(
    cores: Mapping[int, str], max_mhz: Mapping[int, float], capacity: Mapping[int, float]
) -> tuple[Cluster, ...]:
    """The fastest first."""
    speed = speeds(cores, max_mhz, capacity)
    groups: list[list[int]] = []
    for cpu in sorted(cores, key=lambda cpu: (-speed[cpu], cpu)):
        for group in groups:
            if cores[group[0]] == cores[cpu] and speed[cpu] >= ALIKE * speed[group[0]]:
                group.append(cpu)
                break
        else:
            groups.append([cpu])

    def cluster(cpus: list[int]) -> Cluster:
        first = cpus[0]
        if design := design_of(cores[first]):
            name, in_order = design.name, design.in_order
        else:
            name = cores[first] or "unknown"
            in_order = first in capacity and capacity[first] < LITTLE * max(capacity.values())
        return Cluster(name, tuple(sorted(cpus)), in_order, max_mhz.get(first), speed[first])

    return tuple(map(cluster, groups))

"""`edge doctor`'s part on the board: its cores, limits and sensors, and what holds them back."""

from collections.abc import Iterator
from typing import Any

from edge.board import clocks, power
from edge.board.cores import design_of
from edge.board.detect import Board
from edge.board.isa import isas
from edge.board.kernel_gpus import kernel_gpus
from edge.board.memory import board_memory, show_size
from edge.board.sysfs import show_cpus
from edge.board.thermal import Thermometer

WARM = 5.0  # °C below the limit
HELD_BACK = 0.95  # of the top clock


def gather(board: Board) -> dict[str, Any]:
    root = board.root
    meter = power.find_meter(root)
    # Ask the C core, since under an emulator /proc/cpuinfo describes the host.
    usable_isas = isas() if board.here else board.isas
    return {
        "board": board.name or None,
        "soc": board.soc or None,
        "kernel": board.kernel or None,
        "bits": board.bits,
        "isa": usable_isas[-1] if usable_isas else None,
        "isas": usable_isas,
        "clusters": [
            {
                "core": cluster.core,
                "cpus": list(cluster.cpus),
                "in_order": cluster.in_order,
                "max_mhz": cluster.max_mhz,
            }
            for cluster in board.clusters
        ],
        "allowed": list(board.allowed),
        "fast": list(board.fast),
        "offline": list(board.offline),
        "quota": board.quota,
        "memory": board_memory(root)._asdict(),
        "thermal": [
            {
                "zone": zone.name,
                "celsius": heat.celsius if (heat := zone.read()) else None,
                "limit": zone.limit,
                "critical": zone.critical,
            }
            for zone in Thermometer(root).zones
        ],
        "clocks": [policy._asdict() for policy in clocks.policies(root)],
        "gpu_clocks": [clock._asdict() for clock in clocks.gpu_clocks(root)],
        "power": meter.name if meter else None,
        "kernel_gpus": [gpu._asdict() for gpu in kernel_gpus(root)],
    }


def advise(board: Board) -> Iterator[str]:
    if not any(board.cores.values()):
        yield f"{board.root / 'proc/cpuinfo'} is missing or names no cores, so all are taken to be alike"
    for core in sorted({core for core in board.cores.values() if core[:2] == "0x" and not design_of(core)}):
        yield f"the core {core} is unknown to this release, so its rank is a guess; edge-tune measures it"
    if board.offline:
        yield (
            f"CPUs {show_cpus(board.offline)} are offline; unless that is meant, change the power mode,"
            f" or run `echo 1 | sudo tee /{clocks.CPU_FOLDER}/cpu{board.offline[0]}/online` for each"
        )
    if board.clusters and (barred := set(board.clusters[0].cpus) - set(board.allowed)):
        yield (
            f"the affinity mask keeps this process off CPUs {show_cpus(barred)}, which are among the fastest;"
            " look for taskset, isolcpus, a container's cpuset or the unit's CPUAffinity"
        )
    if board.quota and board.quota < len(board.fast):
        yield (
            f"the control group allows {board.quota:g} CPUs' worth of time, for {len(board.fast)} fast cores;"
            " raise the unit's CPUQuota or the container's --cpus to use them all"
        )
    for policy in clocks.policies(board.root):
        yield from _held_back(policy)
    if (heat := Thermometer(board.root).read()) and heat.headroom <= WARM:
        yield (
            f"{heat.zone} is at {heat.celsius:.0f} °C, and throttles at {heat.limit:.0f} °C;"
            " fit a heat sink or a fan"
        )
    if power.undervoltage(board.root):
        yield "the supply's voltage is too low, so the firmware lowers the clocks; use a stronger supply"


def _held_back(policy: clocks.Policy) -> Iterator[str]:
    cpus, now, limit, most = show_cpus(policy.cpus), policy.mhz, policy.limit_mhz, policy.max_mhz
    if policy.governor in ("powersave", "userspace") and not policy.self_governed and now != (most or 0):
        yield (
            f"CPUs {cpus} have the governor {policy.governor}, which doesn't raise the clock under load; run"
            f" `echo schedutil | sudo tee /{clocks.CPU_FOLDER}/cpu{policy.cpus[0]}/cpufreq/scaling_governor`"
        )
    if limit and most and limit < HELD_BACK * most:
        yield (
            f"CPUs {cpus} are held to {limit:.0f} of {most:.0f} MHz by heat, a power mode or scaling_max_freq"
        )


def lines(facts: dict[str, Any]) -> dict[str, list[str]]:
    """The report's lines, by the label of their section."""
    limits = [f"CPUs {show_cpus(facts['allowed']) or 'unknown'}"]
    limits += [f"{show_cpus(facts['offline'])} offline"] if facts["offline"] else []
    limits += [f"a quota of {facts['quota']:g} CPUs" if facts["quota"] else "no quota"]
    memory = facts["memory"]
    sizes = [] if memory["limit"] is None else [f"{memory['cause']} allows {show_size(memory['limit'])}"]
    sizes += [] if memory["available"] is None else [f"{show_size(memory['available'])} is free"]
    return {
        "board": [", ".join(filter(None, (facts["board"], facts["soc"]))) or "unknown"],
        "system": [f"{facts['bits']}-bit Linux {facts['kernel'] or ''}".strip()],
        "cores": [
            f"{len(each['cpus'])} x {each['core']} on CPUs {show_cpus(each['cpus'])}"
            + (f", up to {each['max_mhz']:.0f} MHz" if each["max_mhz"] else "")
            + (", in-order" if each["in_order"] else "")
            for each in facts["clusters"]
        ]
        or ["unknown"],
        "isa": [facts["isa"] or ("none that Edge can use" if facts["bits"] == 32 else "unknown")],
        "allowed": ["; ".join(limits)],
        "memory": ["; ".join(sizes) or "unknown"],
        "temperature": [
            f"{each['zone']}: {_figure(each['celsius'], '°C')}, throttles at {each['limit']:.0f} °C"
            for each in facts["thermal"]
        ]
        or ["no sensor"],
        "clocks": [
            f"{each.get('name') or 'CPUs ' + show_cpus(each['cpus'])}: {_figure(each['mhz'], 'MHz')}"
            + (f", governor {each['governor']}" if each["governor"] else "")
            for each in facts["clocks"] + facts["gpu_clocks"]
        ]
        or ["not reported"],
        "power": [facts["power"] or "no sensor that this user can read"],
        "gpu nodes": [
            f"{each['node']}: {each['name'] or 'a GPU'}, kernel driver {each['driver'] or 'unknown'}"
            for each in facts["kernel_gpus"]
        ],
    }


def _figure(value: float | None, unit: str) -> str:
    return "no reading" if value is None else f"{value:.0f} {unit}"

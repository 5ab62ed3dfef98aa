"""Records what a profile was measured on, and finds what has changed since."""

import datetime
import hashlib
import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from edge.board.detect import Board
from edge.board.gpus import API_NAMES, discover
from edge.board.sysfs import read_text, show_cpus
from edge.util.version import __version__

# These files show which GPU drivers are installed, without starting one.
_DRIVER_FILES = (
    "etc/OpenCL/vendors/*.icd",
    "etc/vulkan/icd.d/*.json",
    "usr/share/vulkan/icd.d/*.json",
    "sys/module/*_kbase/version",
    "sys/module/mali*/version",
)
_CONDITIONS = {
    "edge": "Edge's version",
    "kernel": "the kernel",
    "clocks": "the top clocks",
    "drivers": "the installed GPU drivers",
}


class Stamp(msgspec.Struct, frozen=True, omit_defaults=True):
    """A profile's `measured` section. An empty field wasn't known, and never counts as a change."""

    model: str = ""
    weights: Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-fA-F]{16,})?\Z")] = ""
    engine: str = ""
    goal: str = ""
    date: str = ""
    soc: str = ""
    cores: str = ""
    clocks: str = ""
    cpus: list[int] = []  # the CPUs that the tuner was allowed to use
    most_threads: int = 0  # how many threads those CPUs and the CPU quota allowed
    edge: str = ""
    kernel: str = ""
    drivers: str = ""
    gpu: str = ""  # the device and its driver, if the profile uses one


def stamp_of(board: Board, api: str = "off", **facts: Any) -> Stamp:
    """`facts` describe the model. No GPU driver is asked unless `api` names one."""
    series = re.match(r"\d+\.\d+", board.kernel)  # major.minor, since patch releases don't change the speed
    tops = [f"{cluster.max_mhz:.0f}" for cluster in board.clusters if cluster.max_mhz]
    return Stamp(
        date=datetime.date.today().isoformat(),
        soc=board.soc if board.compatible else "",
        cores=cores_of(board),
        clocks=f"{', '.join(tops)} MHz" if tops else "",
        cpus=list(board.allowed),
        most_threads=board.threads_on(board.allowed),
        edge=__version__,
        kernel=f"Linux {series[0]}" if series else "",
        drivers=_drivers(board),
        gpu=gpu_of(api) if api != "off" else "",
        **facts,
    )


def cores_of(board: Board) -> str:
    """The core types with their CPU numbers, since a profile's `cpus` apply only where those match."""
    designs: dict[str, list[int]] = {}
    for cluster in board.clusters:
        designs.setdefault(cluster.core, []).extend(cluster.cpus)
    return "; ".join(f"{core} on {show_cpus(cpus)}" for core, cpus in sorted(designs.items()))


def gpu_of(api: str) -> str:
    gpus = discover(api).gpus
    return f"{gpus[0]}, driver {gpus[0].driver}" if gpus else f"no {API_NAMES[api]} device"


def other_board(stamp: Stamp, board: Board) -> str | None:
    """If the profile was measured on a different kind of board, a sentence that says so."""
    for then, now in ((stamp.cores, cores_of(board)), (stamp.soc, board.soc if board.compatible else "")):
        if _differ(then, now):
            return f"it was measured on {then}, and this board has {now}"
    return None


def other_gpu(stamp: Stamp, api: str) -> str | None:
    """If the GPU or its driver has changed, a sentence that says so. It starts the driver in a child."""
    measured = f"({api})" in stamp.gpu.casefold()  # false if the user has since edited the API
    if measured and _differ(stamp.gpu, now := gpu_of(api)):
        return f"it was measured with {stamp.gpu}, and now there is {now}"
    return None


def drift(stamp: Stamp, board: Board) -> Iterator[str]:
    """Changes after which a profile is still the best guess, but may no longer be the best."""
    now = stamp_of(board)
    for key, name in _CONDITIONS.items():
        then, value = getattr(stamp, key), getattr(now, key)
        if _differ(then, value) and not (key == "clocks" and _near(then, value)):
            yield f"{name} changed" + ("" if key == "drivers" else f" from {then} to {value}")
    if stamp.cpus and not set(now.cpus) <= set(stamp.cpus):
        yield f"it was measured on CPUs {show_cpus(stamp.cpus)}, and {show_cpus(now.cpus)} are allowed now"
    elif 0 < stamp.most_threads < now.most_threads:
        yield "it was measured under a tighter CPU quota"


def _differ(then: str, now: str) -> bool:
    return bool(then and now) and then.casefold().split() != now.casefold().split()


def _near(then: str, now: str) -> bool:
    """Whether the clocks are within 8%. Chips of one kind are binned, so their top clocks differ a little."""
    old, new = ([int(mhz) for mhz in re.findall(r"\d+", text)] for text in (then, now))
    return len(old) == len(new) and all(abs(a - b) <= 0.08 * a for a, b in zip(old, new, strict=True))


def _drivers(board: Board) -> str:
    files = sorted(file for pattern in _DRIVER_FILES for file in board.root.glob(pattern))
    facts = [(file.name, read_text(file)) for file in files]
    return f"sha256-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]}" if files else "none"

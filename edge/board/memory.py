"""The memory that a model may use on this board, and how much a process has used."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from edge.board.cgroups import group_folders
from edge.board.sysfs import read_text
from edge.errors import SettingsError

SYSTEM = 96 << 20  # left to the kernel and the services of a board without a desktop

_SIZE = re.compile(r"(\d{1,12}(?:\.\d+)?) *([MG])(?:I?B)?")


class Memory(NamedTuple):
    limit: int | None  # bytes; None if it is unknown, or turned off
    available: int | None  # bytes that other programs leave free at this moment
    cause: str  # what sets the limit, to go before "allows 512 MiB"


def board_memory(root: Path = Path("/")) -> Memory:
    """`root` holds proc/ and sys/. Swap doesn't count, since every token reads all the weights."""
    lines = re.findall(r"^(\w+): *(\d+) kB", read_text(root / "proc/meminfo"), re.MULTILINE)
    sizes = {name: int(count) << 10 for name, count in lines}
    available = sizes.get("MemAvailable")
    if text := os.environ.get("EDGE_MEMORY"):
        return Memory(_parse(text), available, "EDGE_MEMORY")

    limits = {max(sizes["MemTotal"] - SYSTEM, 0): "this board"} if "MemTotal" in sizes else {}
    for folder in group_folders(root, "memory"):
        # Past memory.high, the kernel evicts weights as fast as they are read.
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (value := read_text(folder / name).strip()).isdecimal():
                limits[int(value)] = "this process's control group"
                # The group's processes can't have their anonymous memory taken away, as they can their files.
                held = re.search(r"(?m)^(?:anon|total_rss) (\d+)", read_text(folder / "memory.stat"))
                if held and available is not None:
                    available = min(available, max(0, int(value) - int(held[1])))
    limit = min(limits, default=None)
    return Memory(limit, available, "this board" if limit is None else limits[limit])


def peak_memory(pid: int) -> int:
    """Peak resident bytes, mapped files included. `ru_maxrss` would start from the parent's figure."""
    return _status_size(pid, b"VmHWM:")


def anonymous_memory() -> int:
    """This process's resident bytes, without mapped files and devices."""
    return _status_size(os.getpid(), b"RssAnon:")


def _status_size(pid: int, key: bytes) -> int:
    return 1024 * int(Path(f"/proc/{pid}/status").read_bytes().partition(key)[2].split()[0])


def _parse(text: str) -> int | None:
    spelled = text.strip().upper()
    if spelled == "UNLIMITED":
        return None
    if not (match := _SIZE.fullmatch(spelled)):
        raise SettingsError(f"EDGE_MEMORY must be a size such as 900M or 3.5G, or unlimited, not {text!r}")
    return int(float(match[1]) * 2 ** (20 if match[2] == "M" else 30))


def show_size(size: int) -> str:
    if size >= 1 << 30:
        return f"{size / 2**30:.2f} GiB"
    return f"{size / 2**20:.0f} MiB" if size >= 1 << 20 else f"{size / 2**10:.0f} KiB"

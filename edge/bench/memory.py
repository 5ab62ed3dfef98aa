"""How much memory a process has used."""

from pathlib import Path


def peak_memory(pid: int) -> int:
    """Peak resident bytes, mapped files included. `ru_maxrss` would start from the parent's figure."""
    status = Path(f"/proc/{pid}/status").read_bytes()
    return 1024 * int(status.partition(b"VmHWM:")[2].split()[0])

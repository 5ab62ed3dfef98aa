"""Why an API offers no real GPU, and what usually mends it."""

import grp
import os
from pathlib import Path

from edge.board.gpus import API_NAMES, Found

_LOADERS = {"opencl": "ocl-icd-libopencl1", "vulkan": "libvulkan1"}
_DRIVERS = {
    "opencl": "install your board's Mali driver, which puts a file in /etc/OpenCL/vendors,"
    " or mesa-opencl-icd with RUSTICL_ENABLE=panfrost",
    "vulkan": "install your board's Mali driver, which puts a file in /usr/share/vulkan/icd.d,"
    " or a recent mesa-vulkan-drivers",
}


def advice(api: str, found: Found, root: Path = Path("/")) -> str:
    """Empty if there is a real GPU. `root` holds dev/."""
    if any(not gpu.software for gpu in found.gpus):
        return ""
    name = API_NAMES[api]
    if found.problem.startswith("no loader"):
        return f"the {name} loader is missing; install it with `sudo apt install {_LOADERS[api]}`"
    if "left out" in found.problem:
        return f"{found.problem}; install glslc and libvulkan-dev, and then Edge again"
    nodes = sorted([*root.glob("dev/mali*"), *root.glob("dev/dri/renderD*")])
    for node in nodes:
        if not os.access(node, os.R_OK | os.W_OK):
            return f"this user may not open {node}; {_permission(node)}"
    if found.problem:
        return f"{name} fails: {found.problem}"
    if not nodes:
        return (
            f"{name} finds no GPU, and there is no /dev/mali0 or /dev/dri/renderD*: the kernel has no driver"
            " for it, or a container wasn't given the device"
        )
    return f"{name} has no driver (ICD) for {nodes[0]}; {_DRIVERS[api]}"


def _permission(node: Path) -> str:
    status = node.stat()
    groups = {group.gr_gid: group.gr_name for group in grp.getgrall()}
    if status.st_gid and status.st_mode & 0o060 == 0o060:
        return f"run `sudo usermod -aG {groups.get(status.st_gid, status.st_gid)} $USER`, and log in again"
    return f'add the udev rule `KERNEL=="{node.name}", GROUP="video", MODE="0660"`, and join that group'

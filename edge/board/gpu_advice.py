"""Why an API offers no real GPU, and what usually mends it."""

import grp
import os
from pathlib import Path

from edge.board.gpus import API_NAMES, Found
from edge.board.kernel_gpus import KernelGpu, kernel_gpus

_LOADERS = {"opencl": "ocl-icd-libopencl1", "vulkan": "libvulkan1"}
_ICD_FOLDERS = {"opencl": "/etc/OpenCL/vendors", "vulkan": "/usr/share/vulkan/icd.d"}
_ENABLE_RUSTICL = "set RUSTICL_ENABLE=panfrost, as Edge's systemd unit does"


def advice(api: str, found: Found, root: Path = Path("/")) -> str:
    """Empty if there is a real GPU. `root` holds dev/, sys/ and etc/."""
    if any(not gpu.software for gpu in found.gpus):
        return ""
    name = API_NAMES[api]
    if found.problem.startswith("no loader"):
        return f"the {name} loader is missing; install it with `sudo apt install {_LOADERS[api]}`"
    if "left out" in found.problem:
        return f"{found.problem}; install glslc and libvulkan-dev, and then Edge again"
    gpus = {node: gpu for gpu in kernel_gpus(root) if (node := root / gpu.node.lstrip("/")).exists()}
    for node in gpus:
        if not os.access(node, os.R_OK | os.W_OK):
            return f"this user may not open {node}; {_permission(node)}"
    if found.problem:
        return f"{name} fails: {found.problem}"
    if not gpus:
        return (
            f"{name} finds no GPU, and there is no /dev/mali0 or /dev/dri/renderD* of one: the kernel has no"
            " driver for it, or a container wasn't given the device"
        )
    node, gpu = next(iter(gpus.items()))
    return f"{name} has no driver (ICD) for {node}; {_driver(api, gpu, root)}"


def _driver(api: str, gpu: KernelGpu, root: Path) -> str:
    """Arm's libraries work only with Arm's kernel driver, and Mesa only with those of mainline Linux."""
    if gpu.driver in ("panfrost", "panthor"):
        return _rusticl(root) if api == "opencl" else _panvk(gpu)
    if gpu.driver == "v3d":
        return "leave gpu off, since the Raspberry Pi's driver is known to hang while it compiles shaders"
    maker = "your board's Mali driver (libmali)" if "mali" in gpu.node else "its maker's driver"
    return f"install {maker}, which puts a file in {_ICD_FOLDERS[api]}"


def _rusticl(root: Path) -> str:
    if not (root / "etc/OpenCL/vendors/rusticl.icd").exists():
        return f"install mesa-opencl-icd, from Debian 13 or later, and {_ENABLE_RUSTICL}"
    if "panfrost" not in os.environ.get("RUSTICL_ENABLE", ""):
        return f"Mesa's Rusticl is installed, but offers no GPU until you {_ENABLE_RUSTICL}"
    return "Mesa's Rusticl is enabled, but may be too old for this GPU: use Debian 13's or a later one"


def _panvk(gpu: KernelGpu) -> str:
    if any(each.startswith("arm,mali-t") for each in gpu.compatible):
        return "Mesa has no Vulkan driver for a Mali-T, so use OpenCL"
    install = "install mesa-vulkan-drivers from Debian 13 or later, since Debian 12's has no PanVK"
    if "arm,mali-bifrost" in gpu.compatible:
        return f"{install}. For a Bifrost GPU, such as the G52, also set PAN_I_WANT_A_BROKEN_VULKAN_DRIVER=1"
    return install


def _permission(node: Path) -> str:
    status = node.stat()
    groups = {group.gr_gid: group.gr_name for group in grp.getgrall()}
    if status.st_gid and status.st_mode & 0o060 == 0o060:
        return f"run `sudo usermod -aG {groups.get(status.st_gid, status.st_gid)} $USER`, and log in again"
    return f'add the udev rule `KERNEL=="{node.name}", GROUP="video", MODE="0660"`, and join that group'

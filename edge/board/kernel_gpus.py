"""The GPUs that the kernel has a driver for. They show even where OpenCL and Vulkan aren't installed."""

import re
from pathlib import Path
from typing import NamedTuple

from edge.board.sysfs import numbered, read_line, read_text


class KernelGpu(NamedTuple):
    node: str  # under /dev
    driver: str
    name: str
    compatible: list[str]  # the device tree's names for it, the most specific first


def kernel_gpus(root: Path = Path("/")) -> list[KernelGpu]:
    classes = root / "sys/class"
    nodes = {each: each.name for each in numbered(classes, "misc/mali[0-9]*")}
    nodes |= {each: f"dri/{each.name}" for each in numbered(classes, "drm/renderD*")}
    found = []
    for folder, node in nodes.items():
        facts = dict(re.findall(r"^(\w+)=(.*)", read_text(folder / "device/uevent"), re.MULTILINE))
        # Only Arm's own driver has gpuinfo.
        name = read_line(folder / "device/gpuinfo") or facts.get("OF_COMPATIBLE_0") or facts.get("PCI_ID", "")
        # A display controller or an NPU may have a render node too.
        if facts.get("OF_NAME", "gpu").startswith(("gpu", "mali", "v3d")):
            compatible = [value for key, value in facts.items() if re.fullmatch(r"OF_COMPATIBLE_\d+", key)]
            found.append(KernelGpu(f"/dev/{node}", facts.get("DRIVER", ""), name, compatible))
    return found

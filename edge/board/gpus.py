"""The GPUs that OpenCL and Vulkan offer. Drivers crash, so a child process does the asking."""

import math
import os
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from itertools import count, takewhile
from typing import Any

from edge._core import ffi, lib
from edge.errors import SettingsError
from edge.util.child import Child, ChildError

APIS = ("opencl", "vulkan")  # in the order of the C enum edge_api
API_NAMES = {"opencl": "OpenCL", "vulkan": "Vulkan"}
# The int8 dot product extensions, in the order of the C enum edge_dot.
DOTS = ("plain", "khronos", "arm", "arm-accumulate")
PATIENCE = 30.0  # seconds


@dataclass(frozen=True)
class Gpu:
    api: str
    index: int  # among the API's devices
    name: str
    driver: str
    software: bool  # it runs on the CPU
    shared: bool  # the driver says that its buffers are the CPU's memory too
    dots: tuple[str, ...]
    float64: bool
    max_group: int
    max_buffer: int

    def __str__(self) -> str:
        return f"{self.name} ({API_NAMES[self.api]})"


@dataclass(frozen=True)
class Found:
    gpus: list[Gpu] = field(default_factory=list)  # real ones first
    problem: str = ""


def patience() -> float:
    """The seconds after which a driver that doesn't answer is given up."""
    text = os.environ.get("EDGE_GPU_TIMEOUT") or str(PATIENCE)
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return min(seconds, 86_400)
    except ValueError:
        pass
    raise SettingsError(f"EDGE_GPU_TIMEOUT must be a positive number of seconds, not {text!r}")


@cache
def discover(api: str) -> Found:
    try:
        with Child() as child:
            return child.call(patience(), _list, api)
    except ChildError as error:
        return Found(problem=f"a driver failed when it was asked for its devices: {error}")


def pyopencl_devices() -> dict[str, dict[str, Any]]:
    """By name, with details that the core doesn't ask for. Empty without the extra `gpu`.

    pyopencl brings a loader of its own, so it also sees a driver that the system's missing loader hides.
    """
    try:
        with Child() as child:
            return child.call(patience(), _ask_pyopencl) if find_spec("pyopencl") else {}
    except ChildError:  # pyopencl raises where there is no platform
        return {}


def describe(handle: Any, api: str, index: int) -> Gpu | None:
    info = ffi.new("edge_gpu_info *")
    if not lib.edge_gpu_describe(handle, index, info):
        return None
    name, driver = (ffi.string(text).decode(errors="replace").strip() for text in (info.name, info.driver))
    dots = tuple(dot for bit, dot in enumerate(DOTS) if info.dots >> bit & 1)
    software, shared, float64 = map(bool, (info.software, info.shared, info.float64))
    return Gpu(api, index, name, driver, software, shared, dots, float64, info.max_group, info.max_buffer)


def error_of(handle: Any) -> str:
    error = lib.edge_gpu_error(handle)
    return " ".join(ffi.string(error).decode(errors="replace").split()) if error else ""


def _list(api: str) -> Found:
    handle = lib.edge_gpu_new(APIS.index(api), patience())
    gpus = filter(None, takewhile(bool, (describe(handle, api, index) for index in count())))
    return Found(sorted(gpus, key=lambda gpu: gpu.software), error_of(handle))


def _ask_pyopencl() -> dict[str, dict[str, Any]]:
    import pyopencl

    return {
        device.name.strip(): {
            "platform": platform.name,
            "cores": device.max_compute_units,
            "mhz": device.max_clock_frequency,
            "memory": device.global_mem_size,
        }
        for platform in pyopencl.get_platforms()
        for device in platform.get_devices()
    }

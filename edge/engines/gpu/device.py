"""An open GPU, with its buffers and kernels."""

import re
import struct
import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from edge._core import ffi, lib
from edge.board.gpus import APIS, Gpu, describe, error_of, patience
from edge.engines.gpu.variants import VERSION, Variant, code_of, folder_of
from edge.errors import DeviceError
from edge.util.paths import replacing

_HEAD = struct.Struct("<8sII")  # of a compiled kernel's file: the magic, the version and a checksum
_MAGIC = b"EDGEKERN"


class Device:
    """One thread at a time may call it. After its first `DeviceError`, every call raises that again."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._handle = lib.edge_gpu_new(APIS.index(gpu.api), patience())
        self._buffers: set[Any] = set()
        self._kernels: dict[tuple[str, Variant], Any] = {}
        self.close = weakref.finalize(self, _free, self._handle, self._buffers, self._kernels)
        self.close.atexit = False  # the driver's own exit handlers may have run
        if self.call(describe, gpu.api, gpu.index) != gpu:
            raise DeviceError("its driver has changed since this process started")
        self.call(lib.edge_gpu_open, gpu.index)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.close.alive:
            raise DeviceError("the device is closed")
        result = function(self._handle, *arguments)
        if error := error_of(self._handle):
            raise DeviceError(error)
        return result

    def allocate(self, size: int) -> Any:
        if size > self.gpu.max_buffer:
            raise DeviceError(
                f"it allows buffers of {self.gpu.max_buffer >> 20} MiB, and one of {size >> 20} MiB is needed"
            )
        self._buffers.add(buffer := self.call(lib.edge_gpu_buffer_new, size))
        return buffer

    def free(self, buffer: Any) -> None:
        if self.close.alive:
            self._buffers.remove(buffer)
            lib.edge_gpu_buffer_free(self._handle, buffer)

    def kernel(self, name: str, variant: Variant) -> Any:
        if (name, variant) not in self._kernels:
            self._kernels[name, variant] = self._compile(name, variant)
        return self._kernels[name, variant]

    def submit(self, slot: int, launches: Any, step: Any) -> tuple[int, int]:
        """Returns the numbers of dispatches and of submissions."""
        counts = self.call(lib.edge_gpu_submit, slot, launches, len(launches), step)
        return counts.dispatches, counts.submissions

    def wait(self, slot: int) -> None:
        self.call(lib.edge_gpu_wait, slot)

    def _compile(self, name: str, variant: Variant) -> Any:
        """Drivers crash on a damaged binary, so a saved one has a checksum."""
        path = folder_of(self.gpu) / (re.sub(r"\W+", "-", f"{name} {variant}") + ".bin")
        saved = b""
        with suppress(OSError):
            content = path.read_bytes()
            saved = content[_HEAD.size :] if content[: _HEAD.size] == _head(content[_HEAD.size :]) else b""
        code, (_, *shape) = code_of(self.gpu.api, name, variant), variant.spec
        shape_pointer = ffi.new("edge_gpu_shape *", shape)
        kernel = self.call(lib.edge_gpu_kernel_new, code, len(code), shape_pointer, saved, len(saved))
        if not saved and (size := self.call(lib.edge_gpu_kernel_save, kernel, ffi.NULL, 0)):
            room = ffi.new("char[]", size)
            saved = ffi.buffer(room, self.call(lib.edge_gpu_kernel_save, kernel, room, size))[:]
            with suppress(OSError), replacing(path) as file:  # a cache that can't be written only costs time
                file.write(_head(saved) + saved)
        return kernel


def _head(saved: bytes) -> bytes:
    return _HEAD.pack(_MAGIC, VERSION, zlib.crc32(saved))


def _free(handle: Any, buffers: set[Any], kernels: dict[Any, Any]) -> None:
    for buffer in buffers:
        lib.edge_gpu_buffer_free(handle, buffer)
    for kernel in kernels.values():
        lib.edge_gpu_kernel_free(handle, kernel)
    lib.edge_gpu_free(handle)

"""llama.cpp's process-wide state, and the few of its functions that llama-cpp-python doesn't bind."""

import ctypes
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

import llama_cpp as llama

_GPU_DEVICES = (1, 2)  # enum ggml_backend_dev_type: with its own memory, and integrated
_MASK_CPUS = 512  # GGML_MAX_N_THREADS


class _PoolParameters(ctypes.Structure):
    _fields_ = (
        ("cpumask", c_bool * _MASK_CPUS),
        ("n_threads", c_int),
        ("prio", c_int),
        ("poll", c_uint32),
        ("strict_cpu", c_bool),
        ("paused", c_bool),
    )


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, llama.llama_cpp._lib))


attach_pool = _function("llama_attach_threadpool", None, c_void_p, c_void_p, c_void_p)
free_pool = _function("ggml_threadpool_free", None, c_void_p)


def new_pool(threads: int, cpus: tuple[int, ...]) -> int:
    parameters = _function("ggml_threadpool_params_default", _PoolParameters, c_int)(threads)
    parameters.cpumask[:] = [cpu in cpus for cpu in range(_MASK_CPUS)]
    pool: int = _function("ggml_threadpool_new", c_void_p, c_void_p)(ctypes.byref(parameters))
    return pool


@cache
def start() -> None:
    """Start the library, with no log."""
    # getpid serves as a log callback that does nothing. A callback in Python would swallow a Ctrl-C.
    llama.llama_log_set(ctypes.cast(ctypes.CDLL(None).getpid, llama.llama_log_callback), None)
    llama.llama_backend_init()


def build() -> str:
    """The version, and the back ends and instruction sets that it was compiled with."""
    return f"{llama.__version__} {llama.llama_print_system_info().decode()}"


def gpus() -> dict[str, list[int]]:
    """The devices that this build can use, by back end: "vulkan", "opencl", "cuda", ..."""
    found: dict[str, list[int]] = {}
    for index in range(_function("ggml_backend_dev_count", c_size_t)()):
        device = _function("ggml_backend_dev_get", c_void_p, c_size_t)(index)
        if _function("ggml_backend_dev_type", c_int, c_void_p)(device) in _GPU_DEVICES:
            back_end = _function("ggml_backend_dev_backend_reg", c_void_p, c_void_p)(device)
            name = _function("ggml_backend_reg_name", c_char_p, c_void_p)(back_end)
            found.setdefault(name.decode().lower(), []).append(device)
    return found

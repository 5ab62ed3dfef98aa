"""Makes each kernel's OpenCL C and SPIR-V from its one source.

Usage: assemble.py PREPROCESSED_HEADER FOLDER [GLSLC]
"""

import hashlib
import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from cffi import FFI

SOURCES = Path(__file__).parent / "kernels"
VULKAN_DOTS = {"plain": 0, "khronos": 1}  # as edge_dot

# SPIR-V's numbers.
_HEADER_WORDS = 5
_DECORATE, _NO_CONTRACTION = 71, 42
_EXTENDED, _FMA = 12, 50
_FLOAT_ARITHMETIC = {127, 129, 131, 133, 142}  # negate, add, subtract, multiply, vector times scalar


def text_of(name: str) -> str:
    """With what it includes in place."""
    text = (SOURCES / name).read_text(encoding="utf-8")
    return re.sub(r'(?m)^#include "(.+)"$', lambda match: text_of(match[1]), text)


def constants(header: Path) -> str:
    """The header's enumerations, as macros. OpenCL C and GLSL have no form of enumeration in common."""
    ffi = FFI()
    ffi.cdef(header.read_text(encoding="utf-8"))
    declared = ffi.dlopen(None)
    names = [name for name in dir(declared) if name.startswith("EDGE_")]
    return "".join(f"#define {name} {getattr(declared, name)}u\n" for name in names)


def instructions(module: bytes) -> Iterator[tuple[int, ...]]:
    words = struct.unpack(f"<{len(module) // 4}I", module)
    at = _HEADER_WORDS
    while at < len(words):
        yield words[at : (at := at + (words[at] >> 16))]


def precise(module: bytes) -> bytes:
    """Forbids a driver to fuse, split or reorder any float operation.

    GLSL can say that only of single variables, and never of `fma`.
    """
    marks, before, after = list[int](), list[int](), list[int]()
    for each in instructions(module):
        code = each[0] & 0xFFFF
        if code in _FLOAT_ARITHMETIC or (code == _EXTENDED and each[4] == _FMA):
            marks += [3 << 16 | _DECORATE, each[2], _NO_CONTRACTION]
        (after if after or code == _DECORATE else before).extend(each)
    words = before + marks + after
    return module[: 4 * _HEADER_WORDS] + struct.pack(f"<{len(words)}I", *words)


def spirv(glslc: str, source: str, dot: str, fma: str) -> bytes:
    """Not optimised: that would happen before `precise`, and drivers do it anyway."""
    options = [f"-DDOT={VULKAN_DOTS[dot]}", f"-DWIDE_FMA={int(fma == 'wide')}", "-O0", "-Werror"]
    command = [glslc, "-fshader-stage=compute", "--target-env=vulkan1.0", *options, "-o", "-", "-"]
    text = text_of("vulkan.h") + source
    return precise(subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout)


def main(header: Path, folder: Path, glslc: str | None = None) -> None:
    macros = constants(header)
    kernels = {path.stem: macros + text_of(path.name) for path in sorted(SOURCES.glob("*.k"))}
    files = {f"{name}.cl": (text_of("opencl.h") + source).encode() for name, source in kernels.items()}
    if glslc:
        variants = list(product(kernels, VULKAN_DOTS, ("native", "wide")))
        with ThreadPoolExecutor() as pool:
            modules = pool.map(lambda variant: spirv(glslc, kernels[variant[0]], *variant[1:]), variants)
        for (name, dot, fma), module in zip(variants, modules, strict=True):
            files[f"{name}.{dot}.{fma}.spv"] = module
    files["hash"] = hashlib.sha256(b"".join(files.values())).hexdigest().encode()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])

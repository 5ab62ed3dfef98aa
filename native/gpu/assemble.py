"""Makes each kernel's OpenCL C and SPIR-V from its one source. Usage: assemble.py FOLDER [GLSLC]"""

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


def spirv(glslc: str, kernel: Path, dot: str, fma: str) -> bytes:
    """Not optimised: that would happen before `precise`, and drivers do it anyway."""
    options = [f"-DDOT={VULKAN_DOTS[dot]}", f"-DWIDE_FMA={int(fma == 'wide')}", "-O0", "-Werror"]
    command = [glslc, "-fshader-stage=compute", "--target-env=vulkan1.0", *options, "-o", "-", "-"]
    text = text_of("vulkan.h") + text_of(kernel.name)
    return precise(subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout)


def main(folder: Path, glslc: str | None = None) -> None:
    kernels = sorted(SOURCES.glob("*.k"))
    files = {f"{each.stem}.cl": (text_of("opencl.h") + text_of(each.name)).encode() for each in kernels}
    if glslc:
        variants = list(product(kernels, VULKAN_DOTS, ("native", "wide")))
        with ThreadPoolExecutor() as pool:
            modules = pool.map(lambda variant: spirv(glslc, *variant), variants)
        for (kernel, dot, fma), module in zip(variants, modules, strict=True):
            files[f"{kernel.stem}.{dot}.{fma}.spv"] = module
    files["hash"] = hashlib.sha256(b"".join(files.values())).hexdigest().encode()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])

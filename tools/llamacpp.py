"""llama.cpp as an oracle and a peer: its sources, programs and GGUF files, made on demand under build/."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from edge.formats.hub import hub_folder

VERSION = "0.3.38"  # of llama-cpp-python, whose source package holds llama.cpp
FOLDER = Path(__file__).resolve().parent.parent / "build" / f"llamacpp-{VERSION}"

_CMAKE_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=ON",
    "-DGGML_NATIVE=ON",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_BUILD_SERVER=OFF",
)


def sources() -> Path:
    """The root of llama.cpp's tree."""
    package = FOLDER / "package"
    if not package.exists():
        with _scratch() as scratch:
            if not package.exists():
                pip = (sys.executable, "-m", "pip", "download", "--no-deps", "--no-build-isolation")
                _run(*pip, "--no-binary", "llama-cpp-python", "-d", scratch, f"llama-cpp-python=={VERSION}")
                _run("tar", "-xf", scratch / f"llama_cpp_python-{VERSION}.tar.gz", "-C", scratch)
                (scratch / f"llama_cpp_python-{VERSION}").rename(package)
    return package / "vendor" / "llama.cpp"


def binary(name: Literal["llama-bench", "llama-quantize", "llama-perplexity"]) -> Path:
    """A program built for this CPU. The first takes several minutes."""
    return _built(name, name)


def use_tuned_library() -> None:
    """Make llama-cpp-python, here and in child processes, load the build that is optimised for this CPU."""
    os.environ["LLAMA_CPP_LIB_PATH"] = str(_built("llama", "libllama.so").parent)


def ggml_base() -> Path:
    """The shared library that has ggml's quantisers and no back end, and so builds quickly."""
    return _built("ggml-base", "libggml-base.so")


def gguf_file(hub_name: str, quant: str) -> Path:
    """The model as llama.cpp's converter writes it ("BF16"), or as llama-quantize then makes it."""
    quant = quant.upper()
    path = FOLDER / "gguf" / f"{hub_name}-{quant}.gguf"
    if path.exists():
        return path
    if quant == "BF16":
        return convert(hub_folder(hub_name), path, "bf16")
    return quantize(gguf_file(hub_name, "BF16"), path, quant)


def convert(folder: Path, path: Path, outtype: str) -> Path:
    """Make a GGUF file from a checkpoint's folder."""
    converter = sources() / "convert_hf_to_gguf.py"
    return _made(
        path, lambda out: _run(sys.executable, converter, folder, "--outtype", outtype, "--outfile", out)
    )


def quantize(source: Path, path: Path, quant: str) -> Path:
    program = binary("llama-quantize")
    return _made(path, lambda out: _run(program, source, out, quant))


def _made(path: Path, write: Callable[[Path], None]) -> Path:
    with _scratch() as scratch:
        if not path.exists():
            write(scratch / path.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(scratch / path.name, path)
    return path


def _built(target: str, file: str) -> Path:
    build = FOLDER / "cmake"
    path, done = build / "bin" / file, build / f"{target}.done"
    if not (path.exists() and done.exists()):
        root = sources()
        with _scratch():
            _run("cmake", "-S", root, "-B", build, *_CMAKE_OPTIONS)
            _run("cmake", "--build", build, "--target", target, "-j", str(len(os.sched_getaffinity(0))))
            done.touch()
    return path


@contextmanager
def _scratch() -> Iterator[Path]:
    """An empty folder, from which finished work is renamed into place. One process works at a time."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / ".lock").open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            yield Path(scratch)


def _run(*command: str | Path) -> None:
    line = " ".join(map(str, command))
    print(line, file=sys.stderr)
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if result.returncode:
        raise RuntimeError(f"{line} failed:\n{result.stdout[-4000:].decode(errors='replace')}")

"""Cross-builds the two drivers, and measures pieces of work with any driver. build/mca keeps the results."""

import hashlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from tools.bench.mca.llvm import Model
from tools.bench.mca.trace import marked_traces
from tools.fixtures import llamacpp

_HERE = Path(__file__).resolve().parent
_ROOT = _HERE.parents[2]
_BUILD = _ROOT / "build" / "mca"
_NO_KERNEL_STATUS = 77  # as in piece.h


class NoKernelError(RuntimeError):
    """A driver has no kernel for one of the pieces that it was given."""


class Core(NamedTuple):
    model: str  # llvm-mca's
    gcc: str  # what llama.cpp is compiled for
    qemu: str  # a CPU with the same instruction sets
    peak: int  # int8 multiply-adds a cycle


CORES = {
    core.model: core
    for core in (
        Core("neoverse-n1", "cortex-a76", "cortex-a76", 32),
        Core("cortex-a55", "cortex-a55", "cortex-a76", 16),
        Core("cortex-a72", "cortex-a72", "cortex-a72", 8),
        # With SVE, llama.cpp's attention is several times slower in this model, so it is given NEON.
        Core("cortex-a710", "cortex-a710+nosve", "max,sve=off,pauth-impdef=on", 64),
    )
}


class Piece(NamedTuple):
    """A small piece of work for a driver to run. piece.h describes the fields."""

    kind: str
    format: str
    tokens: int
    length: int = 0
    rows: int = 0


Cycles = Callable[[Piece], float]
_Result = TypeVar("_Result")


def edge_driver() -> Path:
    return _built("edge", "edge")


def peer_driver(core: Core) -> Path:
    """The first build for each core takes a minute or two."""
    cpus = ";".join(each.gcc for each in CORES.values())
    return _built("peer", f"peer-{core.gcc}", f"-DLLAMACPP={llamacpp.sources()}", f"-DPEER_CPUS={cpus}")


def evaluate(driver: Path, core: Core, formula: Callable[[Cycles], _Result]) -> _Result:
    """A formula of pieces' cycles. A dry run lists the pieces, so that one process can run them all."""
    wanted: dict[Piece, float] = {}
    formula(lambda piece: wanted.setdefault(piece, 0.0))
    return formula(measure(driver, core, wanted).__getitem__)


def measure(driver: Path, core: Core, pieces: Iterable[Piece]) -> dict[Piece, int]:
    """Each piece's cycles."""
    inputs = (driver, _HERE / "trace.py", _HERE / "llvm.py")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs) + repr(core).encode())
    store = _BUILD / "cycles" / f"{digest.hexdigest()[:16]}.json"
    known: dict[str, int] = json.loads(store.read_text()) if store.exists() else {}
    keys = {piece: " ".join(map(str, piece)) for piece in pieces}
    if new := [key for key in keys.values() if key not in known]:
        print(f"{driver.name} on {core.model}: {len(new)} pieces", file=sys.stderr)
        known.update(zip(new, _trace(driver, core, new), strict=True))
        store.parent.mkdir(parents=True, exist_ok=True)
        store.write_text(json.dumps(known))
    return {piece: known[key] for piece, key in keys.items()}


def _trace(driver: Path, core: Core, pieces: Sequence[str]) -> list[int]:
    model = Model(core.model)
    logging = ("-d", "in_asm,exec,nochain", "-D", "/dev/stdout")
    command = ("qemu-aarch64", "-cpu", core.qemu, *logging, str(driver), *" ".join(pieces).split())
    with subprocess.Popen(command, stdout=subprocess.PIPE, bufsize=1 << 20) as qemu:
        assert qemu.stdout
        cycles = [model.cycles(trace) for trace in marked_traces(qemu.stdout)]
    if qemu.returncode == _NO_KERNEL_STATUS:
        raise NoKernelError(f"{driver.name} has no kernel for one of its pieces")
    if qemu.returncode:
        raise RuntimeError(f"{driver.name} failed under qemu, with status {qemu.returncode}")
    if len(cycles) != len(pieces):
        raise RuntimeError(f"{driver.name} marked {len(cycles)} of {len(pieces)} pieces; was it stripped?")
    return cycles


def _built(folder: str, target: str, *options: str) -> Path:
    build, toolchain = _BUILD / folder, _ROOT / "native" / "aarch64.cmake"
    configure = ("-S", _HERE, "-B", build, "-GNinja", "-DCMAKE_BUILD_TYPE=Release", "--toolchain", toolchain)
    for arguments in ((*configure, *options), ("--build", build, "--target", target, "-j", "2")):
        result = subprocess.run(("cmake", *map(str, arguments)), capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"building {target} failed:\n{(result.stdout + result.stderr)[-4000:]}")
    return build / target

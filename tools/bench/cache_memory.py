"""The resident memory of Gemma 3 1B's KV cache at a depth, with the default prefix cache.

python -m tools.bench.cache_memory [--depth 16384] [--turns 1 16 64]
"""

import argparse
import ctypes
import mmap
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import edge
from edge.bench.timing import native_engine
from edge.bench.workload import dummy_tokens
from edge.engines.block_pool import Bytes
from edge.models.ops import CACHES
from edge.util.table import table
from tools.fixtures import random_model
from tools.fixtures.shapes import SHAPES

# Only the layers, the key heads and the window decide the cache's size, so the rest is made small.
SHAPE = replace(SHAPES["Gemma-3-1B"], width=64, ffn=64, heads=1, vocabulary=512)
REPLY = 8  # tokens


def resident_bytes(buffer: Bytes) -> int:
    flags = np.zeros(-(-buffer.size // mmap.PAGESIZE), np.uint8)
    mincore = ctypes.CDLL(None, use_errno=True).mincore
    if mincore(buffer.ctypes, ctypes.c_size_t(buffer.size), flags.ctypes):
        raise OSError(ctypes.get_errno(), "mincore failed")
    return int(np.count_nonzero(flags & 1)) * mmap.PAGESIZE


def measure(file: Path, depth: int, turns: int) -> list[str]:
    """Freed pages stay resident, so the figure at the end is also the peak."""
    with edge.load(file, context=depth, threads=1) as model:
        engine, history = native_engine(model), list[int]()
        text = dummy_tokens(depth, engine.vocabulary)
        for turn in range(1, turns + 1):
            history += text[len(history) : depth * turn // turns - REPLY]
            history += model.generate(history, max_tokens=REPLY, ignore_eos=True).tokens
        resident = sum(resident_bytes(engine.program.buffers[buffer]) for buffer in CACHES)
        unfreed = len(history) * engine.cache_bytes_per_position
    return [str(turns), f"{resident / 2**20:.1f}", f"{unfreed / 2**20:.1f}", f"{resident / unfreed:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=16_384)
    parser.add_argument("--turns", type=int, nargs="+", default=[1, 16, 64], help="that reach the depth")
    args, rows = parser.parse_args(), []
    for turns in args.turns:
        with tempfile.TemporaryDirectory() as home:  # so that no run finds another's prefixes on disk
            os.environ["EDGE_HOME"] = home
            random_model.write(file := Path(home) / "gemma.gguf", SHAPE)
            rows.append(measure(file, args.depth, turns))
    print(table(["turns", "resident, MiB", "with every page kept, MiB", "ratio"], rows))


if __name__ == "__main__":
    main()

"""Streams a model's experts from disk, through the cache of native/core/expert_cache.c."""

import errno
import mmap
import os
import statistics
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.engines.memory import HostMemory
from edge.errors import ModelError, SettingsError
from edge.formats.packed import PackedWeight
from edge.models.graph import Graph
from edge.models.ops import Buffer
from edge.protocol.limits import MAX_BATCH

# A step of this many rows touches at most an eighth of the activations, even if each row has experts of
# its own and so takes whole quads. The cache uses the other seven eighths until a larger step comes.
SMALL_STEP = MAX_BATCH // 8 // lib.EDGE_QUAD

_PRELOAD_BYTES = 128 << 10  # the kernel cuts longer advice down to its read-ahead, which may be this short
_PROBE_READS, _PROBE_BYTES, _PROBE_SECONDS = 16, 1 << 20, 0.25


class ExpertSizes(NamedTuple):
    """In bytes. All are 0 for a model without experts."""

    total: int = 0  # of all the experts' weights
    least: int = 0  # the smallest cache that can run the model
    most: int = 0  # a cache that holds every expert
    borrowed: int = 0  # the activations that a cache can use between large steps


class ExpertStats(NamedTuple):
    """Since the model was loaded. In each step an expert counts once, however many tokens chose it."""

    found: int  # experts that were in memory when a router chose them
    read: int  # those that came from disk
    bytes_read: int

    @property
    def share_found(self) -> float:
        return self.found / max(1, self.found + self.read)


def expert_sizes(graph: Graph) -> ExpertSizes:
    if not (layers := graph.expert_layers):
        return ExpertSizes()
    slots = [lib.edge_expert_slot_bytes(layer.size) for layer in layers]
    least = _read_ahead(graph) * max(slots)
    return ExpertSizes(
        total=sum(layer.experts * layer.size for layer in layers),
        least=least,
        most=least + max(layer.experts for layer in layers) * sum(slots),
        borrowed=graph.activation_bytes // 8 * 7,
    )


def _read_ahead(graph: Graph) -> int:
    """One token's experts can be on their way while as many are computed."""
    return 2 * max(layer.chosen for layer in graph.expert_layers)


class ExpertCache:
    """Its threads end, and its file is closed, once nothing refers to it."""

    def __init__(self, path: Path, graph: Graph, budget: int) -> None:
        """`budget` is in bytes, and at least `expert_sizes(graph).least`."""
        self._path, self._graph, self.budget = path, graph, budget
        self.sizes = expert_sizes(graph)
        self._file = _open(path)
        weakref.finalize(self, os.close, self._file)
        self._file_bytes = max(weight.offset + weight.size for weight in graph.weights.values())
        # Read-ahead around the dense weights would bring in their neighbours, so the whole mapping has none.
        self.sparse = [PackedWeight("F32", 1, 1, 0, self._file_bytes)]
        self._memory = HostMemory().zeros(min(budget, self.sizes.most), dense=True)
        self._limit = budget
        self.read_ahead = _read_ahead(graph)
        self.layers = layers = [
            (*layer[:3], lib.edge_expert_rows(MAX_BATCH, layer.chosen, layer.experts))
            for layer in graph.expert_layers
        ]
        memory = ffi.from_buffer(self._memory)
        made = lib.edge_expert_cache_new(
            self._file, layers, len(layers), memory, len(memory), self.read_ahead
        )
        if made == ffi.NULL:
            raise SettingsError(f"can't make a cache of {budget:,} bytes for the experts")
        self.handle = ffi.gc(made, lib.edge_expert_cache_free)

    @property
    def stats(self) -> ExpertStats:
        counts = lib.edge_expert_cache_counts(self.handle)
        return ExpertStats(counts.found, counts.read, counts.bytes)

    def preload_dense_weights(self) -> None:
        """Start to read what every token needs into the page cache, in place of all else from this file."""
        os.posix_fadvise(self._file, 0, 0, os.POSIX_FADV_DONTNEED)
        holes = [(each.offset, each.experts * each.size) for each in self._graph.expert_layers]
        holes += [(table.offset, table.size) for table in self._graph.lookup_tables]
        start = 0
        for end, length in [*sorted(holes), (self._file_bytes, 0)]:
            for at in range(start, end, _PRELOAD_BYTES):
                os.posix_fadvise(self._file, at, min(_PRELOAD_BYTES, end - at), os.POSIX_FADV_WILLNEED)
            start = end + length

    def before_step(self, rows: int, logits: int, buffers: Mapping[Buffer, NDArray[np.uint8]]) -> None:
        """Give a large step the memory that its activations and logits need, and take it back afterwards."""
        if os.fstat(self._file).st_size < self._file_bytes:  # touching the mapping could raise SIGBUS
            raise self.failure(lib.EDGE_CUT_OFF)
        limit = self.budget
        if rows > SMALL_STEP:
            needed = self.sizes.borrowed + logits * self._graph.logits_stride
            limit = max(self.sizes.least, min(self._limit, limit - needed))
        if limit == self._limit:
            return
        lib.edge_expert_cache_limit(self.handle, limit)
        larger = limit > self._limit
        for memory in (
            (buffers[Buffer.ACTIVATIONS], buffers[Buffer.LOGITS]) if larger else (self._memory[limit:],)
        ):
            lib.edge_discard(ffi.from_buffer(memory), len(memory))
        self._limit = limit

    def failure(self, number: int | None = None) -> ModelError:
        """For an errno, or for the one that ended the last step."""
        number = number or lib.edge_expert_cache_error(self.handle)
        cause = "the file is cut off" if number == lib.EDGE_CUT_OFF else os.strerror(number)
        return ModelError(f"can't read experts from {self._path}: {cause}")

    def measure_disk(self) -> float:
        """Bytes a second, from a few reads that are spread over the file. A stall or two change nothing."""
        speeds, deadline = [], time.perf_counter() + _PROBE_SECONDS
        with mmap.mmap(-1, _PROBE_BYTES) as memory:
            for number in range(_PROBE_READS):
                offset = self._file_bytes * number // _PROBE_READS // mmap.PAGESIZE * mmap.PAGESIZE
                try:
                    os.posix_fadvise(self._file, offset, _PROBE_BYTES, os.POSIX_FADV_DONTNEED)
                    start = time.perf_counter()
                    speeds.append(os.preadv(self._file, [memory], offset) / (time.perf_counter() - start))
                except OSError as error:
                    raise self.failure(error.errno) from error
                if number >= 2 and time.perf_counter() > deadline:
                    break
        return statistics.median(speeds)

    def bytes_read_per_token(self) -> float:
        """If routers chose all experts equally often. They have favourites, so a warm cache reads less."""
        chosen = sum(layer.chosen * layer.size for layer in self._graph.expert_layers)
        return chosen * (1 - len(self._memory) / self.sizes.most)


def _open(path: Path) -> int:
    try:
        try:
            return os.open(path, os.O_RDONLY | os.O_DIRECT)
        except OSError as error:
            if error.errno != errno.EINVAL:  # which says that the file system has no O_DIRECT
                raise
        file = os.open(path, os.O_RDONLY)
    except OSError as error:
        raise ModelError(f"can't read experts from {path}: {error.strerror}") from error
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    return file

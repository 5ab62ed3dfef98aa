"""A llama.cpp context: one cache that all sequences share, and the threads that fill it."""

import ctypes
import os
import weakref
from collections.abc import Sequence

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.llamacpp import library
from edge.engines.llamacpp.weights import Weights
from edge.errors import EdgeError, RequestError
from edge.protocol.limits import MAX_BATCH
from edge.util.forks import repair_in_child

Row = tuple[int, int, int, bool]  # sequence, position, token, and whether it wants logits
Pools = dict[tuple[int, tuple[int, ...]], int]  # thread pools, by their threads and CPUs

_CACHE_TYPES = {"f16": llama.GGML_TYPE_F16, "q8": llama.GGML_TYPE_Q8_0}
_CACHE_FULL = 1  # llama_decode's status when the rows don't fit; it has then changed nothing


class Context:
    def __init__(self, weights: Weights, kv: str, positions: int, sequences: int) -> None:
        self.positions = max(positions, MAX_BATCH)  # llama.cpp cuts the batch to the cache's size
        self.sequences = sequences
        parameters = llama.llama_context_default_params()
        parameters.n_ctx, parameters.n_seq_max = self.positions, sequences
        parameters.n_batch = parameters.n_ubatch = MAX_BATCH
        parameters.type_k = parameters.type_v = _CACHE_TYPES[kv]
        parameters.kv_unified = True  # so that a fork shares its positions
        parameters.swa_full = True  # so that a larger context has more room in every layer
        self._pointer = llama.llama_init_from_model(weights.pointer, parameters)
        if not self._pointer:
            raise EdgeError(
                f"llama.cpp can't make a cache for {self.positions} tokens; try a smaller context"
            )
        self.memory = llama.llama_get_memory(self._pointer)
        self._batch = llama.llama_batch_init(MAX_BATCH, 0, 1)
        self._pools: Pools = {}
        self.close = weakref.finalize(self, _free, self._pointer, self._batch, self._pools, weights)
        self.close.atexit = False
        self._inherited = False
        repair_in_child(self, Context._disown)

    def decode(self, rows: Sequence[Row], phase: Phase) -> bool:
        """False if the cache has no room for the rows."""
        if self._inherited:
            raise EdgeError(
                "llama.cpp's threads don't survive a fork; start this process with spawn or forkserver"
            )
        if len(rows) > MAX_BATCH:  # ctypes would write past the batch's end
            raise RequestError(f"a step holds at most {MAX_BATCH} tokens, not {len(rows)}")
        batch = self._batch
        batch.n_tokens = len(rows)
        for i, row in enumerate(rows):
            batch.seq_id[i][0], batch.pos[i], batch.token[i], batch.logits[i] = row
            batch.n_seq_id[i] = 1
        key, mask = (phase.threads, phase.cpus), os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, phase.cpus)  # the caller is one of the pool's threads
            if key not in self._pools:
                self._pools[key] = library.new_pool(*key)
            library.attach_pool(self._pointer, self._pools[key], None)
            llama.llama_set_n_threads(self._pointer, phase.threads, phase.threads)
            status = llama.llama_decode(self._pointer, batch)
        finally:
            os.sched_setaffinity(0, mask)
        if status not in (0, _CACHE_FULL):
            raise EdgeError(f"llama.cpp failed in a step, with status {status}")
        return not status

    def logits(self, rows: int, vocabulary: int) -> NDArray[np.float32]:
        """A copy of the last step's logits, since llama.cpp reuses and frees its own buffer."""
        if not rows:
            llama.llama_synchronize(self._pointer)
            return np.empty((0, vocabulary), np.float32)
        return np.ctypeslib.as_array(llama.llama_get_logits(self._pointer), (rows, vocabulary)).copy()

    def copy_from(self, other: "Context") -> bool:
        """Take over every sequence of a context that is no larger. False if llama.cpp can't."""
        state = (ctypes.c_uint8 * llama.llama_state_get_size(other._pointer))()
        size = llama.llama_state_get_data(other._pointer, state, len(state))
        return bool(size and llama.llama_state_set_data(self._pointer, state, size))

    def _disown(self) -> None:
        """In a forked child, using a pool or freeing it would wait for threads that aren't there."""
        self._inherited = bool(self._pools) or self._inherited
        self._pools.clear()


def _free(context: int, batch: object, pools: Pools, weights: Weights) -> None:
    """`weights` is an argument only so that it stays alive until the context is freed."""
    llama.llama_free(context)
    llama.llama_batch_free(batch)
    for pool in pools.values():
        library.free_pool(pool)

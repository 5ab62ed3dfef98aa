"""Draft heads: small networks that guess a model's next token from its hidden state and the token after it.

Their outputs are logits and a hidden state of the model's own kind, so they can go on from their own guess.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge._core import lib
from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.formats.packed import Packed
from edge.models import record_draft_head
from edge.models.ops import CACHES, Buffer

Floats = NDArray[np.float32]


class PredictionLayer:
    """Multi-token prediction, as in Qwen3.5: one more layer, with a KV cache of its own."""

    def __init__(self, main: NativeEngine, context: int) -> None:
        context = min(context, main.context)
        graph = record_draft_head(main.packed, main.graph, main.packed.config, main.kv, context)
        self.engine = NativeEngine(main.packed, context=context, kv=main.kv, isa=main.isa, graph=graph)
        self.main = self.with_head = main
        self.history = context  # the most rows that it attends to
        self._sequence = self.engine.open()

    @property
    def usable(self) -> bool:
        return True

    def run(
        self, sequence: int, stored: int, kept: int, tokens: Sequence[int], states: Floats, phase: Phase
    ) -> Floats:
        """Put these rows after its first `kept`. Returns the last one's input to the output head, [1, width].

        The main model's `sequence` holds `stored` positions.
        """
        vectors = dict(enumerate(np.hstack([self.main.embeddings(tokens), states])))
        self.engine.truncate(self._sequence, kept)
        self.engine.step([Run(self._sequence, tokens, 0, 1, vectors)], phase)
        return self.engine.hidden_states()

    def next_state(self, hidden: Floats) -> Floats:
        """Call it once the output head has run on what `run` returned."""
        return hidden


class Assistant:
    """Gemma 4's assistant. It reads the main model's KV cache, and stores nothing."""

    history = 0

    def __init__(self, main: NativeEngine, packed: Packed) -> None:
        graph = record_draft_head(packed, main.graph, main.packed.config, main.kv, main.context)
        self.engine = self.with_head = NativeEngine(
            packed,
            context=main.context,
            kv=main.kv,
            isa=main.isa,
            snapshot_bytes=main.snapshot_bytes,  # so that it allows as many pages
            graph=graph,
        )
        self.main = main

    @property
    def usable(self) -> bool:
        """It can't read the part of a KV cache that is on a GPU."""
        return self.main.placement is None

    def run(
        self, sequence: int, stored: int, kept: int, tokens: Sequence[int], states: Floats, phase: Phase
    ) -> Floats:
        program = self.engine.program
        for buffer in (*CACHES, Buffer.PAGE_TABLE):  # each time, since a lost GPU changes them
            program.bind(buffer, self.main.program.buffers[buffer])
        program.vectors[:1] = np.hstack([self.main.embeddings(tokens), states])
        program.hidden_states, program.wants_hidden_states = [], True
        program.step([(sequence, stored - 1, 0, lib.EDGE_HIDDEN_STATE, 1)], phase)
        self.engine.bytes_read += self.engine.bytes_per_token - self.engine.head_bytes
        return self.engine.hidden_states()

    def next_state(self, hidden: Floats) -> Floats:
        assert self.engine.graph.next_state
        return self.engine.program.activations(self.engine.graph.next_state)[:1].copy()


DraftHead = PredictionLayer | Assistant

"""Runs a vision tower: from a tile's pixels to the vectors that stand for it in a prompt."""

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.errors import DeviceError
from edge.formats.packed import Packed
from edge.models.ops import Buffer
from edge.models.vision import TOWERS, record_tower
from edge.models.vision.patches import Floats, Layout, View, grouped

_LEVELS = ((2 * np.arange(256) - 255) / 255).astype(np.float32)  # every family wants pixels from -1 to 1


class Tower:
    """Only one thread at a time may call `encode`. Its memory is taken only when it is first used."""

    def __init__(self, packed: Packed, kv: str, isa: str) -> None:
        self.family, self._config = TOWERS[packed.architecture], packed.config
        self.engine, self._projector = (
            NativeEngine(packed, context=graph.context, kv=kv, isa=isa, graph=graph)
            for graph in record_tower(packed, kv)
        )
        self.width: int = packed.weights["projector.weight"].rows
        table = packed.weights["positions"]
        mapped = self._projector.program.buffers[Buffer.WEIGHTS][table.offset :][: 4 * table.columns]
        self._positions = mapped.view(np.float32).reshape(-1, self._config["width"])

    @property
    def fingerprint(self) -> str:
        return self.engine.fingerprint + self._projector.fingerprint

    def layout(self, width: int, height: int, detailed: bool) -> Layout:
        layout: Layout = self.family.layout(self._config, width, height, detailed)
        return layout

    def grid(self, view: View) -> tuple[int, int]:
        """The rows and columns of tokens that each of its tiles becomes."""
        unit = self._config["patch"] * self._config["merge"]
        return view.tile_height // unit, view.tile_width // unit

    def memory(self, view: View) -> int:
        """The bytes that encoding such a tile takes, with the weights."""
        patches: int = view.tile_height * view.tile_width // self._config["patch"] ** 2
        graph, weights = self.engine.graph, self.engine.packed.weights
        per_row = graph.activation_bytes // graph.max_rows + 3 * 4 * graph.ops[0].width
        cache = sum(group.size(patches) for group in graph.cache_groups)
        return sum(weight.size for weight in weights.values()) + patches * per_row + cache

    def encode(self, pixels: NDArray[np.uint8], phase: Phase) -> Floats:
        """`pixels` is [rows, columns, 3]. Returns [tokens, width]."""
        patch = self._config["patch"]
        rows, columns = pixels.shape[0] // patch, pixels.shape[1] // patch
        inputs = np.zeros((rows * columns, self.engine.graph.ops[0].width), np.float32)
        inputs[:, : 3 * patch**2] = grouped(_LEVELS[pixels], patch).reshape(rows * columns, -1)
        inputs[:, -self._config["width"] :] = self.family.positions(self._positions, rows, columns)
        shifts = [(0, at // columns - at, at % columns - at) for at in range(rows * columns)]
        try:
            states = _states(self.engine, inputs, shifts, phase)
        except DeviceError:  # the GPU failed, and its layers are now on the CPU
            states = _states(self.engine, inputs, shifts, phase)
        merged = self.family.merged(states.reshape(rows, columns, -1), self._config["merge"])
        return _states(self._projector, merged, [], phase)

    def close(self) -> None:
        self.engine.close()
        self._projector.close()


def _states(engine: NativeEngine, inputs: Floats, shifts: list[tuple[int, int, int]], phase: Phase) -> Floats:
    count, sequence = len(inputs), engine.open()
    try:
        vectors = dict(enumerate(inputs))
        engine.step([Run(sequence, [0] * count, 0, count, vectors, causal=False, rope_shifts=shifts)], phase)
    finally:
        engine.release(sequence)
    return engine.hidden_states()

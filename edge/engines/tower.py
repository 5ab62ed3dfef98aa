"""Runs a vision tower: from a tile's pixels to the vectors that stand for it in a prompt."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.engines.text_encoder import whole_sequences
from edge.formats.packed import Packed
from edge.models import using_settings
from edge.models.ops import Buffer
from edge.models.vision import TOWERS, record_tower
from edge.models.vision.patches import Floats, Layout, View, grouped

_LEVELS = ((2 * np.arange(256) - 255) / 255).astype(np.float32)  # every family wants pixels from -1 to 1


class Tower:
    """Only one thread at a time may call `encode`. Its memory is taken only when it is first used."""

    def __init__(self, packed: Packed, kv: str, isa: str, language_layers: int = 0) -> None:
        self._language_layers = language_layers
        with using_settings("vision tower"):
            self.family, self._config = TOWERS[packed.architecture], packed.config
            self.engine, self._projector = (
                NativeEngine(packed, context=graph.context, kv=kv, isa=isa, graph=graph)
                for graph in record_tower(packed, kv)
            )
            self.width: int = packed.weights["projector.weight"].rows
            table = packed.weights["positions"]
            mapped = self._projector.program.buffers[Buffer.WEIGHTS][table.offset :][: 4 * table.columns]
            self._positions = mapped.view(np.float32).reshape(-1, self._config["width"])
            self._check_sizes()
        self._gpu_request: Phase | None = None
        self._gpu_changes: dict[str, Any] = {}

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
        cache = sum(group.size(patches) for group in graph.cache_groups)
        return sum(weight.size for weight in weights.values()) + patches * graph.bytes_per_row + cache

    def follow(self, prefill: Phase) -> Phase:
        """Places the layers after the language model's `prefill`, and returns the phase to run them in.

        A tile is a single chunk, so the GPU and the CPU can't work at once, and the faster should take it
        all. That is the GPU if it has most of the language model's layers.
        """
        layers = self._config["layers"] if 2 * prefill.gpu_layers > self._language_layers else 0
        request = (
            Phase(1, (), 1, layers, prefill.gpu, prefill.gpu_tile, prefill.gpu_group) if layers else None
        )
        if request != self._gpu_request:  # each is tried once, so a GPU that was refused or lost stays unused
            from edge.engines.offload import offload  # slow to import, and needless on the CPU

            self.engine.place(None)
            self._gpu_changes = offload(self.engine, [request], what="the vision tower") if request else {}
            self._gpu_request = request
        return replace(replace(prefill, gpu_layers=layers), **self._gpu_changes)

    def encode(self, pixels: NDArray[np.uint8], phase: Phase) -> Floats:
        """`pixels` is [rows, columns, 3]. Returns [tokens, width]."""
        patch = self._config["patch"]
        rows, columns = pixels.shape[0] // patch, pixels.shape[1] // patch
        inputs = np.zeros((rows * columns, self.engine.graph.ops[0].width), np.float32)
        inputs[:, : 3 * patch**2] = grouped(_LEVELS[pixels], patch).reshape(rows * columns, -1)
        inputs[:, -self._config["width"] :] = self.family.positions(self._positions, rows, columns)
        at = np.arange(rows * columns)
        shifts = np.column_stack([at, at // columns, at % columns]) - at[:, None]
        states = whole_sequences(self.engine, [_run(inputs)._replace(rope_shifts=shifts)], self.follow(phase))
        merged = self.family.merged(states.reshape(rows, columns, -1), self._config["merge"])
        return whole_sequences(self._projector, [_run(merged)], phase)

    def close(self) -> None:
        self.engine.close()
        self._projector.close()

    def _check_sizes(self) -> None:
        """The graphs don't use all of them, so a wrong one would otherwise fail only at an image."""
        sizes = [self._config[key] for key in ("patch", "merge", "width", "context")]
        patch, merge, width, context = sizes
        if any(type(size) is not int or size < 1 for size in sizes):
            raise ValueError(f"sizes of {sizes}")
        if 3 * patch**2 + width > self.engine.graph.ops[0].width:
            raise ValueError(f"patches of {patch} pixels")
        table = np.zeros((len(self._positions), 1), np.float32)  # so that the real one stays on disk
        for image in ((4000, 1), (1, 4000), (4000, 4000)):
            view = self.layout(*image, detailed=True).views[0]
            rows, columns = view.tile_height // patch, view.tile_width // patch
            fits = rows * columns <= context and rows % merge == 0
            if not fits or self.family.positions(table, rows, columns).shape != (rows * columns, 1):
                raise ValueError(f"a tile of {rows} by {columns} patches")


def _run(inputs: Floats) -> Run:
    return Run(0, [0] * len(inputs), 0, len(inputs), inputs, causal=False)

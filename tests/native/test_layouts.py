"""The scalar kernels' reading of each layout, against the gguf package's reading of the file's blocks."""

import ctypes

import gguf
import numpy as np
import pytest

from edge.config.phase import Phase
from edge.engines.program import Program, ProgramSpec
from edge.formats.checkpoint import Tensor
from edge.formats.pack import pack_matrix
from edge.formats.packed import PackedWeight
from edge.models.graph import Graph
from edge.models.ops import Buffer
from tests.model_files import ANY_ROW_TYPES, LONG_ROW_TYPES, ggml_quantize
from tools.fixtures import llamacpp

ROWS, COLUMNS = 21, 512


@pytest.mark.parametrize("layout", ANY_ROW_TYPES + LONG_ROW_TYPES)
def test_embedding_and_product(layout, tmp_path):
    kind = gguf.GGMLQuantizationType[layout]
    values = np.random.default_rng(1).normal(size=(ROWS, COLUMNS)).astype(np.float32)
    blocks = ggml_quantize(ctypes.CDLL(llamacpp.ggml_base()), values, kind)
    weights = gguf.quants.dequantize(blocks, kind)
    path = tmp_path / "weights"
    size = path.write_bytes(b"".join(pack_matrix(Tensor("w", layout, values.shape, blocks.ravel()))))

    graph = Graph({"w": PackedWeight(layout, ROWS, COLUMNS, 0, size)}, "q8", 64)
    x = graph.embed("w")
    graph.logits(x, "w")
    graph.finish()
    program = Program(ProgramSpec(graph, path, "scalar", 64, 1))
    program.step([(0, row, row, True) for row in range(ROWS)], Phase(1, (), 512))

    def rows_of(buffer, stride, width):
        return program.buffers[buffer][: ROWS * stride].view(np.float32).reshape(ROWS, -1)[:, :width]

    assert np.array_equal(rows_of(Buffer.ACTIVATIONS, x.ref.stride, COLUMNS), weights)
    inputs = weights.astype(np.float64)
    if layout not in ("F32", "F16", "BF16"):
        groups = inputs.reshape(ROWS, -1, 32)
        step = np.abs(groups).max(axis=-1, keepdims=True) / 127
        # Weights as inputs land on rounding ties, which may fall either way.
        slack = ((np.abs(groups / step % 1 - 0.5) < 1e-4) * step).reshape(ROWS, -1) @ np.abs(weights.T)
        inputs = (np.round(groups / step) * step).reshape(ROWS, -1)
    else:
        slack = 0
    assert (
        np.abs(rows_of(Buffer.LOGITS, graph.logits_stride, ROWS) - inputs @ weights.T) < 1e-3 + slack
    ).all()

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
from tests.formats.samples import random_tensor, values_of
from tests.model_files import ANY_ROW_TYPES, CODEBOOK_TYPES, LONG_ROW_TYPES, ggml_quantize
from tools.fixtures import llamacpp

ROWS, COLUMNS = 21, 512


def embed_and_multiply(tensor, folder):
    """Every row as the core reads it, and its products with all the rows."""
    rows, columns = tensor.shape
    path = folder / "weights"
    size = path.write_bytes(b"".join(pack_matrix(tensor)))

    graph = Graph({"w": PackedWeight(tensor.type, rows, columns, 0, size)}, "q8", 64)
    x = graph.embed("w")
    graph.logits(x, "w")
    graph.finish()
    program = Program(ProgramSpec(graph, path, "scalar", 64, 1))
    program.step([(0, row, row, True) for row in range(rows)], Phase(1, (), 512))

    def rows_of(buffer, stride, width):
        return program.buffers[buffer][: rows * stride].view(np.float32).reshape(rows, -1)[:, :width]

    embedded = rows_of(Buffer.ACTIVATIONS, x.ref.stride, columns)
    return embedded.copy(), rows_of(Buffer.LOGITS, graph.logits_stride, rows).copy()


@pytest.mark.parametrize("layout", [*CODEBOOK_TYPES, "MXFP4"])
def test_every_entry_of_a_codebook(layout, tmp_path):
    """Random bytes draw each of 1,024 entries about 32 times, where a quantiser favours a few."""
    tensor = random_tensor(layout, 64, 4096)
    assert np.array_equal(embed_and_multiply(tensor, tmp_path)[0], values_of(tensor))


@pytest.mark.parametrize("layout", ANY_ROW_TYPES + LONG_ROW_TYPES)
def test_embedding_and_product(layout, tmp_path):
    kind = gguf.GGMLQuantizationType[layout]
    values = np.random.default_rng(1).normal(size=(ROWS, COLUMNS)).astype(np.float32)
    blocks = ggml_quantize(ctypes.CDLL(llamacpp.ggml_base()), values, kind)
    weights = gguf.quants.dequantize(blocks, kind)
    embedded, logits = embed_and_multiply(Tensor("w", layout, values.shape, blocks.ravel()), tmp_path)
    assert np.array_equal(embedded, weights)
    inputs = weights.astype(np.float64)
    if layout not in ("F32", "F16", "BF16"):
        groups = inputs.reshape(ROWS, -1, 32)
        step = np.abs(groups).max(axis=-1, keepdims=True) / 127
        # Weights as inputs land on rounding ties, which may fall either way.
        slack = ((np.abs(groups / step % 1 - 0.5) < 1e-4) * step).reshape(ROWS, -1) @ np.abs(weights.T)
        inputs = (np.round(groups / step) * step).reshape(ROWS, -1)
    else:
        slack = 0
    assert (np.abs(logits - inputs @ weights.T) < 1e-3 + slack).all()

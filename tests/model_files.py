"""The test model in each file format. What is made here is kept under build/, between runs."""

import ctypes
import itertools
import os

import gguf
import numpy as np
import pytest

from edge.store.hub import hub_folder
from tools.fixtures import llamacpp

ANY_ROW_TYPES = ("Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "MXFP4", "F32", "F16", "BF16")
CODEBOOK_TYPES = ("IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")
# These need rows of a multiple of 256.
LONG_ROW_TYPES = ("Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS", *CODEBOOK_TYPES)


@pytest.fixture(scope="session")
def model_folder(model_name):
    return hub_folder(model_name)


@pytest.fixture(scope="session")
def gguf_bf16(model_name):
    return llamacpp.gguf_file(model_name, "BF16")


@pytest.fixture(scope="session")
def gguf_mixed(gguf_bf16):
    """The real model, with matrices that cycle through all the types."""
    path = gguf_bf16.with_name(gguf_bf16.name.replace("BF16", f"{len(ANY_ROW_TYPES + LONG_ROW_TYPES)}-types"))
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}.partial")
        try:
            write_mixed(gguf_bf16, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return path


def write_mixed(source, target):
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key not in ("general.architecture", "general.file_type"):
            writer.add_key_value(key, field.contents(), *field.types)

    ggml = ctypes.CDLL(llamacpp.ggml_base())
    any_row, long_row = itertools.cycle(ANY_ROW_TYPES), itertools.cycle(LONG_ROW_TYPES)
    for tensor in reader.tensors:
        values = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        if values.ndim == 1:
            writer.add_tensor(tensor.name, values)
        else:
            kind = gguf.GGMLQuantizationType[next(any_row if values.shape[1] % 256 else long_row)]
            writer.add_tensor(tensor.name, ggml_quantize(ggml, values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def ggml_quantize(ggml, values, kind):
    data = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    function = ggml.ggml_quantize_chunk
    function.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]
    function.restype = ctypes.c_size_t
    uniform = np.ones(values.shape[1], np.float32)  # IQ2 can't be made without an importance matrix
    importance = uniform.ctypes.data if kind.name in CODEBOOK_TYPES else None
    assert function(kind, values.ctypes.data, data.ctypes.data, 0, *values.shape, importance) == data.size
    return data

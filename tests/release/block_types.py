"""A small GGUF file with all fifteen block types that the release read, and the same bytes on every machine.

No library writes or quantises it, because their output may change with their version or the CPU.
"""

import hashlib
import struct

# name: GGUF's number for the type, the values in a block, and the bytes in a block
TYPES = {
    "F32": (0, 1, 4),
    "F16": (1, 1, 2),
    "Q4_0": (2, 32, 18),
    "Q4_1": (3, 32, 20),
    "Q5_0": (6, 32, 22),
    "Q5_1": (7, 32, 24),
    "Q8_0": (8, 32, 34),
    "Q2_K": (10, 256, 84),
    "Q3_K": (11, 256, 110),
    "Q4_K": (12, 256, 144),
    "Q5_K": (13, 256, 176),
    "Q6_K": (14, 256, 210),
    "IQ4_NL": (20, 32, 18),
    "IQ4_XS": (23, 256, 136),
    "BF16": (30, 1, 2),
}
WIDTH = 256  # of every dimension, and the vocabulary's size
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
LAYERS = 2  # their matrices and the embedding make fifteen

# The characters that stand for the 256 bytes in GPT-2's kind of tokenizer.
TOKENS = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
METADATA = {
    "general.architecture": "llama",
    "llama.context_length": 2048,
    "llama.block_count": LAYERS,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": WIDTH,
    "llama.attention.head_count": 4,
    "llama.attention.head_count_kv": 4,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "smollm",
    "tokenizer.ggml.tokens": [*TOKENS[:-1], "ab"],
    "tokenizer.ggml.merges": ["a b"],
    "tokenizer.ggml.eos_token_id": 0,
}


def write_gguf(path):
    layers = [f"blk.{layer}" for layer in range(LAYERS)]
    matrices = ["token_embd", *(f"{layer}.{name}" for layer in layers for name in MATRICES)]
    norms = ["output_norm", *(f"{layer}.{name}" for layer in layers for name in ("attn_norm", "ffn_norm"))]
    tensors = [(name, kind, 2) for name, kind in zip(matrices, TYPES, strict=True)]
    tensors += [(name, "F32", 1) for name in norms]

    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(METADATA))
    header += b"".join(_text(key) + _value(value) for key, value in METADATA.items())
    data = b""
    for name, kind, dimensions in tensors:
        number, values, size = TYPES[kind]
        header += _text(f"{name}.weight")
        header += struct.pack(f"<I{dimensions}QIQ", dimensions, *[WIDTH] * dimensions, number, len(data))
        blocks = bytearray(hashlib.shake_256(name.encode()).digest(WIDTH**dimensions // values * size))
        # Clearing the top bit of every possible exponent keeps all the floats finite.
        blocks[1::2] = bytes(byte & 0xBF for byte in blocks[1::2])
        data += blocks
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    return path


def _text(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _value(value):
    """GGUF's number for the value's type, and then the value."""
    if isinstance(value, list):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(_text, value))
    if isinstance(value, str):
        return struct.pack("<I", 8) + _text(value)
    return struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value)

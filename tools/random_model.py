"""Write a GGUF file with a real model's shape and random weights, for timing.

python -m tools.random_model 1.5B model.gguf
"""

import argparse
import itertools
import os
import string
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray
from tokenizers.pre_tokenizers import ByteLevel

CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
LOGIT_SPREAD = 3.0  # their standard deviation, which decides how many tokens top-p must consider

# Where a block keeps its f16 scales, and their sizes relative to each other.
# Q4_K's second scale is for the minimums: 7.5, the mean of a 4-bit value, centres the weights on zero.
SCALES = {"Q4_0": (0, [1.0]), "Q8_0": (0, [1.0]), "Q4_K": (0, [1.0, 7.5]), "Q6_K": (208, [1.0])}


@dataclass(frozen=True)
class Shape:
    width: int
    ffn: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int
    quant: str  # "Q4_K_M", whose rows must be multiples of 256, or "Q4_0"
    architecture: str = "llama"  # or "qwen3" or "gemma3"
    head_size: int = 0  # where the heads don't simply divide the width
    window: int = 0

    @property
    def head(self) -> int:
        return self.head_size or self.width // self.heads


# All have tied embeddings. The first two are llamas with the dimensions of Qwen2.5.
SHAPES = {
    "0.5B": Shape(896, 4864, 24, 14, 2, 151_936, "Q4_0"),
    "1.5B": Shape(1536, 8960, 28, 12, 2, 151_936, "Q4_K_M"),
    "Qwen3-0.6B": Shape(1024, 3072, 28, 16, 8, 151_936, "Q4_0", "qwen3", head_size=128),
    "Gemma-3-1B": Shape(1152, 6912, 26, 4, 1, 262_144, "Q4_0", "gemma3", head_size=256, window=512),
}


def write(path: Path, shape: Shape) -> None:
    partial = path.with_name(f"{path.name}.partial")
    writer = _begin(partial, shape)
    random = np.random.default_rng(0)
    for name, dimensions, kind in _tensors(shape):
        if kind == "F32":
            gain = LOGIT_SPREAD if name == "output_norm.weight" else 1
            writer.write_tensor_data(np.full(dimensions, gain, np.float32))
        else:
            writer.write_tensor_data(random_matrix(random, kind, *dimensions))
    writer.close()
    partial.replace(path)


def write_hollow(path: Path, shape: Shape) -> None:
    """A sparse file, whose weights read as zeros."""
    writer = _begin(path, shape)
    alignment = writer.data_alignment
    weights = sum(writer.ggml_pad(tensor.nbytes, alignment) for tensor in writer.tensors[0].values())
    writer.close()
    os.truncate(path, writer.ggml_pad(path.stat().st_size, alignment) + weights)


def _begin(path: Path, shape: Shape) -> gguf.GGUFWriter:
    """Writes all but the weights."""
    writer = gguf.GGUFWriter(path, shape.architecture)
    _add_config(writer, shape)
    add_vocabulary(writer, shape.vocabulary)
    for name, dimensions, kind in _tensors(shape):
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
        size = int(np.prod(dimensions)) // block_values * block_bytes
        writer.add_tensor_info(name, dimensions, np.dtype(np.float32), size, gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    return writer


def _add_config(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{shape.quant}"])
    writer.add_context_length(32_768)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head)
    writer.add_value_length(shape.head)
    writer.add_rope_dimension_count(shape.head)
    if shape.window:
        writer.add_sliding_window(shape.window)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(shape.vocabulary)


def tokens_and_merges(size: int) -> tuple[list[str], list[tuple[str, str]]]:
    """Byte-level BPE whose merges spell every string of small letters, shortest first."""
    tokens = CONTROL_TOKENS + sorted(ByteLevel.alphabet())
    spellings = (
        "".join(letters)
        for length in itertools.count(2)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    words = list(itertools.islice(spellings, size - len(tokens)))
    return tokens + words, [(word[:-1], word[-1]) for word in words]


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    tokens, merges = tokens_and_merges(size)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in CONTROL_TOKENS else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)


def _tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """Names, dimensions and the block types that llama-quantize would choose."""
    width, q_width, kv_width = shape.width, shape.head * shape.heads, shape.head * shape.kv_heads
    head_norms = {"attn_q_norm": shape.head, "attn_k_norm": shape.head}
    norms = {
        "llama": {},
        "qwen3": head_norms,
        "gemma3": head_norms | {"post_attention_norm": width, "post_ffw_norm": width},
    }[shape.architecture]
    usual = "Q4_K" if shape.quant == "Q4_K_M" else "Q4_0"
    yield "token_embd.weight", (shape.vocabulary, width), "Q8_0" if width % 256 else "Q6_K"
    yield "output_norm.weight", (width,), "F32"
    # Q4_K_M spends more bits on the first and last eighths of the layers, and on every third between.
    middle = range(shape.layers // 8, 7 * shape.layers // 8)
    for layer in range(shape.layers):
        favoured = "Q6_K" if usual == "Q4_K" and (layer not in middle or layer in middle[2::3]) else usual
        for name, dimensions, kind in [
            ("attn_norm", (width,), "F32"),
            ("attn_q", (q_width, width), usual),
            ("attn_k", (kv_width, width), usual),
            ("attn_v", (kv_width, width), favoured),
            ("attn_output", (width, q_width), usual),
            ("ffn_norm", (width,), "F32"),
            ("ffn_gate", (shape.ffn, width), usual),
            ("ffn_up", (shape.ffn, width), usual),
            ("ffn_down", (width, shape.ffn), favoured),
            *((name, (size,), "F32") for name, size in norms.items()),
        ]:
            yield f"blk.{layer}.{name}.weight", dimensions, kind


def random_matrix(random: np.random.Generator, kind: str, rows: int, columns: int) -> NDArray[np.uint8]:
    """Random blocks, scaled so that a product keeps the size of its input."""
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    blocks = random.integers(0, 256, (rows * columns // block_values, block_bytes), np.uint8)
    offset, relative = SCALES[kind]
    scales = blocks[:, offset : offset + 2 * len(relative)].view(np.float16)
    scales[:] = relative
    spread = gguf.dequantize(blocks[:256], gguf.GGMLQuantizationType[kind]).std()
    scales[:] = np.array(relative) / (spread * columns**0.5)
    if kind != "Q4_K":
        scales[::2] *= -1  # signed values have a mean of -0.5, which would otherwise add up along a row
    return blocks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("file", type=Path)
    args = parser.parse_args()
    write(args.file, SHAPES[args.shape])


if __name__ == "__main__":
    main()

"""Tensors and files for the tests, made with the gguf package."""

import json

import gguf
import numpy as np
import safetensors.torch
import tokenizers
import torch

from edge.formats.checkpoint import Tensor
from edge.formats.pack import pack_matrix

Type = gguf.GGMLQuantizationType


def random_tensor(type, rows, columns, seed=0):
    """Random bytes, drawn again wherever they give a value that isn't finite or a scale that Edge refuses."""
    rng = np.random.default_rng(seed)
    width, size = gguf.GGML_QUANT_SIZES[Type[type]]
    blocks = np.empty((rows * columns // width, size), np.uint8)
    bad = np.ones(len(blocks), bool)
    while bad.any():
        blocks[bad] = rng.integers(0, 256, (bad.sum(), size), np.uint8)
        with np.errstate(invalid="ignore", over="ignore"):
            bad = ~np.isfinite(gguf.quants.dequantize(blocks, Type[type])).all(axis=1)
        if type == "MXFP4":
            bad |= abs(blocks[:, 0] - 128.0) > 56
    return Tensor("sample", type, (rows, columns), blocks.ravel())


def tensor_of(values, type="F32", name="sample"):
    data = gguf.quants.quantize(np.float32(values), Type[type])
    return Tensor(name, type, np.shape(values), data.view(np.uint8).ravel())


def values_of(tensor):
    return gguf.quants.dequantize(tensor.data.reshape(*tensor.shape[:-1], -1), Type[tensor.type])


def packed_bytes(tensor, row_order=None, layout=None):
    return np.concatenate(list(pack_matrix(tensor, row_order, layout)))


def write_gguf(path, tensors, add_keys=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    add_keys(writer)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.data.reshape(*tensor.shape[:-1], -1), raw_dtype=Type[tensor.type])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_safetensors(path, tensors):
    dtypes = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
    arrays = {
        name: torch.from_numpy(tensor.data.copy()).view(dtypes[tensor.type]).reshape(tensor.shape)
        for name, tensor in tensors.items()
    }
    safetensors.torch.save_file(arrays, path, {"format": "pt"})


def write_shards(folder, tensors):
    """Two safetensors files and their index."""
    homes = {name: f"model-{i % 2 + 1:05}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for shard in set(homes.values()):
        write_safetensors(folder / shard, {name: tensors[name] for name in tensors if homes[name] == shard})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))


def contents(tensors):
    return {name: (tensor.type, tensor.shape, tensor.data.tobytes()) for name, tensor in tensors.items()}


def tiny_tensors(format, type="BF16", seed=0):
    """A one-layer llama. Its down projection has 40 columns, which are not whole blocks."""
    rng = np.random.default_rng(seed)
    tensors = {}
    for gguf_name, name, shape in (
        ("token_embd", "model.embed_tokens", (258, 64)),
        ("blk.0.attn_norm", "model.layers.0.input_layernorm", (64,)),
        ("blk.0.attn_q", "model.layers.0.self_attn.q_proj", (64, 64)),
        ("blk.0.attn_k", "model.layers.0.self_attn.k_proj", (64, 64)),
        ("blk.0.attn_v", "model.layers.0.self_attn.v_proj", (64, 64)),
        ("blk.0.attn_output", "model.layers.0.self_attn.o_proj", (64, 64)),
        ("blk.0.ffn_norm", "model.layers.0.post_attention_layernorm", (64,)),
        ("blk.0.ffn_gate", "model.layers.0.mlp.gate_proj", (40, 64)),
        ("blk.0.ffn_up", "model.layers.0.mlp.up_proj", (40, 64)),
        ("blk.0.ffn_down", "model.layers.0.mlp.down_proj", (64, 40)),
        ("output_norm", "model.norm", (64,)),
    ):
        key = f"{gguf_name if format == 'gguf' else name}.weight"
        stored = "F32" if len(shape) == 1 else "BF16" if shape[1] % 32 else type
        tensors[key] = tensor_of(rng.normal(size=shape), stored, key)
    return tensors


TINY_TOKENS = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ab", "<|end|>"]


def tiny_folder(folder, seed=0, sharded=False):
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "model_type": "llama",
        "hidden_size": 64,
        "intermediate_size": 40,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "max_position_embeddings": 128,
        "rms_norm_eps": 1e-5,
        "eos_token_id": 257,
    }
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {token: id for id, token in enumerate(TINY_TOKENS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("a", "b")]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    tensors = tiny_tensors("safetensors", seed=seed)
    if sharded:
        write_shards(folder, tensors)
    else:
        write_safetensors(folder / "model.safetensors", tensors)
    return folder


def tiny_gguf(path, type="BF16", file_type=None, **options):
    def add_keys(writer):
        writer.add_embedding_length(64)
        writer.add_feed_forward_length(40)
        writer.add_head_count(2)
        writer.add_block_count(1)
        writer.add_context_length(128)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(TINY_TOKENS)
        writer.add_token_types([1] * 257 + [3])
        writer.add_token_merges(["a b"])
        writer.add_eos_token_id(257)
        if file_type is not None:
            writer.add_file_type(file_type)

    return write_gguf(path, tiny_tensors("gguf", type), add_keys, **options)

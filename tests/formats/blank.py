"""GGUF files of any size whose weights are all zero, for tests in which only the sizes matter."""

import gguf
import numpy as np

from tests.formats.samples import TINY_TOKENS


def blank_gguf(
    path, type="F16", width=64, layers=2, context=4096, architecture="llama", tied=True, **options
):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(width // 32)
    writer.add_block_count(layers)
    writer.add_context_length(context)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(TINY_TOKENS)
    writer.add_token_types([1] * 257 + [3])
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(257)

    rows = dict.fromkeys(["token_embd"] if tied else ["token_embd", "output"], len(TINY_TOKENS))
    norms = ["output_norm"]
    for layer in range(layers):
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            rows[f"blk.{layer}.{name}"] = width
    kind = gguf.GGMLQuantizationType[type]
    for name, count in rows.items():
        data = np.zeros(gguf.quant_shape_to_byte_shape((count, width), kind), np.uint8)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=kind)
    for name in norms:
        writer.add_tensor(f"{name}.weight", np.zeros(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

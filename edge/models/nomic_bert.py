"""nomic-bert: BERT with a rope in place of learnt positions, a gated MLP, and no biases in its matrices."""

from dataclasses import replace

from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models import bert, encoder, rope
from edge.models.source import Source
from edge.models.tensors import split

# With these values, the model's own code computes what transformers and llama.cpp do.
_USUAL = {
    "activation_function": "swiglu",
    "causal": False,
    "hidden_act": "silu",
    "prenorm": False,
    "parallel_block": False,
    "rotary_emb_fraction": 1,
    "rotary_emb_interleaved": False,
    "rotary_emb_scale_base": 0,
    "use_rms_norm": False,
}
_TRAINED = 2048  # tokens. Some configs offer more, by a rope that changes with each text's length


def describe(checkpoint: Checkpoint) -> Description:
    tensors = {name.removeprefix("nomic_bert."): each for name, each in checkpoint.tensors.items()}
    base = checkpoint.metadata.get("rotary_emb_base", 1000)
    source = Source(replace(checkpoint, tensors=tensors), {"rope_theta": base})
    bert.require(source, _USUAL)

    def count(gguf: str, *keys: str) -> int:
        return source.count(gguf, source.first(*keys))

    width = count("embedding_length", "n_embd", "hidden_size")
    hidden = count("feed_forward_length", "n_inner", "intermediate_size")
    layers = count("block_count", "n_layer", "num_hidden_layers")
    heads = count("attention.head_count", "n_head", "num_attention_heads")
    if width % heads:
        raise source.error(f"{heads} heads don't divide a width of {width}")
    weights = bert.embeddings(source, width, "emb_ln")
    matrices = {
        "o": ("attn_output", "attn.out_proj", width, width),
        "gate": ("ffn_gate", "mlp.fc12", hidden, width),
        "up": ("ffn_up", "mlp.fc11", hidden, width),
        "down": ("ffn_down", "mlp.fc2", width, hidden),
    }
    norms = {"attention_norm": ("attn_output_norm", "norm1"), "mlp_norm": ("layer_output_norm", "norm2")}
    for layer in range(layers):
        block, module = f"blk.{layer}", f"encoder.layers.{layer}"
        qkv = source.tensor(f"{block}.attn_qkv.weight", f"{module}.attn.Wqkv.weight", 3 * width, width)
        for part, tensor in zip("qkv", split(qkv, width, width, width), strict=True):
            weights[f"{layer}.{part}.weight"] = Weight(tensor)
        for part, (gguf, own, *shape) in matrices.items():
            names = f"{block}.{gguf}.weight", f"{module}.{own}.weight"
            weights[f"{layer}.{part}.weight"] = Weight(source.tensor(*names, *shape))
        for part, (gguf, own) in norms.items():
            weights |= bert.with_bias(source, f"{layer}.{part}", f"{block}.{gguf}", f"{module}.{own}", width)
    source.skip(*bert.UNUSED)
    source.finish("rotary_emb.inv_freq")

    context = count("context_length", "max_position_embeddings", "n_positions")
    if source.setting("", "n_positions"):
        context = min(context, source.count("", "max_trained_positions", _TRAINED))
    epsilon = source.first("layer_norm_epsilon", "layer_norm_eps")
    config = {
        "context": context,
        "vocabulary": weights["embedding"].shape[0],
        "width": width,
        "layers": layers,
        "heads": heads,
        "epsilon": source.number("attention.layer_norm_epsilon", epsilon, 1e-12),
        "rope": rope.describe(source, width // heads),
    }
    return encoder.describe(source, Description("bert", config, weights), width)

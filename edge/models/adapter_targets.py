"""Which of a packed model's matrices an adapter's tensor belongs to, and in which order its rows go.

It works from the packed model alone, so an adapter in either format fits a base that came in either.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.formats.packed import Packed
from edge.models.graph import LinearHeads

Indices = NDArray[np.int64]

# A layer's matrices: the parts that lie one after another in each, and its names in GGUF and transformers.
# Families use some names for different things. The first row whose parts and size fit the layer is taken.
_LAYER = (
    ("q", "attn_q self_attn.q_proj"),
    ("k", "attn_k self_attn.k_proj"),
    ("v", "attn_v self_attn.v_proj"),
    ("q k v", "attn_qkv self_attn.qkv_proj linear_attn.in_proj_qkv"),
    ("o", "attn_output self_attn.o_proj self_attn.out_proj"),
    ("attention_gate", "attn_gate self_attn.gate_proj self_attn.g_proj"),
    ("gate", "ffn_gate mlp.gate_proj feed_forward.w1"),
    ("up", "ffn_up mlp.up_proj feed_forward.w3"),
    ("gate up", "ffn_up mlp.gate_up_proj shared_mlp.input_linear"),
    ("down", "ffn_down mlp.down_proj feed_forward.w2 shared_mlp.output_linear"),
    ("router", "ffn_gate_inp mlp.gate feed_forward.gate block_sparse_moe.router.layer router.proj"),
    ("shared_gate", "ffn_gate_shexp mlp.shared_expert.gate_proj"),
    ("shared_up", "ffn_up_shexp mlp.shared_expert.up_proj"),
    ("shared_gate shared_up", "shared_mlp.input_linear"),
    ("shared_down", "ffn_down_shexp mlp.shared_expert.down_proj shared_mlp.output_linear"),
    ("shared_weight", "ffn_gate_inp_shexp mlp.shared_expert_gate"),
    ("z", "attn_gate linear_attn.in_proj_z"),
    ("beta", "ssm_beta linear_attn.in_proj_b"),
    ("dt", "ssm_alpha linear_attn.in_proj_a"),
    ("z v k q dt", "ssm_in mamba.in_proj"),
    ("state_out", "ssm_out linear_attn.out_proj mamba.out_proj"),
    ("b c u", "shortconv.in_proj conv.in_proj"),
    ("conv_out", "shortconv.out_proj conv.out_proj"),
    ("input_gate", "inp_gate per_layer_input_gate"),
    ("input_out", "proj per_layer_projection"),
)
_IN_LAYER = re.compile(r"(?:blk|model\.layers)\.(\d{1,9})\.(.+)")
_INTERLEAVED = ("llama", "mistral", "granite", "smollm3")  # in GGUF, a rotated pair is in adjacent rows
# A multimodal model's other modules. An adapter often covers them too, but text never passes through them.
_TOWERS = re.compile(
    r"(model\.)?(visual|vision_tower|audio_tower|embed_vision|embed_audio|multi_modal_projector)\."
)


class Target(NamedTuple):
    weight: str  # the packed weight's name. "head" is the output matrix, even where that is the embedding
    rows: Indices  # the rows of B that are this weight's, in its order
    columns: Indices  # the columns of A, in this weight's order


class Targets:
    """For an adapter that `is_gguf`, or else is PEFT's."""

    def __init__(self, packed: Packed, is_gguf: bool) -> None:
        self._packed, self._config, self._is_gguf = packed, packed.config, is_gguf

    def candidates(self, module: str) -> Iterator[list[Target]]:
        """The ways in which this model could hold the adapter's `module`. Usually there is one, or none."""
        module, weights = module.replace("language_model.", ""), self._packed.weights
        tokens, width = np.arange(weights["embedding"].rows), np.arange(weights["embedding"].columns)
        if module in ("token_embd", "model.embed_tokens"):
            yield [Target("embedding", width, tokens)]
        elif module in ("output", "lm_head"):
            yield [Target("head", tokens, width)]
        elif module in ("per_layer_model_proj", "model.per_layer_model_projection"):
            if "0.input_projection" in weights:
                yield self._stacked([(layer, "input_projection") for layer in range(self._config["layers"])])
        elif match := _IN_LAYER.fullmatch(module):
            layer = int(match[1])
            for parts, names in _LAYER:
                if match[2] in names.split() and self._has(layer, match[2], parts.split()):
                    yield self._stacked([(layer, part) for part in parts.split()])

    def is_unused(self, module: str) -> bool:
        """Whether the model's files hold this matrix, but its forward pass never reads it."""
        if match := _IN_LAYER.fullmatch(module.replace("language_model.", "")):
            borrows = self._config.get("caching_layers", 2**31) <= int(match[1]) < self._config["layers"]
            return borrows and match[2] in ("attn_k", "attn_v", "self_attn.k_proj", "self_attn.v_proj")
        return bool(_TOWERS.match(module))

    def in_every_layer(self, module: str) -> list[str]:
        """The names of `module`'s like in all the layers that have one."""
        names = (re.sub(r"\.\d+\.", f".{layer}.", module, count=1) for layer in range(self._config["layers"]))
        return [name for name in names if any(self.candidates(name))]

    def _has(self, layer: int, name: str, parts: list[str]) -> bool:
        if name.startswith(("self_attn.", "linear_attn.")) and name.startswith("self") == self._is_linear(
            layer
        ):
            return False  # both kinds of layer have parts that are called q, k and v
        return all(f"{layer}.{part}" in self._packed.weights for part in parts)

    def _is_linear(self, layer: int) -> bool:
        return f"{layer}.state_out" in self._packed.weights

    def _stacked(self, parts: list[tuple[int, str]]) -> list[Target]:
        targets, start = [], 0
        for layer, part in parts:
            columns = np.arange(self._packed.weights[f"{layer}.{part}"].columns)
            if part == "state_out":
                columns = self._value_heads_in_order(columns)
            own = self._rows(layer, part)
            targets += [Target(f"{layer}.{name}", start + rows, columns) for name, rows in own.items()]
            start += sum(map(len, own.values()))
        return targets

    def _rows(self, layer: int, part: str) -> dict[str, Indices]:
        """For each weight that the part is packed as, its rows among the part's."""
        config, architecture = self._config, self._packed.architecture
        rows = np.arange(self._row_count(layer, part))
        if self._is_linear(layer):
            return {part: self._value_heads_in_order(rows) if part in ("v", "z", "beta", "dt") else rows}
        if part == "q" and architecture == "qwen35":  # each head of the queries is followed by its gate
            both = np.arange(2 * len(rows)).reshape(config["heads"], 2, -1)
            return {"q": both[:, 0].ravel(), "attention_gate": both[:, 1].ravel()}
        if part in ("q", "k") and self._is_gguf and architecture in _INTERLEAVED:
            return {part: rows.reshape(-1, config["head_size"] // 2, 2).swapaxes(1, 2).ravel()}
        return {part: rows}

    def _row_count(self, layer: int, part: str) -> int:
        """Before packing, which fills up the tile of a matrix that has only a few rows."""
        config = self._config
        if part in ("beta", "dt"):
            return LinearHeads(*config["linear_heads"]).value_heads
        if part == "router":
            return int(config["experts"]["experts"])
        if part == "attention_gate" and self._packed.architecture == "lfm2":
            return int(config["heads"])
        return 1 if part == "shared_weight" else self._packed.weights[f"{layer}.{part}"].rows

    def _value_heads_in_order(self, indices: Indices) -> Indices:
        """Qwen3.5's value heads take the key heads in turn in GGUF, and are grouped by them in transformers.

        A packed model keeps the order that its source had.
        """
        heads = LinearHeads(*self._config["linear_heads"])
        if self._packed.architecture != "qwen35" or self._is_gguf == (heads.sharing == 1):
            return indices
        shape = (heads.key_heads, heads.value_heads // heads.key_heads)
        return indices.reshape(*(shape[::-1] if self._is_gguf else shape), -1).swapaxes(0, 1).ravel()

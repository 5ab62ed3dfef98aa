"""Collects a transformer's weights and config from either format, for a `Decoder` to run."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.formats.checkpoint import Description, Tensor, Weight
from edge.models import rope
from edge.models.key_outliers import balance_head_norms
from edge.models.source import Source
from edge.models.tensors import split, values, vector

# A layer's parts, with their names in GGUF and in transformers. A family may change or add to them.
# ".weight" or ".bias" follows a name, unless it ends in "$".
NAMES = {
    "attention_norm": ("attn_norm", "input_layernorm"),
    "qkv": ("attn_qkv", "self_attn.qkv_proj"),
    "q": ("attn_q", "self_attn.q_proj"),
    "k": ("attn_k", "self_attn.k_proj"),
    "v": ("attn_v", "self_attn.v_proj"),
    "q_norm": ("attn_q_norm", "self_attn.q_norm"),
    "k_norm": ("attn_k_norm", "self_attn.k_norm"),
    "o": ("attn_output", "self_attn.o_proj"),
    "mlp_norm": ("ffn_norm", "post_attention_layernorm"),
    "gate": ("ffn_gate", "mlp.gate_proj"),
    "up": ("ffn_up", "mlp.up_proj"),
    "down": ("ffn_down", "mlp.down_proj"),
    "router": ("ffn_gate_inp", "mlp.gate"),
    "experts": ("", "mlp.experts"),
}

# Settings that change the arithmetic, and so are refused unless the family says that it has that feature:
# their names, the feature, and their harmless values.
EXPERTS, SOFTCAPPING, MULTI_AXIS_ROPE = "a mixture of experts", "softcapping", "a rope of several axes"
_REFUSED = (
    ("expert_count", "num_local_experts", EXPERTS, [0]),
    ("attn_logit_softcapping", "attn_logit_softcapping", SOFTCAPPING, [0]),
    ("final_logit_softcapping", "final_logit_softcapping", SOFTCAPPING, [0]),
    ("attention.causal", "is_causal", "attention to later tokens", [True]),
    ("", "use_bidirectional_attention", "attention to later tokens", [False, "vision"]),
    ("rope.dimension_sections", "rope_scaling.mrope_section", MULTI_AXIS_ROPE, [None]),
    ("", "rope_parameters.mrope_section", MULTI_AXIS_ROPE, [None]),
)
_ROTATED = "prism.hadamard.version"  # this GGUF key is the only sign: the tensors' names and shapes are usual
_ATTENDING = ("full_attention", "sliding_attention", "attention")  # as layer_types calls them


class Reader:
    """Call its methods in the order in which a step reads the weights."""

    def __init__(
        self,
        source: Source,
        names: Mapping[str, tuple[str, str]] = NAMES,
        *,
        interleaved: bool = False,  # the family's GGUF files put each rotated pair in adjacent rows
        head_norms: bool = False,  # each head of the queries and keys is normalised
        partial_rope: bool = False,  # the rope may cover only the start of a head
        activation: tuple[str, ...] = ("silu", "swish"),
        features: Collection[str] = (),  # those of `_REFUSED` that the family has
    ) -> None:
        for gguf, config, what, harmless in _REFUSED:
            if what not in features and source.setting(gguf, config, harmless[0]) not in harmless:
                raise source.unsupported(f"{what} ({source.key(gguf, config)})")
        if _ROTATED in source.checkpoint.metadata:
            raise source.unsupported(f"matrices whose inputs need a Hadamard transform ({_ROTATED})")
        key = source.first("hidden_activation", "hidden_act")
        if (found := source.setting("hidden_activation", key, activation[0])) not in activation:
            raise source.unsupported(f"the activation {found!r} in this architecture")

        self.source, self.names = source, names
        self._interleaved, self._head_norms = interleaved and source.is_gguf, head_norms
        self.layers = source.count("block_count", "num_hidden_layers")
        if source.setting("nextn_predict_layers", ""):  # draft heads, which follow the model's own layers
            total, self.layers = self.layers, max(1, self.layers - source.count("nextn_predict_layers", ""))
            source.skip(*(f"blk.{layer}." for layer in range(self.layers, min(total, self.layers + 16))))
        if self.layers > len(source.checkpoint.tensors):
            raise source.error(f"it claims {self.layers:,} layers, but has fewer tensors than that")
        self.width = source.count("embedding_length", "hidden_size")
        self.heads = source.uniform("attention.head_count", "num_attention_heads")
        self.head_size = source.count("attention.key_length", "head_dim", self.width // self.heads)
        if source.count("attention.value_length", "", self.head_size) != self.head_size:
            raise source.unsupported("keys and values of different sizes")
        if rope.rotated(source, self.head_size) != self.head_size and not partial_rope:
            raise source.unsupported("a rope that covers part of a head in this architecture")

        self._embedding = source.tensor("token_embd.weight", "model.embed_tokens.weight", None, self.width)
        self._head = self._own_head()
        self.weights = {"embedding": Weight(self._embedding, sensitive=self._head is None)}
        self._biased: list[str] = []

    @cached_property
    def kv_heads(self) -> int:
        """A family whose layers differ sets this, and `head_size`, before it reads each layer."""
        return self.source.uniform("attention.head_count_kv", "num_key_value_heads", self.heads)

    def blocks(self, qkv_bias: bool = False) -> None:
        """Every layer, where each is attention and an MLP."""
        for layer in range(self.layers):
            self.attention(layer, qkv_bias)
            self.mlp(layer)

    def attention(self, layer: int, qkv_bias: bool = False, parts: str = "qkv", gated: bool = False) -> None:
        """If `gated`, each head of the queries is followed by a gate for that head's output."""
        bias = self.source.flag("", "attention_bias", False)
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        rows = {part: queries * (1 + gated) if part == "q" else keys for part in parts}
        self.norm(layer, "attention_norm")
        if self.has(layer, "qkv"):
            self.matrices(layer, "qkv", rows, self.width, bias or qkv_bias)
        else:
            for part, count in rows.items():
                self.matrix(layer, part, count, self.width, bias or qkv_bias)
        if gated:
            both = self.weights[f"{layer}.q"].tensor
            order = np.arange(2 * queries, dtype=np.int64).reshape(self.heads, 2, -1)
            for index, part in enumerate(("q", "attention_gate")):
                self.weights[f"{layer}.{part}"] = Weight(both, order[:, index].ravel())
        for part in parts[:2] if self._head_norms else ():
            self.norm(layer, f"{part}_norm", self.head_size)
        self.matrix(layer, "o", self.width, queries, bias)

    def mlp(self, layer: int, hidden: int | None = None) -> None:
        hidden = hidden or self.source.uniform("feed_forward_length", "intermediate_size")
        self.norm(layer, "mlp_norm")
        self.mlp_matrices(layer, hidden)

    def mlp_matrices(self, layer: int, hidden: int, prefix: str = "") -> None:
        """`prefix` starts the parts' names, as "shared_" does for a shared expert."""
        bias = self.source.flag("", "mlp_bias", False)
        gate, up, down, both = (prefix + part for part in ("gate", "up", "down", "gate_up"))
        if both in self.names and not self.has(layer, gate):
            self.matrices(layer, both, {gate: hidden, up: hidden}, self.width, bias)
        else:
            self.matrix(layer, gate, hidden, self.width, bias)
            self.matrix(layer, up, hidden, self.width, bias)
        self.matrix(layer, down, self.width, hidden, bias)

    def convolution(self, layer: int, stored: str, channels: Mapping[str, int], taps: int) -> None:
        """Taps for `Graph.convolve`, of parts whose channels lie one after another in a tensor."""
        counts = list(channels.values())
        kernel = self.tensor(layer, stored, sum(counts), *(() if self.source.is_gguf else (1,)), taps)
        pieces = np.split(values(kernel).reshape(-1, taps), np.cumsum(counts)[:-1])
        for part, piece in zip(channels, pieces, strict=True):
            self.weights[f"{layer}.{part}"] = Weight(vector(kernel.name, piece.T[::-1]))

    def norm(self, layer: int, part: str, size: int | None = None) -> None:
        self.weights[f"{layer}.{part}"] = Weight(self.tensor(layer, part, size or self.width))

    def matrix(self, layer: int, part: str, rows: int, columns: int, bias: bool) -> None:
        self.matrices(layer, part, {part: rows}, columns, bias)

    def matrices(self, layer: int, stored: str, rows: Mapping[str, int], columns: int, bias: bool) -> None:
        """Parts that lie one after another in a tensor."""
        counts = list(rows.values())
        whole = self.tensor(layer, stored, sum(counts), columns)
        rotated = stored in ("q", "k", "qkv")
        orders = [self._row_order(part, count) if rotated else None for part, count in rows.items()]
        for part, order, tensor in zip(rows, orders, split(whole, *counts), strict=True):
            self.weights[f"{layer}.{part}"] = Weight(tensor, order)
        if self.source.is_gguf:  # no setting tells of biases, but the layers are alike
            bias = self.has(layer, stored, "bias") or self.has(0, stored, "bias")
        if bias:
            whole = self.tensor(layer, stored, sum(counts), kind="bias")
            pieces = np.split(values(whole), np.cumsum(counts)[:-1])
            for part, order, piece in zip(rows, orders, pieces, strict=True):
                self.weights[f"{layer}.{part}_bias"] = Weight(vector(whole.name, piece), order)
                self._biased.append(f"{layer}.{part}")

    def has(self, layer: int, part: str, kind: str = "weight") -> bool:
        return part in self.names and self.source.has(*self.full_names(layer, part, kind))

    def tensor(self, layer: int, part: str, *shape: int | None, kind: str = "weight") -> Tensor:
        return self.source.tensor(*self.full_names(layer, part, kind), *shape)

    def layer_types(self, *others: str) -> list[str] | None:
        """config.json's, if it has them. `others` are those that the family runs besides attention."""
        kinds = self.source.each("", "layer_types", self.layers, str)
        for kind in kinds or ():
            if kind not in (*_ATTENDING, *others):
                raise self.source.unsupported(f"layers of type {kind!r}")
        return kinds

    def windows(self, usual: Sequence[bool] | None = None, others: Sequence[str] = ()) -> list[int]:
        """Each layer's window, or 0. `usual` says which layers slide if the file doesn't; None is all."""
        keys = ("attention.sliding_window", "sliding_window")
        window = self.source.count(*keys) if self.source.setting(*keys) else 0
        if kinds := self.layer_types(*others):
            usual = [kind == "sliding_attention" for kind in kinds]
        return [window if usual is None or usual[layer] else 0 for layer in range(self.layers)]

    def sliding_pattern(self, period: int) -> list[bool]:
        """Which layers slide. If the file doesn't list them, all do but the last of each period."""
        keys = ("attention.sliding_window_pattern", "sliding_window_pattern")
        if isinstance(self.source.setting(*keys), list):
            return [bool(each) for each in self.source.each(*keys, self.layers, int) or ()]
        period = self.source.count(*keys, period)
        return [(layer + 1) % period != 0 for layer in range(self.layers)]

    def add_one_to_norms(self, *but: str) -> None:
        """For families whose norms multiply by 1 + w. GGUF's converter has added the 1 already."""
        for name, weight in self.weights.items():
            if name.endswith("norm") and not name.endswith(but) and not self.source.is_gguf:
                self.weights[name] = Weight(vector(weight.tensor.name, 1 + values(weight.tensor)))

    def balance_head_norms(self) -> None:
        """For layers that each have keys of their own. Call it after any other change to the norms."""
        rotated = rope.rotated(self.source, self.head_size)
        for layer in range(self.layers + 1):  # with any draft layer
            if (key := f"{layer}.k_norm") in self.weights:
                balance_head_norms(self.weights, key, [f"{layer}.q_norm"], rotated)

    def finish(
        self, architecture: str, norm: tuple[str, str] = ("output_norm", "model.norm"), **own: Any
    ) -> Description:
        """`own` adds to the config, or replaces its entries."""
        source = self.source
        self.weights["norm"] = Weight(source.tensor(f"{norm[0]}.weight", f"{norm[1]}.weight", self.width))
        if self._head is not None:
            self.weights["head"] = Weight(self._head, sensitive=True)
        config = {
            "context": source.count("context_length", "max_position_embeddings"),
            "vocabulary": self._embedding.shape[0],
            "layers": self.layers,
            "heads": self.heads,
            "kv_heads": self.kv_heads,
            "head_size": self.head_size,
            "epsilon": source.number(
                "attention.layer_norm_rms_epsilon", source.first("rms_norm_eps", "norm_eps")
            ),
            "rope": rope.describe(source, rope.rotated(source, self.head_size)),
            "windows": [0] * self.layers,
            "attention_scale": source.optional("attention.scale", ""),
            "head_norms": self._head_norms,
            "biased": self._biased,
            "tied": self._head is None,
        }
        if source.setting("vision.block_count", "vision_config"):
            config["has_tower"] = True
        source.finish("rotary_emb.inv_freq")
        return Description(architecture, config | own, self.weights)

    def full_names(self, layer: int, part: str, kind: str = "weight") -> tuple[str, str]:
        gguf, module = self.names[part]
        names = f"blk.{layer}.{gguf}.{kind}", f"model.layers.{layer}.{module}.{kind}"
        return names[0].partition("$")[0], names[1].partition("$")[0]

    def _row_order(self, part: str, rows: int) -> NDArray[np.int64] | None:
        """The core wants the two of a rotated pair half a head apart."""
        if not self._interleaved or part not in ("q", "k"):
            return None
        return np.arange(rows, dtype=np.int64).reshape(-1, self.head_size // 2, 2).swapaxes(1, 2).ravel()

    def _own_head(self) -> Tensor | None:
        """None if the embedding serves as the head."""
        source, names = self.source, ("output.weight", "lm_head.weight")
        key = source.first("tie_embedding", "tie_word_embeddings")
        if not source.has(*names) and source.flag("", key, True):
            return None
        head = source.tensor(*names, *self._embedding.shape)
        # Some tied models store the matrix twice. A sample tells those from a head that was trained apart.
        if source.flag("", key, False) and np.array_equal(_sample(head), _sample(self._embedding)):
            return None
        return head


def _sample(tensor: Tensor) -> NDArray[np.uint8]:
    rows = tensor.data.reshape(tensor.shape[0], -1)
    return rows[:: -max(1, len(rows) // 64)]

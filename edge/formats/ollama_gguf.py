"""Reads the GGUF files of Ollama's own converter as if llama.cpp's had made them.

They spell some keys and tensors differently, leave out settings that Ollama has built in, and hold the vision
tower beside the language model.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from edge.errors import UnsupportedError
from edge.formats.checkpoint import Checkpoint, Tensor

# Only Ollama's converter writes these. The second are the architecture's own keys.
_MARKS = ("general.parameter_count", "tokenizer.ggml.eos_token_ids", "tokenizer.ggml.add_padding_token")
_OWN_MARKS = ("vision.block_count", "rope.local.freq_base", "mrope_sections", "norm_top_k_prob")
TOWER_PREFIXES = ("v.", "mm.", "a.", "model.vision_tower.")

_KEYS = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.mrope_section": "rope.dimension_sections",
    "mrope_sections": "rope.dimension_sections",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.extrapolation_factor": "rope.scaling.yarn_ext_factor",
    "norm_top_k_prob": "expert_weights_norm",
}
# A rope with any other setting would run, and answer wrongly.
_ROPE_KEYS = re.compile(
    r"rope\.((freq_base|dimension_count)(_swa)?|dimension_sections|scale_linear"
    r"|scaling\.(type|factor|original_context_length|attn_factor|finetuned|yarn_\w+))"
)
_GEMMA4_PARTS = {
    "attn_post_norm.weight": "post_attention_norm.weight",
    "ffn_pre_norm.weight": "ffn_norm.weight",
    "ffn_pre_norm_2.weight": "pre_ffw_norm_2.weight",
    "ffn_post_norm.weight": "post_ffw_norm.weight",
    "ffn_post_norm_1.weight": "post_ffw_norm_1.weight",
    "ffn_post_norm_2.weight": "post_ffw_norm_2.weight",
    "ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale",
    "layer_scalar": "layer_output_scale.weight",
}
_EMBEDDING_TENSORS = {
    "dense.0.weight": "dense_2.weight",
    "dense.1.weight": "dense_3.weight",
    "norm.weight": "output_norm.weight",
}
_NORMAL, _CONTROL, _USER_DEFINED = 1, 3, 4  # values of tokenizer.ggml.token_type
_GEMMA_CONTROL = re.compile(r"<(start|end)_of_(turn|image)>")
_GEMMA_WHOLE = re.compile(r"\n+|\t+|▁▁+|</?\w+>")


@dataclass
class _Model:
    """A checkpoint's parts, which a family's function changes in place."""

    original: Checkpoint
    architecture: str
    settings: dict[str, Any]  # the architecture's keys, without its name
    tokenizer: dict[str, Any]  # likewise, without "tokenizer.ggml."
    tensors: dict[str, Tensor]

    def rename_parts(self, parts: dict[str, str]) -> None:
        """Of each layer."""
        for name in list(self.tensors):
            if (match := re.fullmatch(r"(blk\.\d+\.)(.+)", name)) and match[2] in parts:
                self.tensors[match[1] + parts[match[2]]] = self.tensors.pop(name)

    def unsupported(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.original.path}: Edge can't run Ollama's {self.architecture} with {what}"
        )


def is_ollamas(checkpoint: Checkpoint) -> bool:
    keys, own = checkpoint.metadata, f"{checkpoint.architecture}."
    if checkpoint.format != "gguf":
        return False
    if any(key in keys for key in (*_MARKS, *(own + key for key in _OWN_MARKS))):
        return True
    # It gives a model no name, and gives scores even to tokens that have merges.
    return "general.name" not in keys and {"tokenizer.ggml.scores", "tokenizer.ggml.merges"} <= keys.keys()


def language_model(checkpoint: Checkpoint) -> Checkpoint:
    """The same object if llama.cpp would read the file rightly as it is."""
    if not is_ollamas(checkpoint):
        return checkpoint
    rest = dict(checkpoint.metadata)
    settings, tokenizer = (_taken(rest, each) for each in (f"{checkpoint.architecture}.", "tokenizer.ggml."))
    tensors = {name: each for name, each in checkpoint.tensors.items() if not name.startswith(TOWER_PREFIXES)}
    model = _Model(checkpoint, checkpoint.architecture, settings, tokenizer, tensors)
    if family := _FAMILIES.get(model.architecture):
        _common(model)
        family(model)
        _check_rope(model)
    rest |= {f"{model.architecture}.{key}": value for key, value in settings.items()}
    rest |= {f"tokenizer.ggml.{key}": value for key, value in tokenizer.items()}
    if rest == checkpoint.metadata and model.tensors.keys() == checkpoint.tensors.keys():
        return checkpoint
    return replace(checkpoint, architecture=model.architecture, metadata=rest, tensors=model.tensors)


def _taken(keys: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): keys.pop(key) for key in list(keys) if key.startswith(prefix)}


def _common(model: _Model) -> None:
    settings = model.settings
    for theirs, ours in _KEYS.items():
        if theirs in settings and (value := settings.pop(theirs)) != []:
            settings.setdefault(ours, value)
    down = next((each for name, each in model.tensors.items() if name.endswith("down_exps.weight")), None)
    if down:
        settings.setdefault("expert_feed_forward_length", down.shape[-1])


def _check_rope(model: _Model) -> None:
    settings = model.settings
    for key in settings:
        if key.startswith("rope.") and not _ROPE_KEYS.fullmatch(key):
            raise model.unsupported(f"the setting {key}")
    if settings.get("rope.scaling.type") == "yarn" and not settings.get(
        "rope.scaling.original_context_length"
    ):
        raise model.unsupported("YaRN but no rope.scaling.original_context_length")


def _gemma(model: _Model) -> None:
    """Gemma 2 and 3. The converter loses which of SentencePiece's tokens are never merged or split."""
    keys = model.tokenizer
    keys.setdefault("add_space_prefix", False)
    lists = [keys.get(name) for name in ("tokens", "scores", "token_type")]
    embedding = model.tensors.get("token_embd.weight")
    if keys.get("model") != "llama" or not embedding or not all(isinstance(each, list) for each in lists):
        return
    # Early files list one token more than the embedding has rows for.
    tokens, scores, types = (keys[name][: embedding.shape[0]] for name in ("tokens", "scores", "token_type"))
    for token, (spelling, score, kind) in enumerate(zip(map(str, tokens), scores, types, strict=False)):
        if kind == _NORMAL and score == 0:
            if _GEMMA_CONTROL.fullmatch(spelling):
                types[token] = _CONTROL
            elif _GEMMA_WHOLE.fullmatch(spelling):
                tokens[token], types[token] = spelling.replace("▁", " "), _USER_DEFINED
    keys.update(tokens=tokens, scores=scores, token_type=types)


def _gemma3(model: _Model) -> None:
    _gemma(model)
    settings = model.settings
    settings.setdefault("attention.layer_norm_rms_epsilon", 1e-6)
    settings.setdefault("rope.freq_base", 1e6)
    for key in ("attention.key_length", "attention.value_length"):
        settings.setdefault(key, 256)
    if "dense.0.weight" in model.tensors:
        model.architecture = "gemma-embedding"
        model.tensors = {_EMBEDDING_TENSORS.get(name, name): each for name, each in model.tensors.items()}
        settings.pop("attention.causal", None)
    # Ollama knows Google's sizes by their layers, and tells them from other models by their window.
    elif settings.get("attention.sliding_window") != settings.get("context_length"):
        if settings.get("block_count") == 26:  # the 1B's file has a softcap that the model doesn't
            settings.pop("final_logit_softcapping", None)
        if settings.get("block_count") in (34, 48, 62):
            settings.setdefault("rope.scaling.factor", 8.0)


def _gemma4(model: _Model) -> None:
    model.rename_parts(_GEMMA4_PARTS)
    model.settings.setdefault("rope.freq_base", 1e6)
    if model.tokenizer.get("model") == "llama":  # its scores are only the tokens' ids
        model.tokenizer["model"] = "gemma4"


def _qwen(model: _Model) -> None:
    if model.tokenizer.get("pre") == "default":
        model.tokenizer["pre"] = "qwen2"


def _qwen3_5(model: _Model) -> None:
    model.rename_parts({"ssm_dt": "ssm_dt.bias"})
    # In early files the draft head is only half converted, so it is left out.
    model.tensors = {name: each for name, each in model.tensors.items() if not name.startswith("mtp.")}
    if not model.settings.pop("rope.mrope_interleaved", True):
        raise model.unsupported("a rope whose axes aren't interleaved")
    if model.tokenizer.get("pre") == "default":
        model.tokenizer["pre"] = "qwen35"


def _lfm2(model: _Model) -> None:
    if model.tokenizer.get("pre") == "default":
        model.tokenizer["pre"] = "lfm2"


def _as_it_is(model: _Model) -> None:
    pass


_FAMILIES: dict[str, Callable[[_Model], None]] = {
    "gemma2": _gemma,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "lfm2": _lfm2,
    "lfm2moe": _lfm2,
    "llama": _as_it_is,
    "phi3": _as_it_is,
    "qwen2": _qwen,
    "qwen3": _qwen,
    "qwen3moe": _qwen,
    "qwen35": _qwen3_5,
    "qwen35moe": _qwen3_5,
}

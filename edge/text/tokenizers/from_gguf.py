"""Rebuilds a model's tokenizer from GGUF metadata."""

import re
from typing import Any

import msgspec

from edge.errors import ModelError, UnsupportedError
from edge.formats.text_spec import TextSpec
from edge.text.tokenizers.build_spec import added_token, build_spec
from edge.text.tokenizers.from_rwkv import NEOX_SIZES, trie_spec
from edge.text.tokenizers.pre_tokenizers import Rule, rule_named
from edge.text.tokenizers.rwkv_template import TEMPLATE_NAME, with_turns

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = 1, 2, 3, 4, 5  # values of tokenizer.ggml.token_type


def read(architecture: str, metadata: dict[str, Any]) -> TextSpec:
    prefix = "tokenizer.ggml."
    keys = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    if "model" not in keys or "tokens" not in keys:
        raise ModelError("it has no tokenizer")
    tokens: list[str] = list(keys["tokens"])
    types = [int(kind) for kind in keys.get("token_type", [NORMAL] * len(tokens))]
    template = msgspec.convert(metadata.get("tokenizer.chat_template", ""), str) or None
    end_ids = [keys[key] for key in ("eos_token_id", "eot_token_id", "eom_token_id") if key in keys]
    end_ids += keys.get("eos_token_ids", [])  # Ollama's
    if keys["model"] == "rwkv":
        return with_turns(_trie(tokens, types, end_ids), architecture, template)

    names = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
    named = {
        name: tokens[keys[f"{key}_token_id"]]
        for name, key in names.items()
        if 0 <= keys.get(f"{key}_token_id", -1) < len(tokens)
    }
    tokenizer, add_bos = _bpe(keys, tokens, types)
    # GGUF doesn't record how Phi-3 and Mistral treat white space after a control token, so go by the family.
    if keys["model"] == "llama" and _is_phi3(architecture, metadata):
        for token in tokenizer["added_tokens"]:
            token["rstrip"] = token["content"] not in ("<unk>", "<s>", "<|endoftext|>")
    mistral = "[INST]" in (template or "") or "[INST]" in tokenizer["model"]["vocab"]

    spec = build_spec(tokenizer, template, named, bool(keys.get("add_bos_token", add_bos)), end_ids)
    if architecture in ("rwkv6", "rwkv7") and template in (None, TEMPLATE_NAME):
        return with_turns(spec, architecture, raven=len(tokens) in NEOX_SIZES)
    return msgspec.structs.replace(spec, spaced_controls=mistral and spec.space_prefix)


def _is_phi3(architecture: str, metadata: dict[str, Any]) -> bool:
    """Some Phi-3 files are converted to Llama's architecture, so the name counts too."""
    return architecture == "phi3" or bool(re.search("phi[- ]?3", metadata.get("general.name", ""), re.I))


def _trie(tokens: list[str], types: list[int], end_ids: list[int]) -> TextSpec:
    """RWKV's tokenizer. GGUF writes each of its tokens as the inside of a Python bytes literal."""
    controls = {token: tokens[token] for token, kind in enumerate(types) if kind == CONTROL}
    values = [
        b"" if kind == UNUSED else name.encode().decode("unicode_escape").encode("latin-1")
        for name, kind in zip(tokens, types, strict=True)
    ]
    # The converter declares a blank line to be an end token, which would cut raw text short too.
    ends = [token for token in end_ids if 0 <= token < len(values) and not values[token].isspace()]
    return trie_spec(values, controls, ends)


def _bpe(keys: dict[str, Any], tokens: list[str], types: list[int]) -> tuple[dict[str, Any], bool]:
    """The tokenizer in the form of tokenizer.json, and whether to add a BOS if the file doesn't say."""
    kind = "gemma4" if (keys["model"], keys.get("pre")) == ("gpt2", "gemma4") else keys["model"]
    ids: dict[str, int] = {}
    for token, spelling in enumerate(tokens):
        # The converter may have put real spaces in a token that the merges spell with "▁".
        ids.setdefault(spelling.replace(" ", "▁") if kind == "gemma4" else spelling, token)

    add_bos = True
    if kind == "gpt2":
        name = keys.get("pre")
        if name in (None, "default") and tokens[128_009:128_010] == ["<|eot_id|>"]:
            name = "llama-bpe"  # Llama 3's first files name no rule, and Ollama's library still has them
        rule = rule_named(name)
        tokenizer, add_bos = _byte_level(rule, ids, list(keys["merges"])), rule.add_bos
    elif kind == "llama":
        merges = _merges_by_score(ids, types, [float(score) for score in keys["scores"]])
        tokenizer = _sentencepiece(ids, types, merges, keys.get("add_space_prefix", True))
    elif kind == "gemma4":
        tokenizer = _sentencepiece(ids, types, list(keys["merges"]), keys.get("add_space_prefix", False))
    else:
        raise UnsupportedError(f"unknown tokenizer {kind!r}; Edge reads gemma4, gpt2, llama and rwkv")
    tokenizer["added_tokens"] = [
        added_token(token, spelling, special=types[token] != USER_DEFINED)
        for spelling, token in ids.items()
        if spelling and types[token] in (UNKNOWN, CONTROL, USER_DEFINED, UNUSED)
    ]
    return tokenizer, add_bos


def _byte_level(rule: Rule, ids: dict[str, int], merges: list[str]) -> dict[str, Any]:
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    stages: list[dict[str, Any]] = []
    if rule.lone_digits:
        stages.append({"type": "Digits", "individual_digits": True})
    if rule.pattern:
        pattern = {"Regex": rule.pattern}
        stages.append({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False})
    stages.append(byte_level | {"use_regex": rule.pattern is None})
    return {
        "normalizer": {"type": "NFC"} if rule.nfc else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": stages},
        "model": {"type": "BPE", "ignore_merges": rule.whole_words, "vocab": ids, "merges": merges},
        "decoder": byte_level,
    }


def _merges_by_score(ids: dict[str, int], types: list[int], scores: list[float]) -> list[str]:
    """SentencePiece joins the neighbours whose union scores highest, which is BPE with merges by score."""
    pieces = {spelling for spelling, token in ids.items() if types[token] == NORMAL and " " not in spelling}
    return [
        f"{piece[:cut]} {piece[cut:]}"
        for piece in sorted(pieces, key=lambda piece: (-scores[ids[piece]], ids[piece]))
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in pieces and piece[cut:] in pieces
    ]


def _sentencepiece(ids: dict[str, int], types: list[int], merges: list[str], prefix: bool) -> dict[str, Any]:
    unknown = next((spelling for spelling, token in ids.items() if types[token] == UNKNOWN), None)
    normalizers: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    decoders: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if prefix:
        normalizers.append({"type": "Prepend", "prepend": "▁"})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    options = {"byte_fallback": True, "unk_token": unknown, "fuse_unk": True}
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "model": {"type": "BPE", **options, "vocab": ids, "merges": merges},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }

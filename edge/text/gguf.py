"""Rebuilds a model's tokenizer from GGUF metadata."""

from dataclasses import dataclass
from typing import Any

import msgspec

from edge.errors import ModelError
from edge.text.vocabulary import Vocabulary, added_token

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED = 1, 2, 3, 4, 5  # values of tokenizer.ggml.token_type


@dataclass(frozen=True)
class Rule:
    """How a family cuts text into words before it merges their bytes."""

    pattern: str | None = None  # None is GPT-2's, which the byte-level stage has built in
    lone_digits: bool = False  # digits are cut apart first
    nfc: bool = False
    whole_words: bool = False  # a word that is in the vocabulary skips the merges
    add_bos: bool = False  # where the file doesn't say


def _words(digits: str) -> str:
    return "|".join(
        (
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
            r"[^\r\n\p{L}\p{N}]?\p{L}+",
            digits,
            r" ?[^\s\p{L}\p{N}]+[\r\n]*",
            r"\s*[\r\n]+",
            r"\s+(?!\S)",
            r"\s+",
        )
    )


_LLAMA3 = Rule(_words(r"\p{N}{1,3}"), whole_words=True, add_bos=True)
_QWEN2 = Rule(_words(r"\p{N}"), nfc=True)

# By tokenizer.ggml.pre.
RULES = {
    "deepseek-r1-qwen": _QWEN2,
    "gpt-2": Rule(),
    "llama-bpe": _LLAMA3,
    "llama-v3": _LLAMA3,
    "llama3": _LLAMA3,
    "qwen2": _QWEN2,
    "refact": Rule(lone_digits=True),
    "smollm": Rule(lone_digits=True),
    "starcoder": Rule(lone_digits=True),
}


def read(metadata: dict[str, Any]) -> Vocabulary:
    prefix = "tokenizer.ggml."
    keys = {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}
    if "model" not in keys or "tokens" not in keys:
        raise ModelError("it has no tokenizer")
    tokens: list[str] = list(keys["tokens"])
    types = [int(kind) for kind in keys.get("token_type", [NORMAL] * len(tokens))]
    ids: dict[str, int] = {}
    for token, spelling in enumerate(tokens):
        ids.setdefault(spelling, token)

    names = {"bos_token": "bos", "eos_token": "eos", "unk_token": "unknown", "pad_token": "padding"}
    named = {
        name: tokens[keys[f"{key}_token_id"]]
        for name, key in names.items()
        if 0 <= keys.get(f"{key}_token_id", -1) < len(tokens)
    }
    if keys["model"] == "gpt2":
        rule = _rule(keys.get("pre"))
        tokenizer, add_bos = _byte_level(rule, ids, list(keys["merges"])), rule.add_bos
    elif keys["model"] == "llama":
        scores = [float(score) for score in keys["scores"]]
        tokenizer, add_bos = _sentencepiece(ids, types, scores, keys.get("add_space_prefix", True)), True
    else:
        raise ModelError(f"unknown tokenizer {keys['model']!r}; Edge reads 'gpt2' and 'llama'")

    tokenizer["added_tokens"] = [
        added_token(token, spelling, special=types[token] != USER_DEFINED)
        for spelling, token in ids.items()
        if spelling and types[token] in (UNKNOWN, CONTROL, USER_DEFINED, UNUSED)
    ]
    end_ids = [keys[key] for key in ("eos_token_id", "eot_token_id", "eom_token_id") if key in keys]
    template = msgspec.convert(metadata.get("tokenizer.chat_template", ""), str) or None
    return Vocabulary(tokenizer, template, named, bool(keys.get("add_bos_token", add_bos)), end_ids)


def _rule(name: str | None) -> Rule:
    if name is None:
        raise ModelError("it names no splitting rule (tokenizer.ggml.pre); convert the model again")
    if name not in RULES:
        raise ModelError(f"unknown splitting rule {name!r} (tokenizer.ggml.pre); Edge has {', '.join(RULES)}")
    return RULES[name]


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


def _sentencepiece(
    ids: dict[str, int], types: list[int], scores: list[float], prefix: bool
) -> dict[str, Any]:
    """SentencePiece joins the neighbours whose union scores highest, which is BPE with merges by score."""
    pieces = {spelling for spelling, token in ids.items() if types[token] == NORMAL}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(pieces, key=lambda piece: (-scores[ids[piece]], ids[piece]))
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in pieces and piece[cut:] in pieces
    ]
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

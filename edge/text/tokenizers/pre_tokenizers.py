"""Pre-tokenizers: how each family splits text into words before BPE. A GGUF file only names its rule."""

from dataclasses import dataclass, replace

from edge.errors import ModelError, UnsupportedError


@dataclass(frozen=True)
class Rule:
    pattern: str | None = None  # None is GPT-2's, which the byte-level stage has built in
    lone_digits: bool = False  # digits are cut apart first
    nfc: bool = False
    whole_words: bool = False  # a word that is in the vocabulary skips the merges
    add_bos: bool = False  # where the file doesn't say


_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def _words(digits: str, letters: str = r"\p{L}") -> str:
    return rf"{_CONTRACTION}|{_LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_words(digits: str, ending: str = "") -> str:
    """A capital after a small letter starts a new word."""
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    words = f"{_LEAD}{upper}*{lower}+{ending}|{_LEAD}{upper}+{lower}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_LLAMA3 = Rule(_words(r"\p{N}{1,3}"), whole_words=True, add_bos=True)
_NEOX = Rule(nfc=True)
_QWEN2 = Rule(_words(r"\p{N}"), nfc=True)
_STARCODER = Rule(lone_digits=True)
_TEKKEN = Rule(_cased_words(r"\p{N}"), whole_words=True, add_bos=True)

# By tokenizer.ggml.pre. The converter names a rule after whichever model it knows to tokenize alike.
RULES = {
    "dbrx": Rule(_LLAMA3.pattern),  # Granite 4, Phi-4
    "deepseek-r1-qwen": _QWEN2,
    "gpt-2": Rule(),
    "gpt-4o": Rule(_cased_words(r"\p{N}{1,3}", f"{_CONTRACTION}?")),  # Phi-4-mini
    "lfm2": _LLAMA3,
    "llama-bpe": _LLAMA3,
    "llama-v3": _LLAMA3,
    "llama3": _LLAMA3,
    "mpt": _NEOX,
    "olmo": _NEOX,  # GPT-NeoX
    "phi-2": Rule(),
    "pixtral": _TEKKEN,
    "qwen2": _QWEN2,
    "qwen35": Rule(_words(r"\p{N}", r"\p{L}\p{M}")),  # no NFC, as in llama.cpp's test vectors
    "refact": _STARCODER,  # Granite 3
    "smaug-bpe": replace(_LLAMA3, add_bos=False),  # SmolLM3
    "smollm": _STARCODER,
    "starcoder": _STARCODER,
    "tekken": _TEKKEN,
}


UNNAMED = "it names no splitting rule (tokenizer.ggml.pre); convert the model again"


def rule_named(name: str | None) -> Rule:
    if name is None:  # an UnsupportedError would hand the file to llama.cpp, which would guess a rule
        raise ModelError(UNNAMED)
    if name not in RULES:
        known = ", ".join(RULES)
        raise UnsupportedError(f"unknown splitting rule {name!r} (tokenizer.ggml.pre); Edge has {known}")
    return RULES[name]

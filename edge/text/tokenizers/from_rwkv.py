"""Finds the tokenizer for an rwkv.cpp file, which holds none: by vocabulary size, or as the user says."""

import ast
from collections.abc import Mapping, Sequence
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import msgspec

from edge.errors import ModelError, SettingsError
from edge.formats.text_spec import Control, TextSpec
from edge.text.tokenizers import trie
from edge.text.tokenizers.build_spec import build_spec
from edge.text.tokenizers.rwkv_template import with_turns
from edge.util.download import hub_file

END = "<|endoftext|>"  # token 0
NEOX_REPO = "EleutherAI/pythia-70m"  # Pythia has GPT-NeoX-20B's tokenizer
NEOX_SIZES = range(50277, 50689)  # trainers pad a vocabulary to one round size or another

_USUAL = {"world": range(65530, 65537), "20b": NEOX_SIZES, "bytes": range(256, 257)}
_CHOICES = '"world", "20b", "bytes", or the path of a tokenizer.json or of a World vocabulary (.txt)'


def for_bin(architecture: str, size: int, tokenizer: str | None) -> TextSpec:
    if tokenizer is None:
        tokenizer = next((name for name, sizes in _USUAL.items() if size in sizes), None)
    if tokenizer is None:
        raise SettingsError(f"no usual tokenizer has its {size:,} tokens; set `tokenizer` to {_CHOICES}")
    if tokenizer.lower() == "bytes":
        spec, count = trie_spec([bytes([byte]) for byte in range(256)], {}), 256
    else:
        spec, count = _read(_file(tokenizer))
    if count > size:
        raise SettingsError(f"`tokenizer` {tokenizer} has {count:,} tokens, but the model has only {size:,}")
    return with_turns(spec, architecture, raven=spec.alphabet != "trie" and count in NEOX_SIZES)


def trie_spec(tokens: Sequence[bytes], controls: Mapping[int, str], end_ids: Sequence[int] = ()) -> TextSpec:
    return TextSpec(
        tokenizer=trie.stored(tokens),
        tables=None,
        alphabet="trie",
        space_prefix=False,
        longest_token=max(map(len, tokens)),
        template=None,
        named_tokens=dict.fromkeys(("bos_token", "eos_token"), controls[0]) if 0 in controls else {},
        bos_id=0 if 0 in controls else None,
        eos_id=0,
        add_bos=False,
        end_ids=tuple(sorted({0, *end_ids})),
        controls=tuple(Control(token, spelling) for token, spelling in controls.items()),
    )


def _file(tokenizer: str) -> Path:
    if tokenizer.lower() == "world":
        return Path(str(distribution("rwkv").locate_file("rwkv/rwkv_vocab_v20230424.txt")))
    if tokenizer.lower() != "20b":
        return Path(tokenizer).expanduser()
    try:
        return hub_file(NEOX_REPO, "tokenizer.json")
    except ModelError as error:
        raise ModelError(
            "it needs the 20B tokenizer: set `tokenizer` to the path of rwkv.cpp's 20B_tokenizer.json,"
            f" or of GPT-NeoX-20B's tokenizer.json ({error})"
        ) from error


def _read(path: Path) -> tuple[TextSpec, int]:
    """A tokenizer, and the size of the vocabulary that it needs."""
    if not path.is_file():
        raise SettingsError(f"there is no file {path}; `tokenizer` is {_CHOICES}")
    try:
        text = path.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SettingsError(f"can't read the tokenizer {path} as UTF-8: {error}") from error
    try:
        return _json(text) if text.lstrip().startswith("{") else _world(text)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise SettingsError(f"`tokenizer` is {_CHOICES}, and {path} is neither: {error!r}") from error


def _json(text: str) -> tuple[TextSpec, int]:
    tokenizer: dict[str, Any] = msgspec.json.decode(text)
    added = {token["id"]: token["content"] for token in tokenizer.get("added_tokens", [])}
    named = dict.fromkeys(("bos_token", "eos_token"), added[0]) if 0 in added else {}
    count = max([*tokenizer["model"]["vocab"].values(), *added]) + 1
    return build_spec(tokenizer, None, named, False, [0]), count


def _world(text: str) -> tuple[TextSpec, int]:
    """A line is a token's id, the token as a Python literal, and its length in bytes."""
    tokens = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            token, rest = line.split(maxsplit=1)
            literal, length = rest.rsplit(maxsplit=1)
            value = ast.literal_eval(literal)
            value = tokens[int(token)] = value if isinstance(value, bytes) else value.encode()
            if len(value) != int(length) or int(token) < 0:
                raise ValueError
        except (SyntaxError, TypeError, ValueError, AttributeError):
            raise ValueError(f"line {number} is not an id, a token and its length") from None
    if not tokens or max(tokens) > 2 * len(tokens):
        raise ValueError("most of its tokens are missing")
    controls = {} if 0 in tokens else {0: END}
    values = [tokens.get(token, END.encode() if token == 0 else b"") for token in range(max(tokens) + 1)]
    return trie_spec(values, controls), len(values)

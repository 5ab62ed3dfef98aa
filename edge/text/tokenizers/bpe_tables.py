"""Moves the bulk of a BPE tokenizer, its merges and its tokens' text, from tokenizer.json into flat arrays.

The `tokenizers` package would keep them in hash maps, which take over 100 MiB for Gemma's vocabulary.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from edge.errors import UnsupportedError
from edge.formats.text_spec import BpeTables
from edge.text.tokenizers.merge_table import WORD_END, merged

# Byte-level vocabularies write a visible Latin-1 byte as itself, and the others as U+0100 onwards.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN1 = {0x100 + index: byte for index, byte in enumerate(_INVISIBLE)}


def extract_tables(tokenizer: dict[str, Any], byte_level: bool) -> BpeTables:
    """Leaves `tokenizer` with no merges, and with only the symbols: the tokens that merging starts from."""
    model = tokenizer["model"]
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise UnsupportedError("its tokenizer marks the parts of a word with a prefix or suffix")
    ids: dict[str, int] = model["vocab"]
    added = {token["content"]: ids.get(token["content"], token["id"]) for token in tokenizer["added_tokens"]}
    size = max(chain(ids.values(), added.values())) + 1

    texts = [b""] * size
    for name, token in (ids | added).items():
        texts[token] = name.encode() if byte_level and name in added else _text(name, byte_level)
    tables = BpeTables(b"", *_merge_arrays(model["merges"], ids, size), *text_arrays(texts))

    # With `ignore_merges` a word that is in the vocabulary is one token, even if no merges lead to it.
    whole = _never_merged(tables, ids) if model.get("ignore_merges") else set()
    whole |= {*added, model.get("unk_token"), *(f"<0x{byte:02X}>" for byte in range(256))}
    symbols = [name for name in ids if len(name) == 1 or name in whole]
    model |= {"vocab": {name: index for index, name in enumerate(symbols)}, "merges": []}
    # The package numbers the added tokens that the model lacks in this order, after the model's own.
    symbols += [name for name in added if name and name not in ids]
    numbers = {name: index for index, name in enumerate(symbols)}
    tokenizer["added_tokens"] = [
        token | {"id": numbers[token["content"]]} for token in tokenizer["added_tokens"] if token["content"]
    ]
    tokens = np.array([added[name] if name in added else ids[name] for name in symbols], np.uint32)
    return msgspec.structs.replace(tables, symbols=tokens.tobytes())


def text_arrays(texts: Sequence[bytes]) -> tuple[bytes, bytes]:
    """`text_starts` and `texts` of `BpeTables`."""
    return np.cumsum([0, *map(len, texts)], dtype=np.uint32).tobytes(), b"".join(texts)


def _text(name: str, byte_level: bool) -> bytes:
    if byte_level:
        return name.translate(_TO_LATIN1).encode("latin-1", errors="replace")
    if len(name) == 6 and name.startswith("<0x"):
        return bytes.fromhex(name[3:5])
    return name.replace("▁", " ").encode()


def _merge_arrays(merges: list[Any], ids: dict[str, int], size: int) -> tuple[bytes, bytes]:
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)
    rows = ((ids[left], ids[right], rank, ids[left + right]) for rank, (left, right) in enumerate(pairs))
    table = np.fromiter(chain.from_iterable(rows), np.uint32).reshape(-1, 4)[::-1]
    # Reversed, so that a pair that is listed twice keeps its last rank, as it does in `tokenizers`.
    table = table[np.unique(table[:, 0].astype(np.uint64) << 32 | table[:, 1], return_index=True)[1]]
    starts = np.searchsorted(table[:, 0], np.arange(size + 1)).astype(np.uint32)
    return starts.tobytes(), table[:, 1:].tobytes()


def _never_merged(tables: BpeTables, ids: dict[str, int]) -> set[str | None]:
    """The tokens that their own characters don't merge into."""
    spelled = ([*(ids.get(letter, WORD_END) for letter in name), WORD_END] for name in ids)
    reached = set(merged(tables, np.fromiter(chain.from_iterable(spelled), np.uint32)).tolist())
    return {name for name, token in ids.items() if token not in reached}

"""Turns the token ids of OpenAI's embedding models back into text. LangChain sends those by default."""

import json
from functools import cache
from itertools import pairwise
from typing import Any

from edge.errors import EdgeError, RequestError
from edge.protocol.errors import TooLargeError, UnsupportedRequestError
from edge.util.child import Child
from edge.util.download import hub_file

# Its tokenizer starts with the ordinary tokens of OpenAI's cl100k_base, under the same ids.
REPO = "ibm-granite/granite-4.0-350m"
COUNT = 100_256

CURE = "send text: with LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False"
WARNING = "The token ids in `input` were read as OpenAI's cl100k_base, and not as this model's own."


def has_ids(given: str | list[Any]) -> bool:
    return isinstance(given, list) and any(isinstance(each, int | float | list) for each in given)


def texts_of(given: list[Any], most_bytes: int) -> list[str]:
    """`given` is one text's ids, or a list for each text. The first call may download the vocabulary."""
    lists = given if isinstance(given[0], list) else [given]
    if not all(isinstance(ids, list) and all(map(_is_id, ids)) for ids in lists):
        raise RequestError(f"`input` must be texts, or ids of OpenAI's cl100k_base from 0 to {COUNT - 1}")
    try:
        tokens = vocabulary()
    except (EdgeError, OSError) as error:
        raise UnsupportedRequestError(
            f"token ids can't be read without their vocabulary ({error}); {CURE}"
        ) from None
    if sum(len(tokens[int(each)]) for ids in lists for each in ids) > most_bytes:
        raise TooLargeError.over(most_bytes)
    # A client may split a long text inside a character.
    return [b"".join(tokens[int(each)] for each in ids).decode(errors="replace") for ids in lists]


@cache
def vocabulary() -> list[bytes]:
    with Child() as child:  # which spares the daemon the hub's client and NumPy
        return child.call(None, _read_vocabulary)


def _is_id(value: object) -> bool:
    return (
        isinstance(value, int | float)
        and not isinstance(value, bool)
        and 0 <= value < COUNT
        and value % 1 == 0
    )


def _read_vocabulary() -> list[bytes]:
    from edge.text.tokenizers.bpe_tables import extract_tables

    tables = extract_tables(json.loads(hub_file(REPO, "tokenizer.json").read_bytes()), byte_level=True)
    starts = memoryview(tables.text_starts).cast("I")[: COUNT + 1]
    return [tables.texts[start:end] for start, end in pairwise(starts)]

"""All that a model needs to turn text into tokens and back. Worked out once, and kept in the packed cache."""

from typing import Literal

import msgspec


class Control(msgspec.Struct, frozen=True, array_like=True):
    """A token that gives a prompt its structure. Plain text never becomes one, and replies don't print it."""

    id: int
    spelling: str
    lstrip: bool = False  # it swallows the white space before it
    rstrip: bool = False  # and after it


class BpeTables(msgspec.Struct, frozen=True):
    """The bulk of a BPE tokenizer. All but `texts` are arrays of uint32."""

    symbols: bytes  # the token for each id of `TextSpec.tokenizer`
    merge_starts: bytes  # [tokens + 1]: where the rows of `merges` begin that have this token on the left
    merges: bytes  # [merges, 3]: the right token, the rank and the result
    text_starts: bytes  # [tokens + 1]: where this token's bytes begin in `texts`
    texts: bytes


class Frame(msgspec.Struct, frozen=True):
    """The control tokens that an encoder was trained with: before a text, after it, and within a pair."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    between: tuple[int, ...] = ()
    segments: bool = False  # whether what follows `between` is a segment of its own


class TextSpec(msgspec.Struct, frozen=True):
    # JSON. For BPE, a tokenizer.json that cuts text into words, and those into the symbols that merging
    # starts from. For a trie, a list of every token's name. For an encoder, a whole tokenizer.json.
    tokenizer: str
    tables: BpeTables | None  # for BPE
    alphabet: Literal["bytes", "sentencepiece", "trie", "encoder"]  # how a token's name spells its bytes
    space_prefix: bool  # encoding puts a space before the text, which decoding takes off
    longest_token: int  # in characters
    template: str | None
    named_tokens: dict[str, str]  # spellings by the template's names for them: "bos_token", "eos_token", ...
    bos_id: int | None
    eos_id: int | None
    add_bos: bool
    end_ids: tuple[int, ...]  # every token that ends a reply
    controls: tuple[Control, ...]
    chat_stops: tuple[str, ...] = ()  # text that ends a chat's reply, where no token marks the end of a turn
    spaced_controls: bool = False  # drop a space that follows a control token, since encoding adds one
    frame: Frame | msgspec.UnsetType = msgspec.UNSET  # of an encoder that has `tables`


NO_TEXT = TextSpec("", None, "bytes", False, 1, None, {}, None, None, False, (), ())  # a vision tower's

"""What generation returns. The client uses these too, so nothing heavy is imported here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int  # of the prompt's tokens, those that were not computed again
    completion_tokens: int


@dataclass(frozen=True, slots=True)
class Piece:
    """Part of a streamed reply. Only the last has `finish_reason`, `usage` and `engine`."""

    text: str
    tokens: list[int]
    finish_reason: str | None = None
    usage: Usage | None = None
    reasoning: str = ""
    engine: str | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    tokens: list[int]
    finish_reason: str  # "stop", "length", "tool_calls" or "cancelled"
    usage: Usage
    reasoning: str
    engine: str  # "native" or "llamacpp"


def joined(pieces: Sequence[Piece]) -> Piece:
    return replace(
        pieces[-1],
        text="".join(piece.text for piece in pieces),
        tokens=[token for piece in pieces for token in piece.tokens],
        reasoning="".join(piece.reasoning for piece in pieces),
    )


def reply_from(pieces: Sequence[Piece]) -> Reply:
    """`pieces` are all that a stream gave."""
    whole = joined(pieces)
    assert whole.finish_reason and whole.usage and whole.engine
    return Reply(whole.text, whole.tokens, whole.finish_reason, whole.usage, whole.reasoning, whole.engine)

"""What generation returns. The client uses these too, so nothing heavy is imported here."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int  # of the prompt's tokens, those that were not computed again
    completion_tokens: int


@dataclass(frozen=True, slots=True)
class Piece:
    """Part of a streamed reply. Only the last has `finish_reason` and `usage`."""

    text: str
    tokens: list[int]
    finish_reason: str | None = None
    usage: Usage | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    tokens: list[int]
    finish_reason: str  # "stop", "length", "tool_calls" or "cancelled"
    usage: Usage

"""What generation returns. The client uses these too, so nothing heavy is imported here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Protocol

ToolCall = dict[str, Any]  # {"id", "type": "function", "function": {"name", "arguments"}}, as OpenAI's


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    # Prompt tokens that came from the prefix cache. Comparison ignores it, since it doesn't affect the reply.
    cached_tokens: int = field(compare=False)
    completion_tokens: int
    # Draft tokens that were verified, and those of them that were right. Comparison ignores these too.
    drafted_tokens: int = field(default=0, compare=False)
    accepted_tokens: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Logprob:
    token: int
    data: bytes  # the token's bytes, which may be only a part of a character
    logprob: float
    top: list["Logprob"] = field(default_factory=list)  # the likeliest tokens at its place, best first

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Focus:
    """What the option `focus` made of a request."""

    reason: str  # in a few words
    tools: list[str]  # those that the reply could call
    values: dict[str, list[Any]] = field(default_factory=dict)  # by argument, what it was held to


@dataclass(frozen=True, slots=True)
class _Output:
    """The fields of a piece and of a reply. A new one reaches clients with the last piece; see reply_json."""

    text: str
    tokens: list[int]
    finish_reason: str | None = None  # "stop", "length", "tool_calls" or "cancelled"
    usage: Usage | None = None
    reasoning: str = ""
    engine: str | None = None  # "native" or "llamacpp"
    logprobs: list[Logprob] = field(default_factory=list)  # one for each token, if they were asked for
    tool_calls: list[ToolCall] = field(default_factory=list)
    dropped_messages: int = 0  # how many messages of a named conversation were left out to fit the context
    focus: Focus | None = None  # None unless something was narrowed
    warnings: list[str] = field(default_factory=list)  # sentences that say what was cut, ignored or stopped
    # With `continue_final_message`, the `content` and `reasoning_content` that the reply goes on from.
    continued: dict[str, str] | None = None
    parsed: Any = field(default=None, compare=False)  # with `schema`, the answer's value; it is never sent


@dataclass(frozen=True, slots=True)
class Piece(_Output):
    """Part of a streamed reply. All but the last have only `text`, `tokens`, `reasoning` and `logprobs`."""


@dataclass(frozen=True, slots=True)
class Vectors(Piece):
    """The only piece of an encoder's reply, within the daemon. A cross-encoder's vector is one score."""

    vectors: list[list[float]] = field(default_factory=list)
    truncated: list[int] = field(default_factory=list)  # the indices of the texts that were cut


@dataclass(frozen=True, slots=True)
class Reply(_Output):
    """A whole reply. It has a piece's fields, of which these four are always set."""

    finish_reason: str
    usage: Usage
    reasoning: str
    engine: str

    @property
    def message(self) -> dict[str, Any]:
        """The reply as a chat message, for the next request. It includes a message that it continued."""
        return message_from(self)


class PieceStream(Iterator[Piece], Protocol):
    """What `Model.stream` and `Client.stream` both return. Closing it cancels the reply."""

    def close(self) -> None: ...


def message_from(reply: Reply | Piece) -> dict[str, Any]:
    start = reply.continued or {}
    content, reasoning = start.get("content", "") + reply.text, start.get("reasoning_content", "")
    more = {"reasoning_content": reasoning + reply.reasoning, "tool_calls": reply.tool_calls}
    return {"role": "assistant", "content": content} | {key: value for key, value in more.items() if value}


def joined(pieces: Sequence[Piece]) -> Piece:
    return replace(
        pieces[-1],
        text="".join(piece.text for piece in pieces),
        tokens=[token for piece in pieces for token in piece.tokens],
        reasoning="".join(piece.reasoning for piece in pieces),
        logprobs=[each for piece in pieces for each in piece.logprobs],
    )


def without_content(piece: Piece) -> Piece:
    """A reply's last piece, with only what it says about how the reply ended."""
    return replace(piece, text="", tokens=[], reasoning="", logprobs=[], tool_calls=[])


def reply_from(pieces: Sequence[Piece]) -> Reply:
    """Join all the pieces of a finished stream."""
    whole = joined(pieces)
    assert whole.finish_reason and whole.usage and whole.engine
    return Reply(**{each.name: getattr(whole, each.name) for each in fields(Reply)})

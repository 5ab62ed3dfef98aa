"""Replies in the shapes of OpenAI's API. No I/O."""

import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from edge.daemon.requests import Event, Progress, Served
from edge.errors import EdgeError, RequestError
from edge.protocol.reply import Logprob, Piece, Usage, without_content
from edge.protocol.reply_json import Json, encode_extras, encode_logprobs, encode_usage


def error_body(error: EdgeError) -> Json:
    kind = "invalid_request_error" if isinstance(error, RequestError) else "server_error"
    return {"error": {"message": str(error), "type": kind, "code": error.code}}


def model_body(name: str, engine: str | None, created: int) -> Json:
    return {"id": name, "object": "model", "created": created, "owned_by": "edge", "engine": engine}


def _columns(logprobs: list[Logprob]) -> Json:
    """Log-probabilities in the older form of /v1/completions."""
    return {
        "tokens": [each.text for each in logprobs],
        "token_logprobs": [each.logprob for each in logprobs],
        "top_logprobs": [{other.text: other.logprob for other in each.top} for each in logprobs],
    }


def _event(body: Json) -> bytes:
    return b"data: " + msgspec.json.encode(body) + b"\n\n"


def _total(usages: Sequence[Usage]) -> Json:
    """The replies to one request share its prompt, so that counts once."""
    sums = {
        name: sum(getattr(usage, name) for usage in usages)
        for name in ("completion_tokens", "drafted_tokens", "accepted_tokens")
    }
    return encode_usage(replace(usages[0], cached_tokens=min(each.cached_tokens for each in usages), **sums))


class Completion:
    """A request's choices: whole, or as server-sent events."""

    stream_type = "text/event-stream"

    def __init__(self, served: Served, *, chat: bool) -> None:
        self._served, self._request = served, served.request
        self._chat = chat
        self._begun: set[int] = set()  # only a choice's first delta has the role
        self._unfinished = list(range(served.count))
        self._usages: list[Usage] = []  # of the choices that have ended
        chat_object = "chat.completion.chunk" if served.request.stream else "chat.completion"
        self._identity = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": chat_object if chat else "text_completion",
            "created": int(time.time()),
        }

    def whole(self, pieces: Sequence[Piece]) -> Json:
        choices = [self._choice(piece, index, "message") for index, piece in enumerate(pieces)]
        warnings = list(dict.fromkeys(warning for piece in pieces for warning in piece.warnings))
        extras = encode_extras(replace(pieces[0], warnings=warnings), self._request.options)
        return self._body(choices) | extras | {"usage": _total([each.usage for each in pieces if each.usage])}

    def empty_chunk(self) -> bytes:
        """It belongs to a choice that hasn't ended, since some clients read `choices[0]` of every chunk."""
        return self._chunk(Piece("", []), self._unfinished[0])

    def events(self, event: Event, index: int) -> Iterator[bytes]:
        if isinstance(event, EdgeError):
            yield _event(error_body(event))
            return
        if isinstance(event, Progress):
            yield _event(self._body([]) | {"progress": event._asdict()})
            return
        if event.text or event.reasoning or event.tokens or index not in self._begun:
            yield self._chunk(replace(event, finish_reason=None, tool_calls=[]), index)
        # Each call gets its own chunk: Home Assistant reads only one, and ignores a role or text beside it.
        for number, call in enumerate(event.tool_calls):
            yield self._chunk(Piece("", [], tool_calls=[{"index": number} | call]), index)
        if event.usage is None:
            return
        # Some clients stop reading at the finish reason, so its chunk carries no text.
        yield self._chunk(without_content(event), index)
        self._usages.append(event.usage)
        self._unfinished.remove(index)
        if not self._unfinished:
            if self._request.include_usage:
                yield _event(self._body([]) | {"usage": _total(self._usages)})
            yield b"data: [DONE]\n\n"

    def _body(self, choices: list[Json]) -> Json:
        return self._identity | {
            "model": self._served.model,
            "engine": self._served.engine,
            "choices": choices,
        }

    def _chunk(self, piece: Piece, index: int) -> bytes:
        extras = encode_extras(piece, self._request.options) if piece.finish_reason else {}
        return _event(self._body([self._choice(piece, index, "delta")]) | extras)

    def _choice(self, piece: Piece, index: int, chat_key: str) -> Json:
        role = {} if index in self._begun else {"role": "assistant"}
        self._begun.add(index)
        choice: Json = {chat_key: role | {"content": piece.text}} if self._chat else {"text": piece.text}
        if piece.reasoning:
            choice[chat_key]["reasoning_content"] = piece.reasoning
        if piece.tool_calls:
            choice[chat_key] |= {"content": piece.text or None, "tool_calls": piece.tool_calls}
        if self._request.return_tokens:
            choice["tokens"] = piece.tokens
        choice |= {"logprobs": None, "finish_reason": piece.finish_reason}
        if piece.logprobs:
            columns = {} if self._chat else _columns(piece.logprobs)
            choice["logprobs"] = columns | {"content": encode_logprobs(piece.logprobs)}
        return {"index": index} | choice

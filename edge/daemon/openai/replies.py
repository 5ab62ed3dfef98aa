"""Replies in the shapes of OpenAI's API. No I/O."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from edge.daemon.requests import Event, Progress, Served
from edge.errors import EdgeError, RequestError
from edge.protocol.reply import Logprob, Piece, without_content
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


class Completion:
    """One reply: whole, or as server-sent events."""

    stream_type = "text/event-stream"

    def __init__(self, served: Served, *, chat: bool) -> None:
        self._request = served.request
        self._chat = chat
        self._role = {"role": "assistant"}  # only the first delta has it
        chat_object = "chat.completion.chunk" if served.request.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": chat_object if chat else "text_completion",
            "created": int(time.time()),
            "model": served.model,
            "engine": served.engine,
        }

    def whole(self, piece: Piece) -> Json:
        assert piece.usage is not None
        return self._body(piece, "message") | {"usage": encode_usage(piece.usage)}

    def events(self, event: Event) -> Iterator[bytes]:
        if isinstance(event, EdgeError):
            yield _event(error_body(event))
            return
        if isinstance(event, Progress):
            yield _event(self._head | {"choices": [], "progress": event._asdict()})
            return
        if event.text or event.reasoning or event.tokens or self._role:
            yield _event(self._body(replace(event, finish_reason=None, tool_calls=[]), "delta"))
            self._role = {}
        # Each call gets its own chunk: Home Assistant reads only one, and ignores a role or text beside it.
        for index, call in enumerate(event.tool_calls):
            yield _event(self._body(Piece("", [], tool_calls=[{"index": index} | call]), "delta"))
        if event.usage is not None:
            # Some clients stop reading at the finish reason, so its chunk carries no text.
            yield _event(self._body(without_content(event), "delta"))
            if self._request.include_usage:
                yield _event(self._head | {"choices": [], "usage": encode_usage(event.usage)})
            yield b"data: [DONE]\n\n"

    def _body(self, piece: Piece, chat_key: str) -> Json:
        choice: Json = (
            {chat_key: self._role | {"content": piece.text}} if self._chat else {"text": piece.text}
        )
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
        extras = encode_extras(piece, self._request.options) if piece.finish_reason else {}
        return self._head | {"choices": [{"index": 0} | choice]} | extras

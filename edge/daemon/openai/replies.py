"""Replies in the shapes of OpenAI's API. No I/O."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec

from edge.daemon.openai import logprobs
from edge.daemon.requests import Event, Progress, Request
from edge.errors import EdgeError, RequestError
from edge.protocol.reply import Piece, Usage

Json = dict[str, Any]


def usage_body(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }


def error_body(error: EdgeError) -> Json:
    kind = "invalid_request_error" if isinstance(error, RequestError) else "server_error"
    return {"error": {"message": str(error), "type": kind, "code": error.code}}


def model_body(name: str, engine: str | None, created: int) -> Json:
    return {"id": name, "object": "model", "created": created, "owned_by": "edge", "engine": engine}


def _event(body: Json) -> bytes:
    return b"data: " + msgspec.json.encode(body) + b"\n\n"


class Completion:
    """One reply: whole, or as server-sent events."""

    stream_type = "text/event-stream"

    def __init__(self, request: Request, model: str, engine: str, *, chat: bool) -> None:
        self._request = request
        self._chat = chat
        self._role = {"role": "assistant"}  # only the first delta has it
        chat_object = "chat.completion.chunk" if request.stream else "chat.completion"
        self._head = {
            "id": f"{'chatcmpl' if chat else 'cmpl'}-{uuid.uuid4().hex}",
            "object": chat_object if chat else "text_completion",
            "created": int(time.time()),
            "model": model,
            "engine": engine,
        }

    def whole(self, piece: Piece) -> Json:
        assert piece.usage is not None
        return self._body(piece, "message") | {"usage": usage_body(piece.usage)}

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
        # Home Assistant reads one call from a chunk, and neither the role nor the text beside it.
        for index, call in enumerate(event.tool_calls):
            yield _event(self._body(Piece("", [], tool_calls=[{"index": index} | call]), "delta"))
        if event.usage is not None:
            # Some clients stop reading at the finish reason, so its chunk carries no text.
            end = Piece("", [], event.finish_reason, dropped_messages=event.dropped_messages)
            yield _event(self._body(end, "delta"))
            if self._request.include_usage:
                yield _event(self._head | {"choices": [], "usage": usage_body(event.usage)})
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
            columns = {} if self._chat else logprobs.columns(piece.logprobs)
            choice["logprobs"] = columns | {"content": logprobs.entries(piece.logprobs)}
        body = self._head | {"choices": [{"index": 0} | choice]}
        if piece.finish_reason and "conversation" in self._request.options:
            body["dropped_messages"] = piece.dropped_messages
        return body

"""Ollama's routes for chat and text, and the shape of its replies."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec
from aiohttp import web

from edge.daemon.http.routes import ollama_requests as bodies
from edge.daemon.http.routes.common import (
    STATE,
    answer,
    complete,
    connection_of,
    json_response,
    loaded_status,
    read,
)
from edge.daemon.requests import Event, Served
from edge.errors import EdgeError
from edge.protocol.reply import Piece, ToolCall, without_content
from edge.protocol.reply_json import Json, encode_logprobs

routes = web.RouteTableDef()

VERSION = "0.12.11"  # clients enable features by version; this is the lowest that has all of ours
NDJSON = "application/x-ndjson"


@routes.get("/api/version")
async def _version(http: web.Request) -> web.Response:
    return json_response({"version": VERSION})


@routes.post("/api/chat")
async def _chat(http: web.Request) -> web.StreamResponse:
    body = await read(http, bodies.ChatBody)
    if not (body.messages or body.images):
        return await _load(http, body, {"message": {"role": "assistant", "content": ""}})
    return await answer(http, bodies.chat_request(body), partial(_Reply, chat=True))


@routes.post("/api/generate")
async def _generate(http: web.Request) -> web.StreamResponse:
    body = await read(http, bodies.GenerateBody)
    if not (body.prompt or body.images):
        return await _load(http, body, {"response": ""})
    return await answer(http, bodies.generate_request(body), partial(_Reply, chat=False))


async def _load(http: web.Request, body: bodies.Common, empty: Json) -> web.Response:
    """In Ollama's API an empty request loads a model, or unloads it if `keep_alive` is 0."""
    loaded_status(http)
    if bodies.is_no_time(body.keep_alive):
        unload, client = http.app[STATE].service.unload, connection_of(http).client
        name, done = await asyncio.to_thread(unload, body.wanted, client), "unload"
    else:
        name, done = (await complete(http, bodies.load_request(body)))[0].model, "load"
    return json_response(_head(name) | empty | {"done": True, "done_reason": done})


def error_body(error: EdgeError) -> Json:
    return {"error": str(error), "code": error.code}


class _Reply:
    stream_type = NDJSON

    def __init__(self, served: Served, *, chat: bool) -> None:
        self._served = served
        self._chat = chat

    def whole(self, pieces: Sequence[Piece]) -> Json:
        [piece] = pieces
        assert piece.usage is not None
        served, now = self._served, time.monotonic_ns()
        return (
            self._part(piece)
            | {name: value for name in ("focus", "warnings") if (value := getattr(piece, name))}
            | {
                "done": True,
                "done_reason": "length" if piece.finish_reason == "length" else "stop",
                "total_duration": now - served.submitted,
                "prompt_eval_count": piece.usage.prompt_tokens,
                "prompt_eval_cached_count": piece.usage.cached_tokens,
                "prompt_eval_duration": served.first_piece - served.submitted,
                "eval_count": piece.usage.completion_tokens,
                "eval_duration": now - served.first_piece,
            }
        )

    def empty_chunk(self) -> bytes:
        return line(self._part(Piece("", [])))

    def events(self, event: Event, index: int) -> Iterator[bytes]:
        if isinstance(event, EdgeError):
            yield line(error_body(event))
        elif isinstance(event, Piece):
            if event.text or event.reasoning or event.tool_calls or event.logprobs:
                yield line(self._part(event))
            if event.usage is not None:  # some clients take nothing but the counts from the last line
                yield line(self.whole([without_content(event)]))

    def _part(self, piece: Piece) -> Json:
        calls = [_call(index, call) for index, call in enumerate(piece.tool_calls)]
        more = {"thinking": piece.reasoning, "tool_calls": calls}
        given = {name: value for name, value in more.items() if value}
        said: Json = {"response": piece.text} | given
        if self._chat:
            said = {"message": {"role": "assistant", "content": piece.text} | given}
        if piece.logprobs:
            said["logprobs"] = encode_logprobs(piece.logprobs)
        return _head(self._served.model) | said | {"done": False}


def _head(model: str) -> Json:
    return {"model": model, "created_at": datetime.now(UTC)}


def line(body: Json) -> bytes:
    """One line of NDJSON. Ollama's Python client also splits lines at U+2028 and the like, so escape them."""
    data = msgspec.json.encode(body).replace(b"\n", b" ")  # a tool call's raw arguments may hold newlines
    for character in "\x85\u2028\u2029":
        data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return data + b"\n"


def _call(index: int, call: ToolCall) -> Json:
    name, arguments = call["function"]["name"], msgspec.Raw(call["function"]["arguments"])
    return {"id": call["id"], "function": {"index": index, "name": name, "arguments": arguments}}

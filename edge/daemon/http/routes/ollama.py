"""Ollama's routes, and the shape of its replies."""

import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

import msgspec
from aiohttp import web

from edge.daemon.http.routes import ollama_requests as bodies
from edge.daemon.http.routes.common import STATE, answer, complete, json_response, loaded_status, read
from edge.daemon.requests import Event, Served
from edge.errors import EdgeError, NotFoundError
from edge.protocol.reply import Piece, ToolCall, without_content
from edge.protocol.reply_json import Json, encode_logprobs
from edge.protocol.status import ModelStatus, Status

routes = web.RouteTableDef()

VERSION = "0.12.11"  # clients enable features by version; this is the lowest that has all of ours

_NEVER = "2200-01-01T00:00:00Z"  # models don't expire; one is unloaded only to make room for another
_NO_TIME = re.compile(r"0+(\.0*)?[a-z]{0,2}")


@routes.get("/api/version")
async def _version(http: web.Request) -> web.Response:
    return json_response({"version": VERSION})


@routes.get("/api/tags")
async def _tags(http: web.Request) -> web.Response:
    entries = [_entry(each) | {"modified_at": _modified(http)} for each in loaded_status(http).models]
    return json_response({"models": entries})


@routes.get("/api/ps")
async def _loaded(http: web.Request) -> web.Response:
    entries = [
        _entry(each)
        | {"size": each.memory or each.bytes or 0, "size_vram": 0}  # a board's GPU shares main memory
        | {"expires_at": _NEVER, "context_length": each.context}
        for each in http.app[STATE].service.status().models
        if each.loaded
    ]
    return json_response({"models": entries})


@routes.post("/api/show")
async def _show(http: web.Request) -> web.Response:
    model = _known(http, await read(http, bodies.Named))
    facts = {
        "general.architecture": model.architecture,
        "general.parameter_count": model.parameters,
        f"{model.architecture}.context_length": model.architecture and model.trained_context,
    }
    return json_response(
        {
            "details": _details(model),
            "model_info": {name: value for name, value in facts.items() if value},
            "capabilities": _capabilities(model),
            "parameters": f"num_ctx {model.context}" if model.context else "",
            "modified_at": _modified(http),
        }
    )


@routes.post("/api/pull")
async def _pull(http: web.Request) -> web.Response:
    """Some clients pull a model before using it. This downloads nothing: only the config adds models."""
    _known(http, await read(http, bodies.Named))
    return web.Response(body=_line({"status": "success"}), content_type="application/json")


@routes.post("/api/chat")
async def _chat(http: web.Request) -> web.StreamResponse:
    body = await read(http, bodies.ChatBody)
    if not body.messages:
        return await _load(http, body, {"message": {"role": "assistant", "content": ""}})
    request = bodies.chat_request(body, _name(http, body))
    return await answer(http, request, partial(_Reply, chat=True))


@routes.post("/api/generate")
async def _generate(http: web.Request) -> web.StreamResponse:
    body = await read(http, bodies.GenerateBody)
    if not body.prompt:
        return await _load(http, body, {"response": ""})
    request = bodies.generate_request(body, _name(http, body))
    return await answer(http, request, partial(_Reply, chat=False))


async def _load(http: web.Request, body: bodies.Common, empty: Json) -> web.Response:
    """In Ollama's API an empty request loads a model, or unloads it if `keep_alive` is 0.

    Edge acknowledges the unload, but keeps the model.
    """
    name, is_done = _name(http, body), _NO_TIME.fullmatch(str(body.keep_alive))
    if not is_done:
        await complete(http, bodies.load_request(body, name))
    return json_response(_head(name) | empty | {"done": True, "done_reason": "unload" if is_done else "load"})


def _modified(http: web.Request) -> datetime:
    return datetime.fromtimestamp(http.app[STATE].started, UTC)


def _name(http: web.Request, body: bodies.Named) -> str:
    status = loaded_status(http)
    return (_find(status, body) or status.default).name


def _known(http: web.Request, body: bodies.Named) -> ModelStatus:
    status = loaded_status(http)
    if model := _find(status, body):
        return model
    raise NotFoundError(
        f"there is no model {(body.model or body.name or '')[:100]!r}; this daemon serves "
        f"{', '.join(each.name for each in status.models)}, and `models` in its config can name more"
    )


def error_body(error: EdgeError) -> Json:
    return {"error": str(error), "code": error.code}


class _Reply:
    stream_type = "application/x-ndjson"

    def __init__(self, served: Served, *, chat: bool) -> None:
        self._served = served
        self._chat = chat

    def whole(self, piece: Piece) -> Json:
        assert piece.usage is not None
        served, now = self._served, time.monotonic_ns()
        return (
            self._part(piece)
            | ({"focus": piece.focus} if piece.focus else {})
            | {
                "done": True,
                "done_reason": "length" if piece.finish_reason == "length" else "stop",
                "total_duration": now - served.submitted,
                "prompt_eval_count": piece.usage.prompt_tokens,
                "prompt_eval_duration": served.first_piece - served.submitted,
                "eval_count": piece.usage.completion_tokens,
                "eval_duration": now - served.first_piece,
            }
        )

    def events(self, event: Event) -> Iterator[bytes]:
        if isinstance(event, EdgeError):
            yield _line(error_body(event))
        elif isinstance(event, Piece):
            if event.text or event.reasoning or event.tool_calls or event.logprobs:
                yield _line(self._part(event))
            if event.usage is not None:  # some clients take nothing but the counts from the last line
                yield _line(self.whole(without_content(event)))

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


def _find(status: Status, body: bodies.Named) -> ModelStatus | None:
    name, models = body.model or body.name or "", {each.name: each for each in status.models}
    return models.get(name) or models.get(name.removesuffix(":latest"))


def _head(model: str) -> Json:
    return {"model": model, "created_at": datetime.now(UTC)}


def _line(body: Json) -> bytes:
    """One line of NDJSON. Ollama's Python client also splits lines at U+2028 and the like, so escape them."""
    data = msgspec.json.encode(body).replace(b"\n", b" ")  # a tool call's raw arguments may hold newlines
    for character in "\x85\u2028\u2029":
        data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return data + b"\n"


def _call(index: int, call: ToolCall) -> Json:
    name, arguments = call["function"]["name"], msgspec.Raw(call["function"]["arguments"])
    return {"id": call["id"], "function": {"index": index, "name": name, "arguments": arguments}}


def _entry(model: ModelStatus) -> Json:
    return {
        "name": model.name,
        "model": model.name,
        "size": model.bytes or 0,
        "digest": model.fingerprint or "0" * 64,  # Ollama's command line takes its first 12 characters
        "details": _details(model),
        "capabilities": _capabilities(model),
    }


def _details(model: ModelStatus) -> Json:
    count = model.parameters or 0
    return {
        "parent_model": "",
        "format": "edge",
        "family": model.architecture or "",
        "families": [model.architecture] if model.architecture else [],
        "parameter_size": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.0f}M" if count else "",
        "quantization_level": model.quant or "",
    }


def _capabilities(model: ModelStatus) -> list[str]:
    if model.encodes:
        return ["embedding"]
    return ["completion", "tools", *(["thinking"] if model.reasons else [])]

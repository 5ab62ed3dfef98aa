"""Ollama's routes, and the shape of its replies."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import msgspec
from aiohttp import web

from edge.daemon.http.routes import ollama_requests as asked
from edge.daemon.http.routes.common import Front, Json, Served, json_response
from edge.daemon.openai import logprobs
from edge.daemon.requests import Event
from edge.errors import EdgeError, NotFoundError
from edge.protocol.reply import Piece, ToolCall
from edge.protocol.status import ModelStatus, Status

VERSION = "0.12.11"  # clients choose features by it; that release of Ollama added the last one that is here

_NEVER = "2200-01-01T00:00:00Z"  # a model leaves only to make room for another
_NO_TIME = re.compile(r"0+(\.0*)?[a-z]{0,2}")


class Ollama:
    def __init__(self, front: Front) -> None:
        self._front = front
        self._modified = datetime.fromtimestamp(front.started, UTC)
        self.routes = [
            web.get("/api/version", self._version),
            web.get("/api/tags", self._tags),
            web.get("/api/ps", self._loaded),
            web.post("/api/show", self._show),
            web.post("/api/pull", self._pull),
            web.post("/api/chat", self._chat),
            web.post("/api/generate", self._generate),
        ]

    async def _version(self, _: web.Request) -> web.Response:
        return json_response({"version": VERSION})

    async def _tags(self, _: web.Request) -> web.Response:
        models = self._front.loaded_status().models
        return json_response({"models": [_entry(each) | {"modified_at": self._modified} for each in models]})

    async def _loaded(self, _: web.Request) -> web.Response:
        entries = [
            _entry(each)
            | {"size": each.memory or each.bytes or 0, "size_vram": 0}  # a board's GPU has none of its own
            | {"expires_at": _NEVER, "context_length": each.context}
            for each in self._front.service.status().models
            if each.loaded
        ]
        return json_response({"models": entries})

    async def _show(self, http: web.Request) -> web.Response:
        model = self._known(await self._front.read(http, asked.Named))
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
                "modified_at": self._modified,
            }
        )

    async def _pull(self, http: web.Request) -> web.Response:
        """Clients pull before they ask. Only the config can add a model."""
        self._known(await self._front.read(http, asked.Named))
        return web.Response(body=_line({"status": "success"}), content_type="application/json")

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        body = await self._front.read(http, asked.ChatBody)
        if not body.messages:
            return await self._load(http, body, {"message": {"role": "assistant", "content": ""}})
        request = asked.chat_request(body, self._name(body))
        return await self._front.answer(http, request, partial(_Reply, chat=True))

    async def _generate(self, http: web.Request) -> web.StreamResponse:
        body = await self._front.read(http, asked.GenerateBody)
        if not body.prompt:
            return await self._load(http, body, {"response": ""})
        request = asked.generate_request(body, self._name(body))
        return await self._front.answer(http, request, partial(_Reply, chat=False))

    async def _load(
        self, http: web.Request, body: asked.ChatBody | asked.GenerateBody, empty: Json
    ) -> web.Response:
        """An empty request loads a model. With a `keep_alive` of 0, it says that the client is done."""
        name, is_done = self._name(body), _NO_TIME.fullmatch(str(body.keep_alive))
        if not is_done:
            await self._front.complete(http, asked.load_request(body, name))
        return json_response(
            _head(name) | empty | {"done": True, "done_reason": "unload" if is_done else "load"}
        )

    def _name(self, body: asked.Named) -> str:
        status = self._front.loaded_status()
        return (_find(status, body) or status.default).name

    def _known(self, body: asked.Named) -> ModelStatus:
        status = self._front.loaded_status()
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
        return self._part(piece) | {
            "done": True,
            "done_reason": "length" if piece.finish_reason == "length" else "stop",
            "total_duration": now - served.submitted,
            "prompt_eval_count": piece.usage.prompt_tokens,
            "prompt_eval_duration": served.first_piece - served.submitted,
            "eval_count": piece.usage.completion_tokens,
            "eval_duration": now - served.first_piece,
        }

    def events(self, event: Event) -> Iterator[bytes]:
        if isinstance(event, EdgeError):
            yield _line(error_body(event))
        elif isinstance(event, Piece):
            if event.text or event.reasoning or event.tool_calls or event.logprobs:
                yield _line(self._part(event))
            if event.usage is not None:  # some clients take nothing but the counts from the last line
                yield _line(self.whole(replace(event, text="", reasoning="", tool_calls=[], logprobs=[])))

    def _part(self, piece: Piece) -> Json:
        calls = [_call(index, call) for index, call in enumerate(piece.tool_calls)]
        more = {"thinking": piece.reasoning, "tool_calls": calls}
        given = {name: value for name, value in more.items() if value}
        said: Json = {"response": piece.text} | given
        if self._chat:
            said = {"message": {"role": "assistant", "content": piece.text} | given}
        if piece.logprobs:
            said["logprobs"] = logprobs.entries(piece.logprobs)
        return _head(self._served.model) | said | {"done": False}


def _find(status: Status, body: asked.Named) -> ModelStatus | None:
    name, models = body.model or body.name or "", {each.name: each for each in status.models}
    return models.get(name) or models.get(name.removesuffix(":latest"))


def _head(model: str) -> Json:
    return {"model": model, "created_at": datetime.now(UTC)}


def _line(body: Json) -> bytes:
    """Python's client also ends lines at U+2028 and the like, so these are escaped."""
    data = msgspec.json.encode(body).replace(b"\n", b" ")  # a call's arguments are as the model wrote them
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
    return ["completion", "tools", *(["thinking"] if model.reasons else [])]

"""KoboldAI's routes: a story is posted whole, and the default model continues it."""

from typing import Any

from aiohttp import web
from msgspec import Struct

from edge.daemon.http.routes.common import Front, Json, json_response
from edge.daemon.requests import Request
from edge.errors import EdgeError, RequestError
from edge.protocol.errors import UnsupportedRequestError

VERSION = "1.2.2"  # the first at which clients send `stop_sequence`
MAX_LENGTH = 80  # tokens, where a request doesn't say


class _Body(Struct):
    prompt: str
    max_length: int | None = None
    max_context_length: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    rep_pen: float | None = None
    presence_penalty: float | None = None
    sampler_seed: int | None = None
    stop_sequence: list[str] | None = None
    singleline: bool | None = None
    use_default_badwordsids: bool | None = None  # it bans the end token
    memory: str | None = None  # KoboldCpp's: what comes before the story
    # The rest would change the answer, so they are read in order to be refused.
    n: int | None = None
    grammar: str | None = None
    images: list[Any] | None = None


class Kobold:
    def __init__(self, front: Front) -> None:
        self._front = front
        self.routes = [
            web.get("/api/v1/info/version", self._version),
            web.get("/api/v1/model", self._model),
            web.get("/api/v1/config/max_context_length", self._context),
            web.get("/api/v1/config/max_length", self._length),
            web.post("/api/v1/generate", self._generate),
        ]

    async def _version(self, _: web.Request) -> web.Response:
        return json_response({"result": VERSION})

    async def _model(self, _: web.Request) -> web.Response:
        return json_response({"result": self._front.loaded_status().default.name})

    async def _context(self, _: web.Request) -> web.Response:
        return json_response({"value": self._front.loaded_status().default.context})

    async def _length(self, _: web.Request) -> web.Response:
        return json_response({"value": MAX_LENGTH})

    async def _generate(self, http: web.Request) -> web.Response:
        body = await self._front.read(http, _Body)
        _, piece = await self._front.complete(
            http, _request(body, self._front.loaded_status().default.context)
        )
        return json_response({"results": [{"text": piece.text, "finish_reason": piece.finish_reason}]})


def error_body(error: EdgeError) -> Json:
    return {"detail": {"msg": str(error), "type": error.code}}


def _request(body: _Body, context: int | None) -> Request:
    """`max_context_length` is a slider that clients leave anywhere, so it never enlarges the `context`."""
    asked = {"`n` other than 1": body.n not in (None, 1), "`grammar`": body.grammar, "`images`": body.images}
    if unsupported := [name for name, wanted in asked.items() if wanted]:
        raise UnsupportedRequestError(f"this release does not support {', '.join(unsupported)}")
    for name in ("max_length", "max_context_length"):
        if (value := getattr(body, name)) is not None and value < 1:
            raise RequestError(f"{name} must be at least 1")
    options = {
        "max_tokens": body.max_length or MAX_LENGTH,
        "temperature": body.temperature or 0.0,
        "top_k": body.top_k and max(body.top_k, 0),
        "top_p": body.top_p,
        "min_p": body.min_p,
        "repeat_penalty": body.rep_pen,
        "presence_penalty": body.presence_penalty,
        "seed": None if body.sampler_seed == -1 else body.sampler_seed,
        "stop": [*filter(None, body.stop_sequence or ()), *(["\n"] if body.singleline else [])],
        "ignore_eos": body.use_default_badwordsids,
        "spare": len(body.memory or ""),
    }
    return Request(
        (body.memory or "") + body.prompt,
        {name: value for name, value in options.items() if value is not None},
        context=min(filter(None, [body.max_context_length, context]), default=None),
        truncate=True,
    )

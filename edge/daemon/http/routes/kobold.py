"""KoboldAI's routes: a story is posted whole, and the default model continues it."""

from typing import Any

from aiohttp import web
from msgspec import Struct

from edge.daemon.http.routes.common import complete, json_response, loaded_status, read
from edge.daemon.openai.bodies import ignored_in
from edge.daemon.openai.fields import ignoring
from edge.daemon.requests import Request
from edge.errors import EdgeError, RequestError
from edge.protocol.errors import UnsupportedRequestError
from edge.protocol.reply_json import Json

routes = web.RouteTableDef()

VERSION = "1.2.2"  # the lowest version to which clients send `stop_sequence`
MAX_LENGTH = 80  # tokens, for a request without `max_length`


class _Body(Struct, dict=True):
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
    memory: str | None = None  # KoboldCpp's extension: text that goes before the story
    # The fields below are not supported. Ignoring them would change the answer, so they are refused.
    n: int | None = None
    grammar: str | None = None
    images: list[Any] | None = None


@routes.get("/api/v1/info/version")
async def _version(http: web.Request) -> web.Response:
    return json_response({"result": VERSION})


@routes.get("/api/v1/model")
async def _model(http: web.Request) -> web.Response:
    return json_response({"result": loaded_status(http).default.name})


@routes.get("/api/v1/config/max_context_length")
async def _context(http: web.Request) -> web.Response:
    return json_response({"value": loaded_status(http).default.context})


@routes.get("/api/v1/config/max_length")
async def _length(http: web.Request) -> web.Response:
    return json_response({"value": MAX_LENGTH})


@routes.post("/api/v1/generate")
async def _generate(http: web.Request) -> web.Response:
    body = await read(http, _Body)
    _, piece = await complete(http, _request(body, loaded_status(http).default.context))
    results = [{"text": piece.text, "finish_reason": piece.finish_reason}]
    return json_response({"results": results} | ({"warnings": piece.warnings} if piece.warnings else {}))


def error_body(error: EdgeError) -> Json:
    return {"detail": {"msg": str(error), "type": error.code}}


def _request(body: _Body, context: int | None) -> Request:
    """Clients send any `max_context_length`, so it may shrink the model's `context` but not enlarge it."""
    asked = {"`n` other than 1": body.n not in (None, 1), "`grammar`": body.grammar, "`images`": body.images}
    UnsupportedRequestError.refuse_any(asked)
    for name in ("max_length", "max_context_length"):
        if (value := getattr(body, name)) is not None and value < 1:
            raise RequestError(f"{name} must be at least 1")
    options = {
        "max_tokens": body.max_length or MAX_LENGTH,
        "temperature": body.temperature,
        "top_k": body.top_k and max(body.top_k, 0),
        "top_p": body.top_p,
        "min_p": body.min_p,
        "repeat_penalty": body.rep_pen,
        "presence_penalty": body.presence_penalty,
        "seed": None if body.sampler_seed == -1 else body.sampler_seed,
        "stop": [*filter(None, body.stop_sequence or ()), *(["\n"] if body.singleline else [])] or None,
        "ignore_eos": body.use_default_badwordsids,
        "spare": len(body.memory or ""),
    }
    return Request(
        (body.memory or "") + body.prompt,
        {name: value for name, value in options.items() if value is not None},
        context=min(filter(None, [body.max_context_length, context]), default=None),
        truncate=True,
        warnings=ignoring(ignored_in(body)),
    )

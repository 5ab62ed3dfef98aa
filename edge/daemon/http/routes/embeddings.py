"""The routes for embeddings and reranking, in OpenAI's, Cohere's and Ollama's forms."""

import asyncio
import base64
import struct
import time
from dataclasses import replace
from typing import Any

from aiohttp import web

from edge.daemon.http.routes.common import STATE, complete, json_response, read
from edge.daemon.http.routes.ollama_requests import is_no_time
from edge.daemon.openai import token_ids
from edge.daemon.openai.embeddings import EmbeddingBody, RerankBody, embedding_request, rerank_request
from edge.daemon.openai.fields import ignoring
from edge.daemon.requests import Request, Served
from edge.protocol.errors import UnavailableError
from edge.protocol.reply import Vectors
from edge.protocol.reply_json import Json

routes = web.RouteTableDef()


class _OllamaBody(EmbeddingBody):
    """A request with no text only loads the model."""

    input: str | list[Any] = ""
    keep_alive: float | str | None = None
    options: Any = None  # those of a chat. Only num_ctx, where Ollama cuts a text, bears on a vector

    def request(self) -> Request:
        self.input = self.input or []
        request = embedding_request(self)
        has_limit = isinstance(self.options, dict) and self.options.get("num_ctx")
        warnings = [*request.warnings, *ignoring(["options.num_ctx"] if has_limit else [])]
        return replace(request, unload=is_no_time(self.keep_alive), warnings=warnings)


class _OneText(_OllamaBody):
    prompt: str = ""


@routes.post("/v1/embeddings")
async def _embeddings(http: web.Request) -> web.Response:
    body = await read(http, EmbeddingBody)
    if has_ids := token_ids.has_ids(body.input):
        most = http.app[STATE].limits.request_bytes
        body.input = await asyncio.to_thread(token_ids.texts_of, list(body.input), most)
    request = embedding_request(body)
    request.warnings.extend([token_ids.WARNING] * has_ids)
    served, result = await _encode(http, request)
    written = map(_base64, result.vectors) if body.encoding_format == "base64" else result.vectors
    data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(written)]
    return json_response({"object": "list", "data": data} | _about(served, result))


@routes.post("/v1/rerank")
async def _rerank(http: web.Request) -> web.Response:
    body = await read(http, RerankBody)
    served, result = await _encode(http, rerank_request(body))
    results: list[Json] = [
        {"index": index, "relevance_score": score}
        | ({"document": {"text": text}} if body.return_documents else {})
        for index, ([score], text) in enumerate(zip(result.vectors, body.texts, strict=True))
    ]
    results.sort(key=lambda each: -each["relevance_score"])
    return json_response({"results": results[: body.top_n]} | _about(served, result))


@routes.post("/api/embed")
async def _embed(http: web.Request) -> web.Response:
    body = await read(http, _OllamaBody)
    body.truncate = body.truncate is not False
    served, result = await _encode(http, body.request())
    assert result.usage
    counts = {
        "total_duration": time.monotonic_ns() - served.submitted,
        "prompt_eval_count": result.usage.prompt_tokens,
    }
    return json_response({"model": served.model, "embeddings": result.vectors} | counts | _notes(result))


@routes.post("/api/embeddings")
async def _embed_one(http: web.Request) -> web.Response:
    """Ollama's older route."""
    body = await read(http, _OneText)
    body.input = body.prompt
    _, result = await _encode(http, body.request())
    return json_response({"embedding": next(iter(result.vectors), [])} | _notes(result))


async def _encode(http: web.Request, request: Request) -> tuple[Served, Vectors]:
    served, result = await complete(http, request)
    if not isinstance(result, Vectors) or result.finish_reason != "stop":
        raise UnavailableError("the request was cancelled")
    return served, result


def _about(served: Served, result: Vectors) -> Json:
    assert result.usage
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), result.usage.prompt_tokens)
    return {"model": served.model, "usage": usage} | _notes(result)


def _notes(result: Vectors) -> Json:
    return {name: value for name in ("truncated", "warnings") if (value := getattr(result, name))}


def _base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()

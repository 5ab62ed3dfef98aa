"""The routes for embeddings and reranking, in OpenAI's, Cohere's and Ollama's forms."""

import base64
import struct
import time

from aiohttp import web
from msgspec import Struct

from edge.daemon.http.routes.common import complete, json_response, read
from edge.daemon.openai.embeddings import EmbeddingBody, RerankBody, embedding_request, rerank_request
from edge.daemon.requests import Request, Served
from edge.protocol.errors import UnavailableError
from edge.protocol.reply import Vectors
from edge.protocol.reply_json import Json

routes = web.RouteTableDef()


class _OneText(Struct):
    prompt: str = ""
    model: str | None = None


@routes.post("/v1/embeddings")
async def _embeddings(http: web.Request) -> web.Response:
    body = await read(http, EmbeddingBody)
    served, result = await _encode(http, embedding_request(body))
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
    body = await read(http, EmbeddingBody)
    body.truncate, body.model = body.truncate is not False, _without_tag(body.model)
    served, result = await _encode(http, embedding_request(body))
    assert result.usage
    counts = {
        "total_duration": time.monotonic_ns() - served.submitted,
        "prompt_eval_count": result.usage.prompt_tokens,
    }
    return json_response({"model": served.model, "embeddings": result.vectors} | counts | _cuts(result))


@routes.post("/api/embeddings")
async def _embed_one(http: web.Request) -> web.Response:
    """Ollama's older route, where an empty prompt only loads the model."""
    body = await read(http, _OneText)
    texts = [body.prompt] if body.prompt else []
    _, result = await _encode(http, embedding_request(EmbeddingBody(texts, model=_without_tag(body.model))))
    return json_response({"embedding": result.vectors[0] if texts else []})


async def _encode(http: web.Request, request: Request) -> tuple[Served, Vectors]:
    served, result = await complete(http, request)
    if not isinstance(result, Vectors) or result.finish_reason != "stop":
        raise UnavailableError("the request was cancelled")
    return served, result


def _about(served: Served, result: Vectors) -> Json:
    assert result.usage
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), result.usage.prompt_tokens)
    return {"model": served.model, "usage": usage} | _cuts(result)


def _cuts(result: Vectors) -> Json:
    return {"truncated": result.truncated} if result.truncated else {}


def _base64(vector: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def _without_tag(model: object) -> object:
    return model.removesuffix(":latest") if isinstance(model, str) else model

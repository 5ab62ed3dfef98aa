"""Requests for embeddings and for reranking, which HTTP and MQTT both take."""

from typing import Any, Literal

from msgspec import Struct

from edge.daemon.openai import token_ids
from edge.daemon.openai.bodies import ignored_in
from edge.daemon.openai.fields import ignoring
from edge.daemon.requests import Request
from edge.errors import RequestError
from edge.protocol.errors import UnsupportedRequestError


class _Common(Struct, kw_only=True, dict=True):
    model: Any = None  # anything but a model's name means the default
    truncate: bool | None = None
    images: Any = None  # refused, since the vectors would leave them out


class EmbeddingBody(_Common):
    input: str | list[Any]
    dimensions: int | None = None
    prefix: str | None = None
    encoding_format: Literal["float", "base64"] | None = None


class _Document(Struct):
    text: str


class RerankBody(_Common):
    query: str
    documents: list[str | _Document]
    top_n: int | None = None
    return_documents: bool | None = None

    @property
    def texts(self) -> list[str]:
        return [each if isinstance(each, str) else each.text for each in self.documents]


def embedding_request(body: EmbeddingBody) -> Request:
    texts = [body.input] if isinstance(body.input, str) else body.input
    if token_ids.has_ids(texts):
        raise UnsupportedRequestError(f"only /v1/embeddings takes token ids as `input`; {token_ids.CURE}")
    return _request(body, texts, {"dimensions": body.dimensions, "prefix": body.prefix})


def rerank_request(body: RerankBody) -> Request:
    if body.top_n is not None and body.top_n < 1:
        raise RequestError(f"top_n must be at least 1, not {body.top_n}")
    return _request(body, body.texts, {"query": body.query})


def _request(body: _Common, texts: list[Any], options: dict[str, Any]) -> Request:
    UnsupportedRequestError.refuse_any({"`images` for an encoder, which reads only text": body.images})
    model, warnings = body.model if isinstance(body.model, str) else None, ignoring(ignored_in(body))
    return Request(texts, options, model=model, truncate=bool(body.truncate), encodes=True, warnings=warnings)

"""Parses the JSON requests that come over MQTT."""

import codecs
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from edge.daemon.openai.bodies import JSON_DEPTH, Body, decode
from edge.daemon.openai.embeddings import EmbeddingBody, RerankBody, embedding_request, rerank_request
from edge.daemon.openai.fields import ignoring
from edge.daemon.openai.requests import messages_of, raw_prompt, request_from
from edge.daemon.requests import Request, conversation
from edge.errors import RequestError
from edge.generation.conversations.management import READ_ONLY
from edge.protocol.mqtt.packets import MIN_PACKET
from edge.protocol.mqtt.topics import MAX_NAME


class _Named(Struct):
    id: Annotated[str, Meta(max_length=MAX_NAME)] | int | None = None


class Envelope(_Named):
    """The fields of a request that decide its routing and delivery, and not the reply's content."""

    action: Any = None
    conversation: str | None = None
    to: Any = None  # the new name, for the `fork` action
    max_packet: Annotated[int, Meta(ge=MIN_PACKET)] | None = None
    expires_in: float | None = None  # seconds after its arrival
    expires_at: float | None = None  # Unix time
    resumable: bool | None = None
    encoding_format: Any = None  # of embeddings

    @property
    def changes(self) -> bool:
        """Whether the request changes a conversation, and so must not run twice."""
        return self.conversation is not None and self.action not in READ_ONLY


class _Resume(Struct):
    """Resumes an interrupted reply: the `pinned` fields that it had, and the tokens that arrived."""

    model: str
    fingerprint: str
    context: Annotated[int, Meta(ge=1)]
    seed: int
    date: str
    tokens: list[int]
    reasoning: bool | None = None
    focus: bool = False
    engine: str | None = None  # not read, since the fingerprint covers it


class _Body(Body):
    input: Any = None
    documents: Any = None
    resume: _Resume | None = None


def is_json(payload: bytes) -> bool:
    return _bare(payload).startswith(b"{")


def identify(payload: bytes) -> str | int | None:
    """The request's id, if it can be read, for use in an error. Cheap even for an oversized payload."""
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(_bare(payload), type=_Named).id
    return None


def parse_request(data: bytes, depth: int = JSON_DEPTH) -> Request:
    """A JSON request over MQTT: a chat body, or `prompt`, which is a user's message unless `raw` is true.

    Without either, it may be the body of a request for embeddings or for reranking.
    """
    body = decode(data, _Body, depth)
    if body.prompt is None and body.messages is None and body.conversation is None:
        if body.documents is not None:
            ranking = decode(data, RerankBody, depth)
            return _ignoring(rerank_request(ranking), ranking, "top_n", "return_documents")
        if body.input is not None:
            return embedding_request(decode(data, EmbeddingBody, depth))
    request = _ignoring(_request(body), body, "input", "documents")
    if (resume := body.resume) is None:
        return request
    if body.conversation is not None:
        raise RequestError("a conversation's turn can't be resumed; send it again, with the same id")
    return replace(
        request,
        options=request.options
        | {name: getattr(resume, name) for name in ("seed", "date", "reasoning", "focus")},
        model=resume.model,
        fingerprint=resume.fingerprint,
        context=resume.context,
        sent=resume.tokens,
    )


def _request(body: Body) -> Request:
    if body.conversation is not None and body.prompt is None:
        body.messages = body.messages or []
    if (body.prompt is None) == (body.messages is None):
        raise RequestError("the request needs either `messages` or `prompt`, and not both")
    if body.raw:
        return request_from(body, raw_prompt(body))
    if body.prompt is None:
        return request_from(body, messages_of(body))
    if not isinstance(body.prompt, str):
        raise RequestError("`prompt` must be a string, unless `raw` is true")
    return request_from(body, conversation(body.prompt))


def _ignoring(request: Request, body: Struct, *names: str) -> Request:
    given = [name for name in names if getattr(body, name)]
    return replace(request, warnings=request.warnings + ignoring(given))


def _bare(payload: bytes) -> bytes:
    return payload.removeprefix(codecs.BOM_UTF8).lstrip()

"""Turns the JSON that comes over MQTT into requests."""

from edge.daemon.bodies import Body, decode
from edge.daemon.openai_requests import messages_of, raw_prompt, request_from
from edge.daemon.requests import Request, conversation
from edge.errors import RequestError


def parse_ask(data: bytes) -> Request:
    """A JSON request over MQTT: a chat body, or `prompt`, which is a user's message unless `raw` is true."""
    body = decode(data, Body)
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

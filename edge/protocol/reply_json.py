"""A reply's parts as JSON: how the daemon writes them and how the client reads them, on both transports.

Both directions follow the dataclasses in reply.py, so a field that is added there needs no change here.
"""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import msgspec

from edge.protocol.reply import Logprob, Piece, Usage

Json = dict[str, Any]

# Each transport has a place of its own for these fields of a piece.
_STANDARD = ("text", "tokens", "finish_reason", "usage", "reasoning", "engine", "logprobs", "tool_calls")


def encode_usage(usage: Usage, with_drafts: bool = True) -> Json:
    counts, total = asdict(usage), usage.prompt_tokens + usage.completion_tokens
    details = {"cached_tokens": counts.pop("cached_tokens")}
    drafts = {key: counts.pop(key) for key in ("drafted_tokens", "accepted_tokens")}
    counts |= {"total_tokens": total, "prompt_tokens_details": details}
    return counts | {"completion_tokens_details": drafts} if with_drafts else counts


def encode_logprobs(logprobs: Sequence[Logprob]) -> list[Json]:
    """OpenAI's entries for a chat, each with the token's `id` added."""
    return [_entry(each) | {"top_logprobs": [_entry(other) for other in each.top]} for each in logprobs]


def encode_extras(last: Piece, options: Json) -> Json:
    """The last piece's other fields, which are sent under their own names. `options` are the request's."""
    omitted: tuple[str, ...] = _STANDARD if "conversation" in options else (*_STANDARD, "dropped_messages")
    omitted += () if last.warnings else ("warnings",)
    extras = {each.name: getattr(last, each.name) for each in fields(last) if each.name not in omitted}
    return {name: msgspec.to_builtins(value) for name, value in extras.items() if value is not None}


def decode_piece(message: Json) -> Piece:
    """`message` has a piece's fields under their own names. Any other key is ignored."""
    usage = message.get("usage")
    nested = {
        "usage": usage
        and usage | usage["prompt_tokens_details"] | usage.get("completion_tokens_details", {}),
        "logprobs": [_logprob(entry) for entry in message.get("logprobs", ())],
    }
    return msgspec.convert({"tokens": []} | message | nested, Piece)


def _entry(each: Logprob) -> Json:
    return {"id": each.token, "token": each.text, "logprob": each.logprob, "bytes": list(each.data)}


def _logprob(entry: Json) -> Json:
    top = [_logprob(other) for other in entry.get("top_logprobs", ())]
    return {"token": entry["id"], "data": bytes(entry["bytes"]), "logprob": entry["logprob"], "top": top}

"""A reply in the shape of OpenAI's Responses API: a list of items, and the events that build it."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence

import msgspec

from edge.daemon.openai.replies import error_body
from edge.daemon.openai.responses_store import item_id
from edge.daemon.requests import Event, Served
from edge.errors import EdgeError
from edge.protocol.reply import Piece, ToolCall, Usage
from edge.protocol.reply_json import Json, encode_extras, encode_logprobs

# For each kind of item that holds text: its id's prefix, and the type of its one part.
_TEXT_ITEMS = {"reasoning": ("rs", "reasoning_text"), "message": ("msg", "output_text")}


class Response:
    """`settings` are the request's fields that it repeats. `keep` gets it once it is complete."""

    stream_type = "text/event-stream"

    def __init__(self, served: Served, *, settings: Json, keep: Callable[[Json], None]) -> None:
        self._served, self._keep = served, keep
        self._id = f"resp_{uuid.uuid4().hex}"
        self._fields = settings | {"created_at": int(time.time()), "status": "in_progress"}
        self._fields |= dict.fromkeys(("error", "incomplete_details", "usage"))
        self._output: list[Json] = []
        self._open: Json | None = None  # the last item, while it may get more text
        self._sequence = 0

    def whole(self, pieces: Sequence[Piece]) -> Json:
        for _ in self.events(pieces[0], 0):
            pass
        return self._body(self._output)

    def empty_chunk(self) -> bytes:
        created = b"" if self._sequence else self._event("response.created", response=self._body([]))
        return created + self._event("response.in_progress", response=self._body([]))

    def events(self, event: Event, index: int) -> Iterator[bytes]:
        if isinstance(event, EdgeError):
            error = {"code": event.code, "message": str(event)}
            self._fields |= {"status": "failed", "error": error}
            yield self._event("error", **error, param=None, **error_body(event))
            yield self._event("response.failed", response=self._body(self._output))
        elif isinstance(event, Piece):
            if event.reasoning:
                yield from self._add_text("reasoning", event.reasoning, [])
            ends_empty = event.usage and not (event.tool_calls or self._output)
            in_message = self._open is not None and self._open["type"] == "message"
            if event.text or ends_empty or (event.logprobs and in_message):
                yield from self._add_text("message", event.text, encode_logprobs(event.logprobs))
            if event.usage:
                yield from self._end(event, event.usage)

    def _end(self, last: Piece, usage: Usage) -> Iterator[bytes]:
        status = "completed" if last.finish_reason in ("stop", "tool_calls") else "incomplete"
        yield from self._close_text(status)
        for call in last.tool_calls:
            yield from self._add_call(call)
        self._fields |= encode_extras(last, self._served.request.options) | {
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if last.finish_reason == "length" else None,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},  # they are not counted apart
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
        }
        self._keep(body := self._body(self._output))
        yield self._event(f"response.{status}", response=body)

    def _add_text(self, kind: str, text: str, logprobs: list[Json]) -> Iterator[bytes]:
        prefix, part_type = _TEXT_ITEMS[kind]
        if self._open is None or self._open["type"] != kind:
            yield from self._close_text("completed")
            own: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            yield self._add_item(prefix, {"type": kind, "content": []} | own)
            self._open = self._output[-1]
            more: Json = {"annotations": [], "logprobs": []} if kind == "message" else {}
            self._open["content"] = [{"type": part_type, "text": ""} | more]
            yield self._in_part("content_part.added", part=self._open["content"][0])
        part = self._open["content"][0]
        part["text"] += text
        part.get("logprobs", []).extend(logprobs)
        yield self._in_part(f"{part_type}.delta", delta=text, logprobs=logprobs)

    def _close_text(self, status: str) -> Iterator[bytes]:
        if self._open is not None:
            part, self._open = self._open["content"][0], None
            yield self._in_part(f"{part['type']}.done", text=part["text"], logprobs=part.get("logprobs", []))
            yield self._in_part("content_part.done", part=part)
            yield self._close_item(status)

    def _add_call(self, call: ToolCall) -> Iterator[bytes]:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        yield self._add_item(
            "fc", {"type": "function_call", "call_id": call["id"], "name": name, "arguments": ""}
        )
        self._output[-1]["arguments"] = arguments
        yield self._in_item("function_call_arguments.delta", delta=arguments)
        yield self._in_item("function_call_arguments.done", name=name, arguments=arguments)
        yield self._close_item("completed")

    def _add_item(self, prefix: str, fields: Json) -> bytes:
        index = len(self._output)
        self._output.append({"id": item_id(prefix, self._id, index), "status": "in_progress"} | fields)
        return self._event("response.output_item.added", output_index=index, item=self._output[index])

    def _close_item(self, status: str) -> bytes:
        index = len(self._output) - 1
        self._output[index]["status"] = status
        return self._event("response.output_item.done", output_index=index, item=self._output[index])

    def _in_part(self, kind: str, /, **fields: object) -> bytes:
        return self._in_item(kind, content_index=0, **fields)

    def _in_item(self, kind: str, /, **fields: object) -> bytes:
        place = {"item_id": self._output[-1]["id"], "output_index": len(self._output) - 1}
        return self._event(f"response.{kind}", **place, **fields)

    def _event(self, kind: str, /, **fields: object) -> bytes:
        data = msgspec.json.encode({"type": kind, "sequence_number": self._sequence} | fields)
        self._sequence += 1
        return b"event: %s\ndata: %s\n\n" % (kind.encode(), data)

    def _body(self, output: list[Json]) -> Json:
        head = {
            "id": self._id,
            "object": "response",
            "model": self._served.model,
            "engine": self._served.engine,
        }
        return head | {"output": output} | self._fields

"""Valid bodies for each route, and ways to corrupt them. Some stay valid, and those must be answered."""

import base64
import json
from collections.abc import Collection
from copy import deepcopy
from random import Random
from typing import Any

from edge.daemon.config import Limits
from edge.protocol.images import data_url, image_part
from tools.stress import lineup
from tools.stress.malformed.images import damaged_image, valid_images

Json = dict[str, Any]
LIMITS = Limits()

_SCHEMA = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
_TOOLS = [{"type": "function", "function": {"name": "f", "parameters": _SCHEMA}}]
_CHAT = [{"role": "user", "content": "Hi"}]
_CALLED = [
    *_CHAT,
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": {"on": True}}}]},
    {"role": "tool", "tool_call_id": "1", "content": "ok"},
]
_SAMPLING = {"temperature": 0.5, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "presence_penalty": 0.5}
_OPTIONS = _SAMPLING | {"num_predict": 1, "num_ctx": 200, "seed": 1, "stop": ["x"], "repeat_penalty": 1.1}
_SHARED = _SAMPLING | {"max_tokens": 1, "model": "any", "seed": 1, "stop": ["x"], "stream": True, "n": 1}
_ACTION = {"action": "edit", "conversation": "c", "index": 0, "content": "Ho", "count": 1, "to": "d"}
_CHATS: list[Json] = [
    _SHARED | {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]},
    {"max_tokens": 1, "messages": _CALLED, "tools": _TOOLS, "tool_choice": _TOOLS[0]},
    {"max_tokens": 2, "messages": _CHAT, "response_format": {"type": "json_schema", "schema": _SCHEMA}},
    {"max_tokens": 1, "messages": _CHAT, "conversation": "c", "reasoning": {"effort": "low"}},
]
_TEXTS: list[Json] = [
    _SHARED | {"prompt": [5, 6], "raw": True, "logprobs": 2, "progress": True, "return_tokens": True},
    {"max_tokens": 2, "prompt": "Hi", "regex": "[ab]+"},
    {"max_tokens": 2, "prompt": "Hi", "choices": ["a", "b"]},
]
_IMAGE = base64.b64encode(valid_images()[0]).decode()
_URL = data_url(valid_images()[0])
_SHOWN = [{"role": "user", "content": [image_part(_URL, "low"), {"type": "text", "text": "Hi"}]}]
_SEEING: list[Json] = [
    {"max_tokens": 1, "messages": _SHOWN, "stream": True},
    {"max_tokens": 1, "messages": _CHAT, "images": [_IMAGE, _URL], "choices": ["a", "b"]},
]
_FUNCTION = {"type": "function", "name": "f", "parameters": _SCHEMA}
_ITEMS = [
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
    {"type": "function_call", "call_id": "1", "name": "f", "arguments": '{"on": true}'},
    {"type": "function_call_output", "call_id": "1", "output": "ok"},
]
_RESPONSE = {"max_output_tokens": 1, "instructions": "Be", "store": True, "metadata": {"a": "b"}}
_RESPONSE_FORMAT = {"format": {"type": "json_schema", "name": "n", "schema": _SCHEMA}}
_INPUT_IMAGE = {"type": "input_image", "image_url": _URL, "detail": "auto"}
_EMBEDDING = {"input": ["Hi", "é"], "dimensions": 2, "truncate": True}
_EMBEDDINGS: list[Json] = [_EMBEDDING, {"input": "Hi", "encoding_format": "base64", "prefix": None}]
_RERANKING = {"query": "Hi", "documents": ["a", {"text": "b"}], "top_n": 1, "return_documents": True}
_RESUME = {"model": "m", "fingerprint": "0", "context": 99, "seed": 1, "date": "2026-01-02", "tokens": [5]}
_DELIVERIES: list[Json] = [
    {"id": "1", "max_packet": 500, "expires_in": 600},
    {"id": 1, "resumable": True, "expires_at": 9e9},
]


def _for(models: Collection[str], *bodies: Json) -> list[Json]:
    """Each body once, with a list of the models that it suits. `addressed` picks from that."""
    return [body | {"model": list(models)} for body in bodies]


def addressed(body: Json) -> list[Json]:
    models = body.get("model")
    return [body | {"model": name} for name in models] if isinstance(models, list) else [body]


_ALL_CHATS = [
    *_CHATS,
    *_for(lineup.CHATTING, *_CHATS[1:], _CHATS[1] | {"max_tokens": 24, "reasoning": False}),
    *_for(lineup.GENERATING, _CHATS[0]),
    *_for(lineup.SEEING, *_SEEING),
]
_ALL_TEXTS = [*_TEXTS, *_for(lineup.GENERATING, *_TEXTS)]
ROUTES: dict[str, list[Json]] = {
    "/v1/chat/completions": _ALL_CHATS,
    "/v1/completions": _ALL_TEXTS,
    "/v1/responses": [
        _RESPONSE | {"input": "Hi", "text": _RESPONSE_FORMAT, "include": [], "truncation": "auto"},
        _RESPONSE | {"input": [{"type": "item_reference", "id": "msg_1"}], "previous_response_id": "resp_1"},
        *_for(lineup.CHATTING, _RESPONSE | {"input": _ITEMS, "tools": [_FUNCTION], "stream": True}),
        *_for(lineup.SEEING, _RESPONSE | {"input": [{"role": "user", "content": [_INPUT_IMAGE]}]}),
    ],
    "/v1/embeddings": _for(lineup.EMBEDDING, *_EMBEDDINGS),
    "/v1/rerank": _for(lineup.RERANKING, _RERANKING),
    "/api/embed": _for(lineup.EMBEDDING, _EMBEDDING | {"keep_alive": "5m", "options": {"num_ctx": 99}}),
    "/api/embeddings": _for(lineup.EMBEDDING, {"prompt": "Hi"}),
    "/v1/conversations": [_ACTION, _ACTION | {"action": "fork"}, _ACTION | {"action": "rollback"}],
    "/api/chat": [
        {"model": "any", "messages": _CALLED, "tools": _TOOLS, "options": _OPTIONS, "think": False},
        {"messages": _CHAT, "format": _SCHEMA, "options": _OPTIONS, "stream": False, "keep_alive": "1s"},
        *_for(lineup.SEEING, {"messages": [_CHAT[0] | {"images": [_IMAGE]}], "options": {"num_predict": 1}}),
    ],
    "/api/generate": [
        {"prompt": "Hi", "system": "Be", "format": "json", "options": _OPTIONS, "top_logprobs": 1},
        *_for(lineup.SEEING, {"prompt": "Hi", "images": [_IMAGE], "options": {"num_predict": 1}}),
    ],
    "/api/show": [{"model": "any"}, *_for(lineup.MODELS, {"verbose": True})],
    "/api/v1/generate": [
        _SAMPLING | {"prompt": "Hi", "max_length": 1, "max_context_length": 99, "stop_sequence": ["x"]},
        {"prompt": "Hi", "max_length": 1, "rep_pen": 1.1, "sampler_seed": 1, "memory": "Be"},
    ],
}
_ASKED: list[Json] = [
    *(*_ALL_CHATS, *_ALL_TEXTS, _ACTION, _TEXTS[0] | {"resume": _RESUME}),
    *(*_for(lineup.EMBEDDING, *_EMBEDDINGS), *_for(lineup.RERANKING, _RERANKING)),
]
ASKS = [delivery | each for delivery in _DELIVERIES for each in _ASKED]

_ODD_VALUES: list[Any] = [
    *(None, True, False, 0, -1, 1, 3, 2**31, 2**63, 2**64, -(2**63) - 1, 10**400, 0.5, -0.0, 1e308, 5e-324),
    *(float("nan"), float("inf"), "", " ", "\0", "\ud800", "é🙂\u202e", "<|im_end|>", "../../x", "a/#"),
    *("{{ 1 }}", "%s{0}", "\r\n", "(", "a" * 5000),
    *([], [[]], [None], [-1], [10**30], ["", ""], {}, {"": {}}, {"type": 7}),
    *("data:", "data:image/png;base64,", "data:;base64,=", "<|image|>", "<|image_pad|>", "<image>", '<|"|>'),
]
_KEYWORDS = (
    *("type", "properties", "required", "items", "prefixItems", "enum", "const", "anyOf", "oneOf", "allOf"),
    *("$ref", "$defs", "pattern", "format", "minimum", "exclusiveMaximum", "multipleOf", "minItems"),
    *("maxItems", "uniqueItems", "minLength", "additionalProperties", "patternProperties", "x-guidance"),
    "minProperties",
)
_WORDS = ("object", "array", "string", "number", "integer", "#", "#/$defs/a", "#/items", "a", "date")
_LONG_ATOMS = ("{9}", "{99999}", "{2,1}", "(?i)", "(?=", r"\p{L}", r"\xff", "[^", "(?-u:")
_ATOMS = (*'ab.^$|()[]{}*+?\\/"\n', *_LONG_ATOMS)
_BYTES = (b"\xff", b"\xc3", b"\0", b"\xef\xbb\xbf", b"9" * 5000, *rb'" \ \u { ] , 1e999'.split())


def corrupted(random: Random, valid: Json) -> tuple[str, bytes]:
    """The kind of fault, and the body."""
    ways = {_values: 50, _bytes: 24, _form: 14, _oversized: 6, _nested: 6, _costly: 0.2, _other_model: 4}
    ways[_image] = 60 * bool(_image_places(valid))
    [way] = random.choices(list(ways), list(ways.values()))
    result = way(random, deepcopy(valid))
    return way.__name__[1:], result if isinstance(result, bytes) else json.dumps(result).encode()


def _places(value: Any) -> list[tuple[Any, Any]]:
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in ((value, key), *_places(value[key]))]


def _image_places(body: Json) -> list[tuple[Any, Any]]:
    return [(holder, key) for holder, key in _places(body) if holder[key] in (_IMAGE, _URL)]


def _image(random: Random, body: Json) -> Json:
    holder, key = random.choice(_image_places(body))
    url = data_url(damaged_image(random))
    holder[key] = url if holder[key] == _URL else url.partition(",")[2]
    return body


def _other_model(random: Random, body: Json) -> Json:
    """Such as an encoder for a chat, or one that can't see for an image."""
    return body | {"model": random.choice(list(lineup.MODELS))}


def _values(random: Random, body: Json) -> Json:
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        holder, key = random.choice(_places(body) or [(body, "prompt")])
        if isinstance(holder, dict) and key in holder and random.random() < 0.1:
            del holder[key]
        else:
            holder[key] = deepcopy(random.choice(_ODD_VALUES))
    return body


def _bytes(random: Random, body: Json) -> bytes:
    text = json.dumps(body)
    data, at = text.encode(), random.randrange(len(text))
    return random.choice(
        [
            data[:at],
            data[:at] + random.choice(_BYTES) + data[at:],
            data[:at] + random.randbytes(1) + data[at + 1 :],
            data[:at] + data[at + random.randint(1, 20) :],
            data + data,
            text.encode("utf-16"),
            b"{" + random.randbytes(at),
        ]
    )


def _with_form(random: Random, body: Json, name: str, form: Any) -> Json:
    body = {key: value for key, value in body.items() if key not in ("regex", "choices", "response_format")}
    if name == "schema" and "tools" in body and random.random() < 0.7:
        return body | {"tools": [{"function": {"name": "f", "parameters": form}}]}
    return body | {"format" if "options" in body else name: form}


def _form(random: Random, body: Json) -> Json:
    def part(depth: int) -> Any:
        if depth == 0 or random.random() < 0.4:
            return random.choice(_WORDS if random.random() < 0.6 else _ODD_VALUES)
        return [part(depth - 1), schema(depth - 1)] if random.random() < 0.4 else schema(depth - 1)

    def schema(depth: int) -> Json:
        return {random.choice(_KEYWORDS): part(depth) for _ in range(random.randint(1, 4))}

    if random.random() < 0.25:
        return _with_form(random, body, "regex", "".join(random.choices(_ATOMS, k=random.randint(1, 8))))
    return _with_form(random, body, "schema", schema(3))


def _costly(random: Random, body: Json) -> Json:
    """A grammar that is small enough for every size limit, but very slow to compile."""
    chain = {str(number): {"items": {"$ref": f"#/$defs/{number + 1}"}} for number in range(3000)}
    forms: list[tuple[str, Any]] = [
        ("regex", "((a{1000}){1000}){1000}"),
        ("regex", "a?" * 20_000),
        ("schema", {"$defs": chain | {"3000": {}}, "$ref": "#/$defs/0"}),
        ("schema", {"allOf": [{"type": "string", "pattern": f"a.{{{number}}}b"} for number in range(40)]}),
        ("schema", {"type": "array", "minItems": 10**9, "items": {"const": 1}}),
    ]
    return _with_form(random, body, *random.choice(forms))


def _oversized(random: Random, body: Json) -> Json:
    """Past one limit or another: the request's, the schema's, the context, or a count."""
    if random.random() < 0.2:
        return _with_form(random, body, "schema", {"description": "a" * LIMITS.schema_bytes})
    holder, key = random.choice(_places(body))
    size = random.choice([LIMITS.request_bytes // 8, LIMITS.request_bytes - 2000, LIMITS.request_bytes + 1])
    item = next(iter(holder[key]), 0) if isinstance(holder[key], list) else None
    holder[key] = "a " * (size // 2) if item is None else [item] * (size // (len(json.dumps(item)) + 2))
    return body


def _nested(random: Random, body: Json) -> bytes:
    holder, key = random.choice(_places(body))
    holder[key] = "HERE"
    depth = random.choice([LIMITS.json_depth - 6, LIMITS.json_depth + 1, 1000, 100_000])
    opening, closing = random.choice([("[", "]"), ('{"items":', "}")])
    return json.dumps(body).replace('"HERE"', opening * depth + "{}" + closing * depth).encode()

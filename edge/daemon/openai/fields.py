"""Fits a request's JSON to its struct, in any dialect: `12.0` becomes 12, and unknown fields are named."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from msgspec import inspect

_MOST_NAMED = 10

# Fields that Edge doesn't read, and that could not change an answer. They are ignored without a word.
_HARMLESS = {
    # OpenAI's, for billing, logging and caching, and what a client repeats from an earlier reply.
    *("user", "metadata", "store", "service_tier", "safety_identifier", "prediction", "cache_control"),
    *("prompt_cache_key", "prompt_cache_retention", "include_obfuscation", "max_tool_calls", "strict"),
    *("id", "index", "type", "status", "phase", "annotations", "logprobs", "parsed", "parsed_arguments"),
    *("encrypted_content", "summary", "generate_summary"),
    # Ollama's, llama.cpp's and KoboldAI's, for how a model runs.
    *("num_gpu", "main_gpu", "num_thread", "num_batch", "numa", "low_vram", "use_mmap", "use_mlock"),
    *("keep_alive", "insecure", "cache_prompt", "id_slot", "timings_per_token", "quiet", "genkey"),
    # The envelope of an MQTT request, which is read apart from its body.
    *("max_packet", "expires_in", "expires_at", "resumable"),
}
# Sampling that Edge doesn't have, with the value that turns each kind off.
_OFF = {"typical_p": 1, "typical": 1, "tfs_z": 1, "tfs": 1, "repetition_penalty": 1, "length_penalty": 1}
_OFF |= dict.fromkeys(("mirostat", "top_a", "dry_multiplier", "xtc_probability", "dynatemp_range"), 0)

_info = cache(inspect.type_info)


def fitted(value: Any, kind: type) -> tuple[Any, list[str]]:
    """Decoded JSON with an int for each whole float where `kind` wants one, and the fields that `kind` lacks.

    What `kind` leaves untyped, such as a schema, stays as it was written.
    """
    ignored: list[str] = []
    return _fitted(value, _info(kind), "", ignored), ignored


def ignoring(names: Sequence[str]) -> list[str]:
    """The warning for fields that were ignored, if there are any."""
    if not (names := list(dict.fromkeys(names))):
        return []
    listed = ", ".join(f"`{ascii(name[:60])[1:-1]}`" for name in names[:_MOST_NAMED])
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return [f"Edge ignored {listed}{more}, which might have changed the answer."]


def _fitted(value: Any, kind: inspect.Type, where: str, ignored: list[str]) -> Any:
    kinds = kind.types if isinstance(kind, inspect.UnionType) else (kind,)
    for each in kinds:
        if isinstance(value, float) and isinstance(each, inspect.IntType) and value.is_integer():
            return int(value)
        if isinstance(value, list) and isinstance(each, inspect.ListType):
            return [
                item if isinstance(item, int | str) else _fitted(item, each.item_type, where, ignored)
                for item in value
            ]
        if isinstance(value, dict) and isinstance(each, inspect.StructType):
            return _fitted_struct(value, each, where, ignored)
    return value


def _fitted_struct(value: Mapping[str, Any], kind: inspect.StructType, where: str, ignored: list[str]) -> Any:
    types, known = {field.encode_name: field.type for field in kind.fields}, {}
    for name, item in value.items():
        if name in types:
            known[name] = _fitted(item, types[name], f"{where}{name}.", ignored)
        elif _could_matter(name, item):
            ignored.append(where + name)
    return known


def _could_matter(name: str, value: Any) -> bool:
    is_empty = value is None or value is False or value in ("", [], {})
    return not (is_empty or name in _HARMLESS or value == _OFF.get(name))

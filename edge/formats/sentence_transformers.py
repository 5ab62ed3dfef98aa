"""Reads what the sentence-transformers library saves beside a model: how its states become one vector."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edge.errors import ModelError, UnsupportedError
from edge.formats.file_names import POOLING_CONFIG
from edge.formats.files import read_json

FILES = ("modules.json", POOLING_CONFIG, "sentence_bert_config.json", "config_sentence_transformers.json")
_POOLINGS = {"cls_token": "first", "cls": "first", "mean_tokens": "mean", "mean": "mean", "lasttoken": "last"}


class Embedding(NamedTuple):
    """The defaults are the library's, for a folder that has none of its files."""

    pooling: str = "mean"  # of the tokens' states, or else the "first" or "last" token's state
    normalised: bool = False
    longest: int | None = None  # tokens
    prefixes: Mapping[str, str] = {}  # by purpose, such as "query"
    default_prefix: str | None = None


class _Module(msgspec.Struct):
    type: str


class _Settings(msgspec.Struct):
    max_seq_length: int | None = None
    do_lower_case: bool = False
    prompts: dict[str, str] = {}
    default_prompt_name: str | None = None


def read_embedding(folder: Path) -> Embedding:
    if not (folder / "modules.json").exists():
        return Embedding()
    try:
        listed = msgspec.json.decode((folder / "modules.json").read_text("utf-8-sig"), type=list[_Module])
        settings = msgspec.convert(_optional(folder / FILES[2]) | _optional(folder / FILES[3]), _Settings)
    except (OSError, msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise ModelError(f"{folder}: its sentence-transformers files are malformed: {error}") from error
    modules = {module.type.rpartition(".")[2] for module in listed}
    if others := modules - {"Transformer", "Pooling", "Normalize"}:
        raise UnsupportedError(f"{folder}: Edge can't run the module {min(others)} of modules.json")
    if settings.do_lower_case:
        raise UnsupportedError(f"{folder}: Edge can't apply do_lower_case of {FILES[2]}")
    if settings.default_prompt_name not in (None, *settings.prompts):
        raise ModelError(f"{folder}: default_prompt_name is not among the prompts of {FILES[3]}")
    pooling = _pooling(folder / POOLING_CONFIG) if "Pooling" in modules else "mean"
    prefixes = settings.prompts
    return Embedding(
        pooling, "Normalize" in modules, settings.max_seq_length, prefixes, settings.default_prompt_name
    )


def _pooling(path: Path) -> str:
    config = read_json(path)
    modes = [
        key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]
    ]
    modes = modes or [str(config.get("pooling_mode"))]
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        raise UnsupportedError(f"{path}: Edge can't pool by {' and '.join(modes)}")
    if config.get("include_prompt") is False:
        raise UnsupportedError(f"{path}: Edge can't leave a prefix out of the pooling (include_prompt)")
    return _POOLINGS[modes[0]]


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}

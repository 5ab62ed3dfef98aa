"""Reads what the sentence-transformers library saves beside a model: how its states become one vector."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from edge.errors import ModelError, UnsupportedError
from edge.formats.checkpoint import Checkpoint
from edge.formats.file_names import DENSE_FOLDERS, MODULE_FILES, POOLING_CONFIG
from edge.formats.files import read_json
from edge.formats.safetensors import WEIGHTS, read_tensors

_MODULES, _LIMITS, _PROMPTS = "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"
FILES = (_MODULES, _LIMITS, _PROMPTS, *MODULE_FILES)
_ORDER = ("Transformer", "Pooling", "Dense", "Normalize")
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
    path: str = ""

    @property
    def kind(self) -> str:
        return self.type.rpartition(".")[2]


class _Settings(msgspec.Struct):
    max_seq_length: Annotated[int, msgspec.Meta(gt=0)] | None = None
    do_lower_case: bool = False
    prompts: dict[str, str] = {}
    default_prompt_name: str | None = None


def pools(folder: Path) -> bool:
    return any(module.kind == "Pooling" for module in _modules(folder))


def read_embedding(folder: Path) -> Embedding:
    if not (modules := [module.kind for module in _modules(folder)]):
        return Embedding()
    try:
        settings = msgspec.convert(_optional(folder / _LIMITS) | _optional(folder / _PROMPTS), _Settings)
    except msgspec.MsgspecError as error:
        raise ModelError(f"{folder}: its sentence-transformers files are malformed: {error}") from error
    if others := set(modules) - set(_ORDER):
        raise UnsupportedError(f"{folder}: Edge can't run the module {min(others)} of {_MODULES}")
    if modules != sorted(modules, key=_ORDER.index):
        raise UnsupportedError(f"{folder}: Edge runs modules only in the order {', '.join(_ORDER)}")
    if settings.do_lower_case:
        raise UnsupportedError(f"{folder}: Edge can't apply do_lower_case of {_LIMITS}")
    if settings.default_prompt_name not in (None, *settings.prompts):
        raise ModelError(f"{folder}: default_prompt_name is not among the prompts of {_PROMPTS}")
    pooling = _pooling(folder / POOLING_CONFIG) if "Pooling" in modules else "mean"
    prefixes = settings.prompts
    return Embedding(
        pooling, "Normalize" in modules, settings.max_seq_length, prefixes, settings.default_prompt_name
    )


def read_dense(folder: Path) -> list[tuple[Checkpoint, bool]]:
    """Each Dense module, and whether it ends in tanh."""
    paths, found = tuple(module.path for module in _modules(folder) if module.kind == "Dense"), []
    if paths != DENSE_FOLDERS[: len(paths)]:
        raise UnsupportedError(f"{folder}: Edge reads Dense modules only from {' and '.join(DENSE_FOLDERS)}")
    for path in map(folder.joinpath, paths):
        config = read_json(path / "config.json")
        activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
        if activation not in ("Identity", "Tanh"):
            raise UnsupportedError(f"{path}: Edge can't run a Dense module with the activation {activation}")
        if config.get("use_residual"):
            raise UnsupportedError(f"{path}: Edge can't run a Dense module with use_residual")
        module = Checkpoint("safetensors", path, "dense", config, read_tensors(path / WEIGHTS))
        found.append((module, activation == "Tanh"))
    return found


def _modules(folder: Path) -> list[_Module]:
    if not (path := folder / _MODULES).exists():
        return []
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=list[_Module])
    except (OSError, msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise ModelError(f"{folder}: its sentence-transformers files are malformed: {error}") from error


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

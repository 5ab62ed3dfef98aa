"""Turns what a user typed into the files of a model."""

import hashlib
import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edge.errors import ModelError
from edge.formats.checkpoint import Checkpoint
from edge.formats.gguf import gguf_name, gguf_parts, read_gguf
from edge.formats.hub import hub_folder
from edge.formats.safetensors import read_safetensors

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".gguf", ".safetensors", ".bin")
_FOLDER_SUFFIXES = (".safetensors", ".json", ".jinja")  # the files of a folder that make the model


@dataclass(frozen=True)
class Source:
    format: Literal["gguf", "safetensors"]
    path: Path  # the (first) file, or the folder
    name: str
    stamp: str  # changes when the size or modification time of any of the model's files does

    def read(self) -> Checkpoint:
        return read_gguf(self.path) if self.format == "gguf" else read_safetensors(self.path)


def resolve(source: str | os.PathLike[str]) -> Source:
    """Find a model, and download it if need be. No file of it is opened."""
    if not isinstance(source, str | os.PathLike) or not (text := os.fspath(source)) or "\0" in text:
        raise ModelError(f"a model is a GGUF file, a safetensors folder or a hub name, not {source!r}")
    path = Path(os.path.expanduser(text)).absolute()
    if isinstance(source, str) and _is_hub_name(source) and not os.path.lexists(path):
        path = hub_folder(source)
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            return _folder(path.resolve())
        if not stat.S_ISREG(mode):
            raise ModelError(f"{path} is not a regular file or a folder")
        if path.suffix in _FOLDER_SUFFIXES:
            raise ModelError(f"{path} is only one file of a model; give its folder, {path.parent}")
        parts = gguf_parts(path)
        return Source("gguf", parts[0], gguf_name(path), _stamp(parts))
    except FileNotFoundError:
        raise ModelError(
            f"{text}: no such file or folder; a model is a GGUF file, a safetensors folder,"
            " or a hub name such as owner/model"
        ) from None
    except OSError as error:
        raise ModelError(f"can't read {path}: {error.strerror}") from error


def _is_hub_name(text: str) -> bool:
    return bool(_HUB_NAME.fullmatch(text)) and not text.endswith(_FILE_SUFFIXES)


def _folder(path: Path) -> Source:
    files = sorted(file for file in path.iterdir() if file.suffix in _FOLDER_SUFFIXES)
    # In huggingface_hub's own cache, a model is in models--OWNER--NAME/snapshots/COMMIT.
    name = path.parents[1].name.rpartition("--")[2] if path.parent.name == "snapshots" else path.name
    return Source("safetensors", path, name, _stamp(files))


def _stamp(files: list[Path]) -> str:
    # A file that is missing changes the stamp too. The reader says which, if it matters.
    states = [(file.stat(), file.resolve()) for file in files if file.exists()]
    facts = [(str(path), state.st_size, state.st_mtime_ns) for state, path in states]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()

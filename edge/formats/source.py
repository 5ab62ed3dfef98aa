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
from edge.formats.files import first_bytes
from edge.formats.gguf import gguf_name, gguf_parts, read_gguf
from edge.formats.hub import hub_folder
from edge.formats.rwkv import MAGIC, read_rwkv
from edge.formats.safetensors import read_safetensors

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".gguf", ".safetensors", ".bin", ".pth")
_FOLDER_SUFFIXES = (".safetensors", ".json", ".jinja")  # the files of a folder that make the model
_PYTORCH = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")  # torch.save's zip archive, and its older pickle
_READERS = {"gguf": read_gguf, "rwkv": read_rwkv, "safetensors": read_safetensors}
KINDS = "a GGUF or rwkv.cpp file, a safetensors folder or a hub name"


@dataclass(frozen=True)
class Source:
    is_folder: bool
    path: Path  # the (first) file, or the folder
    name: str
    stamp: str  # changes when the size or modification time of any of the model's files does

    @property
    def format(self) -> Literal["gguf", "safetensors", "rwkv"]:
        """A file's first bytes decide, since .bin can be anything. So this opens it."""
        if self.is_folder:
            return "safetensors"
        start = first_bytes(self.path, len(MAGIC))
        if start in _PYTORCH:
            raise ModelError(
                f"{self.path} is a PyTorch checkpoint or another zip archive, which Edge doesn't read; use a"
                " GGUF file or a safetensors folder, or for RWKV, what rwkv.cpp's converter makes of it"
            )
        return "rwkv" if start == MAGIC else "gguf"

    def read(self) -> Checkpoint:
        return _READERS[self.format](self.path)


def resolve(source: str | os.PathLike[str]) -> Source:
    """Find a model, and download it if need be. No file of it is opened."""
    if not isinstance(source, str | os.PathLike) or not (text := os.fspath(source)) or "\0" in text:
        raise ModelError(f"a model is {KINDS}, not {source!r}")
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
        return Source(False, parts[0], gguf_name(path).removesuffix(".bin"), stamp_of(parts))
    except FileNotFoundError:
        raise ModelError(f"{text}: no such file or folder; a model is {KINDS} such as owner/model") from None
    except OSError as error:
        raise ModelError(f"can't read {path}: {error.strerror}") from error


def _is_hub_name(text: str) -> bool:
    return bool(_HUB_NAME.fullmatch(text)) and not text.endswith(_FILE_SUFFIXES)


def _folder(path: Path) -> Source:
    files = sorted(file for file in path.iterdir() if file.suffix in _FOLDER_SUFFIXES)
    # In huggingface_hub's own cache, a model is in models--OWNER--NAME/snapshots/COMMIT.
    name = path.parents[1].name.rpartition("--")[2] if path.parent.name == "snapshots" else path.name
    return Source(True, path, name, stamp_of(files))


def stamp_of(files: list[Path]) -> str:
    # A file that is missing changes the stamp too. The reader says which, if it matters.
    states = [(file.stat(), file.resolve()) for file in files if file.exists()]
    facts = [(str(path), state.st_size, state.st_mtime_ns) for state, path in states]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()

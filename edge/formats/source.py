"""A model's files on disk. They are not opened until their format or contents are asked for."""

import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from edge.errors import ModelError, UnsupportedError
from edge.formats import ollama_gguf, ollama_tower
from edge.formats.checkpoint import Checkpoint
from edge.formats.file_names import FOLDER_SUFFIXES, files_of, gguf_name, gguf_parts, stamp_of
from edge.formats.files import first_bytes
from edge.formats.gguf import read_gguf
from edge.formats.plan import parse_quant
from edge.formats.rwkv import MAGIC, read_rwkv
from edge.formats.safetensors import only_an_adapter, read_safetensors
from edge.formats.source_key import source_key

DEFAULT_QUANT = "Q8_0"  # for safetensors; a file runs as it is stored

_PYTORCH = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")  # torch.save's zip archive, and its older pickle
_READERS = {"gguf": read_gguf, "rwkv": read_rwkv, "safetensors": read_safetensors}


@dataclass(frozen=True)
class Source:
    is_folder: bool
    path: Path  # the (first) file, or the folder
    name: str
    stamp: str  # changes when the size or modification time of any of the model's files does
    quant: str | None  # the quantisation to pack it in, from the name's tag, the keyword or the default
    tower: bool = False  # it stands for the vision tower in these files

    @property
    def key(self) -> str:
        """Names the model's files in the cache. It is the same for every spelling of its path."""
        return source_key(self.path.resolve())

    @property
    def format(self) -> Literal["gguf", "safetensors", "rwkv"]:
        """This opens the file to read its first bytes, since a .bin file can be in any format."""
        if self.is_folder:
            return "safetensors"
        start = first_bytes(self.path, len(MAGIC))
        if start in _PYTORCH:
            raise ModelError(
                f"{self.path} is a PyTorch checkpoint or another zip archive, which Edge doesn't read; use a"
                " GGUF file or a safetensors folder, or for RWKV, what rwkv.cpp's converter makes of it"
            )
        return "rwkv" if start == MAGIC else "gguf"

    @cached_property
    def checkpoint(self) -> Checkpoint:
        """The parsed headers and mapped tensors. The files are read the first time that this is used."""
        return (ollama_tower.vision_tower if self.tower else ollama_gguf.language_model)(self._stored)

    @property
    def in_ollamas_dialect(self) -> bool:
        """Whether llama.cpp would refuse or misread it. Only a file with the name of a blob is opened."""
        if not self.path.resolve().name.startswith("sha256-"):
            return False
        try:
            return self.checkpoint is not self._stored
        except UnsupportedError:
            return True

    @cached_property
    def _stored(self) -> Checkpoint:
        checkpoint = _READERS[self.format](self.path)
        if checkpoint.metadata.get("general.type") == "adapter":
            raise only_an_adapter(self.path)
        return checkpoint


def source_at(path: Path, quant: str | None) -> Source:
    quant = parse_quant(quant)
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            path = path.resolve()
            return source_of(True, path, stamp_of(files_of(path)), quant)
        if not stat.S_ISREG(mode):
            raise ModelError(f"{path} is not a regular file or a folder")
        if path.suffix in FOLDER_SUFFIXES:
            raise ModelError(f"{path} is only one file of a model; give its folder, {path.parent}")
        parts = gguf_parts(path)
        return source_of(False, parts[0], stamp_of(parts), quant)
    except OSError as error:
        raise ModelError(f"can't read {path}: {error.strerror}") from error


def source_of(is_folder: bool, path: Path, stamp: str, quant: str | None) -> Source:
    """The files needn't exist."""
    if not is_folder:
        return Source(False, path, gguf_name(path).removesuffix(".bin"), stamp, quant)
    # In huggingface_hub's own cache, a model is in models--OWNER--NAME/snapshots/COMMIT.
    name = path.parents[1].name.rpartition("--")[2] if path.parent.name == "snapshots" else path.name
    return Source(True, path, name, stamp, quant or DEFAULT_QUANT)

"""What the names of a model's files tell. The daemon imports this, so it must not need NumPy."""

import hashlib
import os
import re
from pathlib import Path

FOLDER_SUFFIXES = (".safetensors", ".json", ".jinja")  # the files of a folder that make the model
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"  # PEFT's
POOLING_CONFIG = "1_Pooling/config.json"  # sentence-transformers'
DENSE_FOLDERS = ("2_Dense", "3_Dense")  # and its Dense modules'
MODULE_FILES = (
    POOLING_CONFIG,
    *(f"{folder}/{file}" for folder in DENSE_FOLDERS for file in ("config.json", "model.safetensors")),
)
TAG = re.compile(
    r"(?<![A-Z0-9])(?:UD-)?(?:[IT]?Q\d|BF16|FP?16|FP?32|(?:MX|NV)FP4)(?:_[A-Z0-9]+)*(?![A-Z0-9])"
)

_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")


def gguf_parts(path: Path) -> list[Path]:
    """All the files of the model that `path` is one of, going by its name."""
    match = _PART.fullmatch(path.name)
    if not match or not 1 <= int(match[2]) <= int(match[3]):
        return [path]
    return [path.with_name(f"{match[1]}-{i + 1:05}-of-{match[3]}.gguf") for i in range(int(match[3]))]


def gguf_name(path: Path) -> str:
    match = _PART.fullmatch(path.name)
    return match[1] if match else path.name.removesuffix(".gguf")


def files_of(path: Path) -> list[Path]:
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if file.suffix in FOLDER_SUFFIXES)
        return files + [path / name for name in MODULE_FILES if (path / name).exists()]
    return gguf_parts(path)


def tag_of(file: str) -> str | None:
    """The quantisation that a file's name, or else its folder's, ends with."""
    tags = TAG.findall(file.upper())
    return tag_spelling(tags[-1]) if tags else None


def tag_spelling(tag: str) -> str:
    return re.sub("^FP", "F", str(tag).upper())


def split_path(text: str) -> tuple[Path, str | None]:
    """A path may end in a quantisation, as a hub name does, unless a file has that very name."""
    whole = Path(os.path.expanduser(text)).absolute()
    match = re.fullmatch(r"(.+):(\w+)", str(whole), re.DOTALL)
    if match and tag_of(match[2]) and not os.path.lexists(whole):
        return Path(match[1]), match[2]
    return whole, None


def stamp_of(files: list[Path]) -> str:
    """A hash that changes when any of the files is modified, moved or removed."""
    states = [(file.stat(), file.resolve()) for file in files if file.exists()]
    facts = [(str(path), state.st_size, state.st_mtime_ns) for state, path in states]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()

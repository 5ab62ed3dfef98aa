"""Where a model's packed file is in the cache, and whether it is still good."""

import hashlib
import os
from pathlib import Path

from edge.errors import ModelError
from edge.formats.file_names import stamp_of
from edge.formats.packed import Origin, Packed, read_packed
from edge.formats.source import Source
from edge.store.folders import packed_dir, prefixes_dir


def find_packed(source: Source, tokenizer: str | None) -> Packed | None:
    def read(quant: str | None) -> Packed | None:
        origin = origin_of(source, quant, tokenizer)
        return read_packed(packed_path(source, origin), source.name, origin)

    packed = read(source.quant)
    if packed is None and source.quant is not None and not source.is_folder:
        stored = read(None)  # a file that already has the requested quantisation is packed as it is stored
        return stored if stored and stored.quant == source.quant else None
    return packed


def origin_of(source: Source, quant: str | None, tokenizer: str | None) -> Origin:
    real = os.fsencode(source.path.resolve())
    if tokenizer is None:
        return Origin(real, source.stamp, quant, tower=source.tower)
    path = Path(os.path.expanduser(tokenizer))
    try:
        stamp = stamp_of(sorted(path.iterdir()) if path.is_dir() else [path])
    except OSError as error:
        raise ModelError(f"can't read the tokenizer {path}: {error.strerror}") from error
    # A word without a slash may be a built-in tokenizer's name, such as "world", so it is kept as it is.
    name = os.path.abspath(path) if os.sep in tokenizer else tokenizer
    return Origin(real, source.stamp, quant, os.fsencode(name), stamp)


def packed_path(source: Source, origin: Origin) -> Path:
    variant = (origin.quant or "stored") + "-tower" * origin.tower
    if origin.tokenizer is not None:
        variant += "-" + hashlib.sha256(origin.tokenizer).hexdigest()[:8]
    return packed_dir() / f"{source.path.resolve().name[:48]}.{source.key}.{variant}.edge"


def sketch_path(packed: Path) -> Path:
    return packed.with_suffix(".sketch")


def replies_path(packed: Path) -> Path:
    """The model's memory of replies, which is part of the disk cache."""
    return prefixes_dir() / f"{packed.stem}.replies"

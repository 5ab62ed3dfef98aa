"""Packs a model's weights into the cache, or finds that they are packed already."""

import hashlib
import os
from pathlib import Path

from edge.errors import EdgeError, ModelError
from edge.formats.file_names import stamp_of
from edge.formats.packed import Origin, Packed, read_origin, read_packed, write_packed
from edge.formats.plan import plan
from edge.formats.source import Source
from edge.store.locate import ModelFiles, locate
from edge.util.lock import writing_in
from edge.util.paths import cache_dir


def prepare(
    name: str | os.PathLike[str], quant: str | None = None, tokenizer: str | os.PathLike[str] | None = None
) -> Packed:
    """Locate and pack a model, with no memory check. For tools and tests."""
    return pack(locate(name, quant), None if tokenizer is None else os.fspath(tokenizer))


def pack(files: ModelFiles, tokenizer: str | None = None) -> Packed:
    return find_packed(files.source, tokenizer) or _write(files, tokenizer)


def packed_dir() -> Path:
    return cache_dir() / "packed"


def find_packed(source: Source, tokenizer: str | None) -> Packed | None:
    def read(quant: str | None) -> Packed | None:
        origin = _origin(source, quant, tokenizer)
        return read_packed(_cache_path(source, origin), source.name, origin)

    packed = read(source.quant)
    if packed is None and source.quant is not None and not source.is_folder:
        stored = read(None)  # a file that already has the requested quantisation is packed as it is stored
        return stored if stored and stored.quant == source.quant else None
    return packed


def _origin(source: Source, quant: str | None, tokenizer: str | None) -> Origin:
    real = os.fsencode(source.path.resolve())
    if tokenizer is None:
        return Origin(real, source.stamp, quant)
    path = Path(os.path.expanduser(tokenizer))
    try:
        stamp = stamp_of(sorted(path.iterdir()) if path.is_dir() else [path])
    except OSError as error:
        raise ModelError(f"can't read the tokenizer {path}: {error.strerror}") from error
    # A word without a slash may be a built-in tokenizer's name, such as "world", so it is kept as it is.
    name = os.path.abspath(path) if os.sep in tokenizer else tokenizer
    return Origin(real, source.stamp, quant, os.fsencode(name), stamp)


def _cache_path(source: Source, origin: Origin) -> Path:
    variant = origin.quant or "stored"
    if origin.tokenizer is not None:
        variant += "-" + hashlib.sha256(origin.tokenizer).hexdigest()[:8]
    return packed_dir() / f"{source.path.resolve().name[:48]}.{source.key}.{variant}.edge"


def _write(files: ModelFiles, tokenizer: str | None) -> Packed:
    # Imported here, so that finding a packed model loads neither tokenizers nor tqdm.
    from edge.text.tokenizers.from_checkpoint import text_spec
    from edge.util.progress import Progress

    source, description = files.source, files.description
    chosen = plan(source.checkpoint, description, source.quant)
    origin = _origin(source, chosen.quant, tokenizer)
    text = text_spec(source.checkpoint, tokenizer)
    path = _cache_path(source, origin)
    with writing_in(path.parent):
        if packed := read_packed(path, source.name, origin):  # another process packed it while we waited
            return packed
        # Delete this model's stale files first, in every quantisation: the disk may not hold old and new.
        for other in path.parent.glob(f"*.{source.key}.*.edge"):
            if other == path or not (made := read_origin(other)) or made.stamp != source.stamp:
                other.unlink()
        total = sum(weight.tensor.data.size for weight in description.weights.values())
        with Progress(f"Packing {source.name} ({chosen.label})", total) as progress:
            write_packed(path, origin, description, chosen, text, progress.update)
        if packed := read_packed(path, source.name, origin):
            return packed
    raise EdgeError(f"{path} doesn't read back as it was written; check the disk")

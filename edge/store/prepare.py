"""From what a user typed to a packed model on disk."""

import hashlib
import os
from pathlib import Path

from edge.errors import EdgeError, ModelError
from edge.formats.file_names import stamp_of
from edge.formats.packed import Origin, Packed, read_origin, read_packed, write_packed
from edge.formats.plan import plan
from edge.formats.source import Source
from edge.models import describe
from edge.store.locate import resolve
from edge.text.tokenizers.from_checkpoint import text_spec
from edge.util.lock import writing_in
from edge.util.paths import cache_dir


def prepare(
    source: str | os.PathLike[str], quant: str | None = None, tokenizer: str | os.PathLike[str] | None = None
) -> Packed:
    """Download, quantise and pack a model, or find that this has been done."""
    found = resolve(source, quant)
    name = None if tokenizer is None else os.fspath(tokenizer)
    return cached(found, found.quant, name) or _pack(found, name)


def packed_dir() -> Path:
    return cache_dir() / "packed"


def cached(source: Source, quant: str | None, tokenizer: str | None) -> Packed | None:
    origin = _origin(source, quant, tokenizer)
    packed = read_packed(_cache_path(source, origin), source.name, origin)
    if packed is None and quant is not None and not source.is_folder:
        stored = cached(source, None, tokenizer)
        return stored if stored and stored.quant == quant else None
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
    # A bare word may be a tokenizer's name, even where a file has it too.
    name = os.path.abspath(path) if os.sep in tokenizer else tokenizer
    return Origin(real, source.stamp, quant, os.fsencode(name), stamp)


def _cache_path(source: Source, origin: Origin) -> Path:
    variant = origin.quant or "stored"
    if origin.tokenizer is not None:
        variant += "-" + hashlib.sha256(origin.tokenizer).hexdigest()[:8]
    return packed_dir() / f"{source.path.resolve().name[:48]}.{source.key}.{variant}.edge"


def _pack(source: Source, tokenizer: str | None) -> Packed:
    from edge.util.progress import Progress  # a warm start is spared tqdm's import

    checkpoint = source.read()
    description = describe(checkpoint)
    chosen = plan(checkpoint, description, source.quant)
    origin = _origin(source, chosen.quant, tokenizer)
    text = text_spec(checkpoint, tokenizer)
    path = _cache_path(source, origin)
    with writing_in(path.parent):
        if packed := read_packed(path, source.name, origin):  # by the lock's last holder
            return packed
        # Stale files go first, in every quant, since the disk may not have room for old and new.
        for other in path.parent.glob(f"*.{source.key}.*.edge"):
            if other == path or not (made := read_origin(other)) or made.stamp != source.stamp:
                other.unlink()
        total = sum(weight.tensor.data.size for weight in description.weights.values())
        with Progress(f"Packing {source.name} ({chosen.label})", total) as progress:
            write_packed(path, origin, description, chosen, text, progress.update)
        if packed := read_packed(path, source.name, origin):
            return packed
    raise EdgeError(f"{path} doesn't read back as it was written; check the disk")

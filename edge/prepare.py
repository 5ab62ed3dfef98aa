"""From what a user typed to a packed model on disk."""

import hashlib
import os
from pathlib import Path

from edge.errors import EdgeError
from edge.formats.lock import writing_in
from edge.formats.packed import Packed, read_packed, write_packed
from edge.formats.plan import parse_quant, plan
from edge.formats.source import Source, resolve, stamp_of
from edge.models import describe
from edge.paths import cache_dir
from edge.text.spec import TextSpec, text_spec

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_QUANT = "Q8_0"  # for safetensors; a file runs as it is stored


def prepare(
    source: str | os.PathLike[str], quant: str | None = None, tokenizer: str | os.PathLike[str] | None = None
) -> Packed:
    """Download, quantise and pack a model, or find that this has been done."""
    quant = parse_quant(quant)
    found = resolve(source)
    if found.is_folder:
        quant = quant or DEFAULT_QUANT
    name = None if tokenizer is None else os.fspath(tokenizer)
    return _cached(found, quant, name) or _pack(found, quant, name)


def _key(source: Source) -> str:
    return hashlib.sha256(os.fsencode(source.path.resolve())).hexdigest()[:16]


def _cache_path(source: Source, quant: str | None, tokenizer: str | None) -> Path:
    variant = quant or "stored"
    if tokenizer is not None:
        path = Path(tokenizer).expanduser()
        stamp = stamp_of(sorted(path.iterdir()) if path.is_dir() else [path])
        variant += "-" + hashlib.sha256(os.fsencode(tokenizer + stamp)).hexdigest()[:16]
    return cache_dir() / "packed" / f"{source.path.resolve().name[:48]}.{_key(source)}.{variant}.edge"


def _cached(source: Source, quant: str | None, tokenizer: str | None) -> Packed | None:
    packed = read_packed(_cache_path(source, quant, tokenizer), source.name, source.stamp, TextSpec)
    if packed is None and quant is not None and not source.is_folder:
        stored = _cached(source, None, tokenizer)
        return stored if stored and stored.quant == quant else None
    return packed


def _pack(source: Source, quant: str | None, tokenizer: str | None) -> Packed:
    from edge.progress import Progress  # a warm start is spared tqdm's import

    checkpoint = source.read()
    description = describe(checkpoint)
    chosen = plan(checkpoint, description, quant)
    text = text_spec(checkpoint) if tokenizer is None else text_spec(checkpoint, tokenizer)
    path = _cache_path(source, chosen.quant, tokenizer)
    with writing_in(path.parent):
        if packed := _cached(source, chosen.quant, tokenizer):  # by the process that held the lock before
            return packed
        # Stale files go first, in every quant, since the disk may not have room for old and new.
        for other in path.parent.glob(f"*.{_key(source)}.*.edge"):
            if read_packed(other, source.name, source.stamp, TextSpec) is None:
                other.unlink()
        total = sum(weight.tensor.data.size for weight in description.weights.values())
        with Progress(f"Packing {source.name} ({chosen.label})", total) as progress:
            write_packed(path, source.stamp, description, chosen, text, progress.update)
        if packed := _cached(source, chosen.quant, tokenizer):
            return packed
    raise EdgeError(f"{path} doesn't read back as it was written; check the disk")

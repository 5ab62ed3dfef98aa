"""Packs a model's weights into the cache, or finds that they are packed already."""

import logging
import os
from pathlib import Path

from edge.errors import EdgeError
from edge.formats.packed import Packed, read_origin, read_packed, read_weights_hash, write_packed
from edge.formats.packed_checks import find_damage
from edge.formats.plan import plan
from edge.formats.text_spec import NO_TEXT
from edge.store.damage import condemn
from edge.store.locate import ModelFiles, locate
from edge.store.packed_cache import find_packed, origin_of, packed_path, sketch_path
from edge.util.lock import writing_in

log = logging.getLogger(__name__)


def prepare(
    name: str | os.PathLike[str], quant: str | None = None, tokenizer: str | os.PathLike[str] | None = None
) -> Packed:
    """Locate and pack a model, with no memory check. For tools and tests."""
    chosen = None if tokenizer is None else os.fspath(tokenizer)
    return pack(locate(name, quant, chosen), chosen)


def pack(files: ModelFiles, tokenizer: str | None = None) -> Packed:
    return files.as_named(files.packed or find_packed(files.source, tokenizer) or _write(files, tokenizer))


def source_changed(source: Path) -> str:
    return (
        f"{source} now packs to other weights, though its size and time are the same; it may be damaged too"
    )


def _write(files: ModelFiles, tokenizer: str | None) -> Packed:
    # Imported here, so that finding a packed model loads neither tokenizers nor tqdm.
    from edge.text.tokenizers.from_checkpoint import text_spec
    from edge.util.progress import Progress

    files.mend()
    source, description = files.source, files.description
    chosen = plan(source.checkpoint, description, source.quant)
    origin = origin_of(source, chosen.quant, tokenizer)
    text = (
        NO_TEXT if source.tower else text_spec(source.checkpoint, tokenizer, "encoder" in description.config)
    )
    path = packed_path(source, origin)
    with writing_in(path.parent):
        if packed := read_packed(path, source.name, origin):  # another process packed it while we waited
            return packed
        before = read_weights_hash(path, origin)
        if (before or not read_origin(path)) and find_damage(path) and condemn(path):
            log.warning("%s is damaged, so it is packed again", path)
        # Delete this model's stale files first, in every quantisation: the disk may not hold old and new.
        for other in path.parent.glob(f"*.{source.key}.*.edge"):
            if other == path or not (made := read_origin(other)) or made.stamp != source.stamp:
                sketch_path(other).unlink(missing_ok=True)
                other.unlink()
        total = sum(weight.tensor.data.size for weight in description.weights.values())
        with Progress(
            f"Packing {'the vision tower of ' * source.tower}{source.name} ({chosen.label})", total
        ) as progress:
            write_packed(path, origin, description, chosen, text, progress.update)
        if packed := read_packed(path, source.name, origin):
            if before not in (None, packed.weights_hash):
                log.warning("%s", source_changed(source.path))
            return packed
    raise EdgeError(f"{path} doesn't read back as it was written; check the disk")

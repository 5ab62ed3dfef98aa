"""The models in Edge's cache: what is there, and removing it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from edge.errors import EdgeError, ModelError
from edge.formats.file_names import gguf_parts, split_path
from edge.formats.packed import read_origin
from edge.formats.source import source_at
from edge.formats.source_key import source_key
from edge.store import ollama
from edge.store.catalogue import on_hub
from edge.store.estimate import estimates_dir
from edge.store.folders import packed_dir, prefixes_dir
from edge.store.hub import HubModel, hub_model_at
from edge.store.hub_names import (
    Choice,
    agreed_quant,
    choose,
    gguf_models,
    has_safetensors,
    mmproj_files,
    parse_name,
)
from edge.store.listing import DROPPED, read_listing
from edge.store.packed_cache import replies_path, sketch_path
from edge.store.pulled import entry_of
from edge.util.download import INCOMPLETE, hub_dir
from edge.util.lock import writing_in
from edge.util.paths import cache_dir

_UNFINISHED = "it is being written, or was cut short"


@dataclass(frozen=True)
class Item:
    name: str  # as `edge remove` takes it; `edge run` takes it too, if the item is a usable model
    kind: str  # "download", "packed", "ollama", or "other" for the rest of a repository
    files: tuple[Path, ...]
    size: int
    source: Path | None = None  # the real path of the model that it is, or was packed from
    quant: str | None = None  # the quantisation that packing converted the source to
    tokenizer: str | None = None  # set if the user chose the tokenizer
    leftover: str | None = None  # why it is of no use any more
    dropped: bool = False  # a download whose weights were deleted once they were packed
    tower: bool = False  # an mmproj file, or a packed vision tower
    short_name: str | None = None  # from the catalogue


def items() -> list[Item]:
    found = [
        item for folder in sorted(hub_dir().glob("*/*")) if folder.is_dir() for item in _downloads(folder)
    ]
    names = {blob: model.name for model in reversed(ollama.models()) for blob in _blobs(model)}
    for path in _files(packed_dir()):
        if path.suffix in (".edge", ".partial"):
            item = _packed(path)
            found.append(replace(item, name=names[item.source]) if item.source in names else item)
    return sorted(found, key=lambda item: (item.name.lower(), item.kind, item.tower))


def in_ollama() -> list[Item]:
    """These aren't in the cache, and are never removed."""
    return [Item(model.name, "ollama", (model.weights,), model.size) for model in ollama.models()]


def remove(name: str | None, quant: str | None = None) -> list[Item]:
    """Remove a model, or with no name, the leftovers. A process that has mapped the files keeps them."""
    if not (before := _select(name, quant)):  # this refuses a wrong name before we wait for the lock
        return []
    _check_inside(packed_dir())
    with writing_in(packed_dir()):  # waits for any packing, and deletes the .partial files of a killed one
        chosen = _select(name, quant, required=False)
        for item in chosen:
            for file in item.files:
                _check_inside(file.parent)
        for item in chosen:
            _delete(item)
    return chosen + [item for item in before if item.files[0].suffix == ".partial"]


def _blobs(model: ollama.OllamaModel) -> set[Path | None]:
    with suppress(ModelError):
        return {blob.resolve() for kind in ("model", "projector") if (blob := model.blob(kind))}
    return set()


def _files(folder: Path) -> list[Path]:
    """A link to a folder is not followed."""
    return [Path(top, name) for top, _, names in os.walk(folder) for name in names]


def _size(files: list[Path]) -> int:
    size = 0
    for file in files:
        with suppress(FileNotFoundError):  # another process has just moved it
            size += file.lstat().st_size
    return size


def _downloads(folder: Path) -> Iterator[Item]:
    repo, listing = str(folder.relative_to(hub_dir())), read_listing(folder)
    rest = set(_files(folder))
    firsts: list[str | None] = [None] if has_safetensors(listing.sizes) else []
    firsts += [
        file
        for file in listing.sizes
        if file.endswith((".gguf", ".bin")) and rest & {folder / file, folder / f"{file}{DROPPED}"}
    ]
    for first in firsts:
        model = HubModel(repo, listing, Choice(first, None))
        here = model.is_here()
        if (here or model.dropped) and (first is None or gguf_parts(model.path)[0] == model.path):
            files = []
            with suppress(ModelError):  # a dropped model may have lost its index of shards
                files += [folder / file for file in model.files()]
            files = [file for file in (*files, model.dropped_path, model.llamacpp_marker) if file.exists()]
            rest -= set(files)
            source = model.path.resolve()
            item = Item(model.name, "download", tuple(files), _size(files), source, dropped=not here)
            yield replace(item, tower=first in mmproj_files(listing.sizes), short_name=_short_name(model))
    if cut := [file for file in rest if file.suffix == INCOMPLETE]:
        yield Item(f"{repo}:unfinished", "download", tuple(cut), _size(cut), leftover=_UNFINISHED)
    if others := sorted(file for file in rest - set(cut) if not _is_bookkeeping(file, folder)):
        yield Item(repo, "other", tuple(others), _size(others))


def _short_name(model: HubModel) -> str | None:
    return entry.name if (entry := entry_of(model.repo, model.choice)) else None


def _is_bookkeeping(file: Path, folder: Path) -> bool:
    """Whether it is a hidden file of ours or the hub client's, other than an unfinished download."""
    return file.relative_to(folder).parts[0].startswith(".") and file.suffix != INCOMPLETE


def _packed(path: Path) -> Item:
    files = (path, sketch) if (sketch := sketch_path(path)).exists() else (path,)
    size = _size(list(files))
    if path.suffix == ".partial":
        return Item(path.name, "packed", files, size, leftover=_UNFINISHED)
    if not (origin := read_origin(path)):
        return Item(path.name, "packed", files, size, leftover="it is damaged, or from another release")
    source = Path(os.fsdecode(origin.source))
    quant = None if origin.tower else origin.quant  # a tower serves its model in any quantisation
    name, short, dropped = f"{source}:{quant}" if quant else str(source), None, None
    if model := hub_model_at(source, quant):
        name, short = model.name, _short_name(model)
        dropped = None if model.is_here() else model.dropped
    try:
        stamp = dropped.stamp if dropped else source_at(source, None).stamp
        leftover = None if stamp == origin.stamp else "its source has changed"
    except ModelError:
        leftover = "its source is gone"
    tokenizer = None if origin.tokenizer is None else os.fsdecode(origin.tokenizer)
    return Item(name, "packed", files, size, source, quant, tokenizer, leftover, False, origin.tower, short)


def _select(name: str | None, quant: str | None, required: bool = True) -> list[Item]:
    everything = items()
    if name is None:
        return [item for item in everything if item.leftover]
    chosen = _by_path(name, quant, everything)
    if not chosen and (short := on_hub(name, quant)):
        chosen = _with_bare_download(_by_hub_name(short, quant, everything), everything)
    chosen = chosen or _by_hub_name(name, quant, everything)
    if manifest := None if chosen else ollama.find(name):
        blobs = _blobs(ollama.read_model(manifest))
        chosen = [item for item in everything if item.source in blobs and quant in (None, item.quant)]
    chosen = chosen or [item for item in everything if item.name == name and quant is None]
    if required and not chosen and manifest:
        raise ModelError(f"{name} is in Ollama's store, where Edge deletes nothing; use ollama rm")
    if required and not chosen:
        raise ModelError(
            f"the cache holds nothing for {name}{f' at {quant}' if quant else ''}; see edge list"
        )
    return chosen + _orphaned_towers(chosen, everything)


def _with_bare_download(chosen: list[Item], everything: list[Item]) -> list[Item]:
    """A short name means the safetensors too, unless they are packed in another quantisation as well."""
    sources = {item.source for item in chosen}
    rest = [item for item in everything if item.source in sources and item not in chosen]
    return chosen if any(item.kind == "packed" and not item.tower for item in rest) else chosen + rest


def _orphaned_towers(chosen: list[Item], everything: list[Item]) -> list[Item]:
    """A tower goes with the last model packed from the same files, and an mmproj with the last GGUF."""

    def family(item: Item) -> Path | None:
        hub = hub_dir().resolve()
        if item.source and item.source.is_relative_to(hub) and item.source.suffix == ".gguf":
            return hub.joinpath(*item.source.relative_to(hub).parts[:2], "*.gguf")
        return item.source

    def is_model(item: Item) -> bool:
        if item.tower or not item.source:
            return False
        return (
            bool(gguf_models([item.source.name])) if item.kind == "download" else family(item) == item.source
        )

    rest = [item for item in everything if item not in chosen]
    gone = set(map(family, filter(is_model, chosen))) - set(map(family, filter(is_model, rest)))
    return [item for item in rest if item.tower and family(item) in gone]


def _by_path(name: str, quant: str | None, everything: list[Item]) -> list[Item]:
    """The files that were packed from the model at this path. The model itself is never selected."""
    path, tag = split_path(name)
    source, quant = Path(os.path.realpath(gguf_parts(path)[0])), agreed_quant(tag, quant)
    return [
        item
        for item in everything
        if item.kind == "packed" and item.source == source and (quant is None or item.quant == quant)
    ]


def _by_hub_name(text: str, quant: str | None, everything: list[Item]) -> list[Item]:
    if not (name := parse_name(text)):
        return []
    ours = [item for item in everything if item.name.partition(":")[0] == name.repo]
    if name.tag is None and name.quant is None and quant is None:
        return ours
    try:
        file, quant = choose(name, quant, read_listing(hub_dir() / name.repo).sizes)
    except ModelError:
        return []
    source = (hub_dir() / name.repo / (file or "")).resolve()
    return [item for item in ours if item.source == source and quant in (None, item.quant)]


def _check_inside(folder: Path) -> None:
    """Refuse a folder behind a link inside the cache, since its files may not be ours to delete."""
    if folder.resolve() != cache_dir().resolve() / folder.relative_to(cache_dir()):
        raise EdgeError(f"{folder} leads through a link to {folder.resolve()}, where Edge deletes nothing")


def _delete(item: Item) -> None:
    if item.kind == "packed":
        if not prefixes_dir().is_symlink():
            replies_path(item.files[0]).unlink(missing_ok=True)
        for file in reversed(item.files):  # a sketch is listed only with its packed file
            file.unlink(missing_ok=True)
    else:
        folder = hub_dir() / item.name.partition(":")[0]
        with writing_in(folder):  # waits for any download
            for file in item.files:
                file.unlink(missing_ok=True)
            if all(_is_bookkeeping(file, folder) for file in _files(folder)):
                shutil.rmtree(folder)
        with suppress(OSError):  # the owner has other models
            folder.parent.rmdir()
    if item.source is not None and not estimates_dir().is_symlink():
        for estimate in estimates_dir().glob(f"{source_key(item.source)}.*"):
            estimate.unlink(missing_ok=True)

"""Finds and packs a model's vision tower, which is among its own weights or in an mmproj GGUF file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from edge.config.schema import OFF
from edge.errors import ModelError
from edge.formats.blocks import BLOCK_TYPES
from edge.formats.floats import FLOAT_TYPES
from edge.formats.packed import Packed
from edge.formats.source import Source, source_at, source_of
from edge.models import using_settings
from edge.models.vision import SEEING, TOWERS
from edge.store.hub import HubModel
from edge.store.hub_names import Choice, mmproj_files
from edge.store.listing import downloaded_weights
from edge.store.locate import ModelFiles, locate
from edge.store.packed_cache import find_packed
from edge.store.prepare import pack


def find_tower(
    files: ModelFiles, architecture: str, config: Mapping[str, Any], mmproj: str | None
) -> ModelFiles | str:
    """The files that hold the tower, or else why the model has none. Nothing is downloaded."""
    if mmproj == OFF:
        return "mmproj is off"
    if mmproj is not None:
        return locate(mmproj)
    if architecture not in SEEING or not (files.is_gguf or config.get("has_tower")):
        return "it has no vision tower that Edge runs"
    if files.ollama and (projector := files.ollama.blob("projector")):
        return ModelFiles(replace(source_at(projector, None), name=files.ollama.name))
    if config.get("has_tower"):
        return ModelFiles(
            files.hub if files.hub and files.packed else files.source, files.hub, trusted=files.trusted
        )
    if hub := files.hub and _mmproj_of(files.hub):
        return ModelFiles(hub, hub)
    return "it has no vision tower; if there is an mmproj file for it, give that as the setting mmproj"


def pack_tower(files: ModelFiles, model: Packed, mmproj: str | None, may_download: bool) -> Packed | str:
    """The packed tower, or else why the model has none.

    Unless the user named it, it is fetched only if `may_download`, so a model on disk needs no network.
    """
    if isinstance(own := find_tower(files, model.architecture, model.config, mmproj), str):
        return own
    tower = packed_tower(own, model.quant)
    if not tower:
        if (hub := own.to_download) and not (hub.is_here() or may_download or mmproj):
            return f"its vision tower isn't on this board; run edge pull {(files.hub or hub).name}"
        own.mend()
        tower = pack(ModelFiles(tower_source(own.source, model.quant)))
    with using_settings("vision tower"):
        wanted = TOWERS[tower.architecture].LANGUAGE_MODEL
    if wanted != model.architecture:
        raise ModelError(
            f"{own.found.name} is a tower for a {wanted}, but {model.name} is a {model.architecture}"
        )
    if own.hub and own.hub.is_here():
        files.tower = own, tower
    return tower


def packed_tower(own: ModelFiles, model_quant: str) -> Packed | None:
    """None if it hasn't been packed. The tower's own files are not opened, and may have been dropped."""
    if (hub := own.to_download) and not hub.is_here():
        if not (dropped := hub.dropped):
            return None
        source = source_of(hub.choice.file is None, hub.path, dropped.stamp, None)
    else:
        source = own.source
    if tower := find_packed(replace(source, tower=True, quant=_quant_beside(model_quant)), None):
        return tower
    stored = find_packed(replace(source, tower=True, quant=None), None)
    return stored if stored and stored.quant not in FLOAT_TYPES else None


def tower_source(source: Source, model_quant: str) -> Source:
    """A tower that is already quantised stays as it is stored."""
    source = replace(source, tower=True, quant=_quant_beside(model_quant))
    quantised = any(tensor.type in BLOCK_TYPES for tensor in source.checkpoint.tensors.values())
    return replace(source, quant=None) if quantised else source


def _quant_beside(model_quant: str) -> str:
    """A tower is bound by arithmetic, so fewer bits than Q8_0's would cost quality and gain no speed."""
    return model_quant if model_quant in FLOAT_TYPES else "Q8_0"


def _mmproj_of(model: HubModel) -> HubModel | None:
    """One that has been downloaded is preferred."""
    offered = mmproj_files(model.listing.sizes)
    best = min(offered, key=lambda file: not downloaded_weights(model.folder, file), default=None)
    return HubModel(model.repo, model.listing, Choice(best, None)) if best else None

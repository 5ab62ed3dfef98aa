"""Finds and packs a model's vision tower, which is in its own folder or in an mmproj GGUF file."""

from dataclasses import replace
from pathlib import Path

from edge.config.schema import OFF
from edge.errors import ModelError
from edge.formats.blocks import BLOCK_TYPES
from edge.formats.file_names import tag_of
from edge.formats.floats import FLOAT_TYPES
from edge.formats.packed import Packed
from edge.models.vision import SEEING, TOWERS
from edge.store.hub import HubModel
from edge.store.hub_names import Choice
from edge.store.locate import ModelFiles, locate
from edge.store.packed_cache import find_packed
from edge.store.prepare import pack

_PREFERRED = ("F16", "BF16", "F32")  # Edge quantises a tower itself, so that all its matrices are quick


def pack_tower(files: ModelFiles, model: Packed, mmproj: str | None, may_download: bool) -> Packed | str:
    """The packed tower, or else why the model has none.

    A hub repository's mmproj file is fetched only if `may_download`, so a model on disk needs no network.
    """
    if mmproj == OFF:
        return "mmproj is off"
    if mmproj is not None:
        own = locate(mmproj)
    elif model.architecture not in SEEING or not (files.is_gguf or model.config.get("has_tower")):
        return "it has no vision tower that Edge runs"
    elif not files.is_gguf:
        own = ModelFiles(files.source)
    elif not (hub := files.hub and _mmproj_of(files.hub)):
        return "it has no vision tower; if there is an mmproj file for it, give that as the setting mmproj"
    elif hub.is_here() or may_download:
        own = ModelFiles(hub, hub)
    else:
        return f"its vision tower isn't on this board; run edge pull {files.hub and files.hub.name}"

    # A tower is bound by arithmetic, so fewer bits than Q8_0's would cost quality and gain no speed.
    source = replace(own.source, tower=True, quant=model.quant if model.quant in FLOAT_TYPES else "Q8_0")
    if not (tower := find_packed(source, None)):
        if own.source is files.source and files.packed:
            return "its download was dropped before its vision tower was packed; remove it and pull it again"
        if any(tensor.type in BLOCK_TYPES for tensor in source.checkpoint.tensors.values()):
            source = replace(source, quant=None)
        tower = pack(ModelFiles(source))
    if (wanted := TOWERS[tower.architecture].LANGUAGE_MODEL) != model.architecture:
        raise ModelError(
            f"{source.path} is a tower for a {wanted}, but {model.name} is a {model.architecture}"
        )
    return tower


def _mmproj_of(model: HubModel) -> HubModel | None:
    def rank(file: str) -> tuple[bool, int, str]:
        tag = tag_of(file)
        return not (model.folder / file).is_file(), _PREFERRED.index(tag) if tag in _PREFERRED else 3, file

    names = (file for file in model.listing.sizes if file.endswith(".gguf"))
    best = min((file for file in names if "mmproj" in Path(file).name.lower()), key=rank, default=None)
    return HubModel(model.repo, model.listing, Choice(best, None)) if best else None

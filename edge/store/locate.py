"""Turns what a user typed into the files of a model."""

import os

from edge.errors import ModelError, SettingsError
from edge.formats.file_names import split_path
from edge.formats.plan import QUANTS, parse_quant
from edge.formats.source import Source, source_at
from edge.store.hub import HubModel, hub_model
from edge.store.hub_names import agreed, parse_name

_KINDS = "a GGUF or rwkv.cpp file, a safetensors folder or a hub name"


def resolve(source: str | os.PathLike[str], quant: str | None = None) -> Source:
    """Find a model, and download it if need be. No file of its weights is opened."""
    return fetched(locate(source, quant))


def fetched(found: Source | HubModel) -> Source:
    return found if isinstance(found, Source) else source_at(found.download(), found.choice.quant, found)


def locate(source: str | os.PathLike[str], quant: str | None = None) -> Source | HubModel:
    """A model that is here, or what would have to be downloaded."""
    if not isinstance(source, str | os.PathLike) or not (text := os.fspath(source)) or "\0" in text:
        raise ModelError(f"a model is {_KINDS}, not {source!r}")
    path, tag = split_path(text)
    if isinstance(source, str) and not os.path.lexists(path) and (name := parse_name(text)):
        model = hub_model(name, quant)
        made = parse_quant(model.choice.quant)
        if model.choice.file is None and made not in (None, *QUANTS):  # known before the download
            raise SettingsError(
                f"{name.repo} has no {made} GGUF file, and Edge doesn't make them;"
                f" choose from {', '.join(QUANTS)}"
            )
        return fetched(model) if model.is_here() else model
    if not os.path.lexists(path) and not os.path.isfile(path.parent):
        raise ModelError(f"{text}: no such file or folder; a model is {_KINDS} such as owner/model")
    return source_at(path, agreed(tag, quant), None)

"""Turns the name that a user typed into the files of a model."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from edge.config.schema import OFF, RequestedSettings
from edge.errors import EdgeError, ModelError, SettingsError, UnsupportedError
from edge.formats.adapter import Adapter
from edge.formats.checkpoint import Description
from edge.formats.file_names import ADAPTER_CONFIG, split_path
from edge.formats.packed import Packed
from edge.formats.plan import QUANTS, parse_quant
from edge.formats.source import Source, source_at, source_of
from edge.models import describe
from edge.models.vision import describe_tower
from edge.store import ollama
from edge.store.adapters import find_adapter
from edge.store.catalogue import relatives, resolve
from edge.store.hub import HubModel, downloaded, hub_model
from edge.store.hub_names import HubName, agreed_quant, parse_name
from edge.store.ollama import OllamaModel
from edge.store.packed_cache import find_packed
from edge.store.profiled import from_profiles

log = logging.getLogger(__name__)

_KINDS = "a GGUF or rwkv.cpp file, a safetensors folder or a hub name"

Result = TypeVar("Result")


@dataclass
class ModelFiles:
    """A located model, which every later step of a load is given.

    It is downloaded, read and described only when a step needs that, and then only once. So a model can be
    refused before its download, and a warm start opens none of its files.
    """

    found: Source | HubModel  # a `HubModel` until it has been downloaded
    hub: HubModel | None = None  # where the files come from, if the user gave a hub name
    adapter: Adapter | None = None
    draft: "ModelFiles | None" = None
    packed: Packed | None = None  # set if the download was dropped. Then the source's files can't be read
    ollama: OllamaModel | None = None  # set if the files are in Ollama's store
    tower: "tuple[ModelFiles, Packed] | None" = None  # its mmproj file, once that has been packed
    trusted: bool = False  # `mend` skips it: the download has just been hashed, or must be left alone

    @property
    def is_gguf(self) -> bool:
        """Before the download this is a guess: any model that is not a safetensors folder counts."""
        found = self.found
        if not isinstance(found, Source):
            return found.choice.file is not None
        if self.hub and found.path.suffix == ".gguf":
            return True
        return not self.packed and found.format == "gguf"

    @property
    def to_download(self) -> HubModel | None:
        return self.found if isinstance(self.found, HubModel) else None

    @property
    def source(self) -> Source:
        """The files on disk. This downloads them if they are not there yet."""
        if isinstance(self.found, HubModel):
            self.trusted |= not self.found.is_here()  # a download hashes every file
            self.found = source_at(self.found.download(), self.found.choice.quant)
        return self.found

    def mend(self) -> bool:
        """Hash a download before its weights are used, and fetch what is damaged. Returns whether any was."""
        source = self.source
        if not self.hub or self.packed or self.trusted:
            return False
        self.trusted = True
        if mended := self.hub.mend():
            self.found = source_at(source.path, source.quant)
            vars(self).pop("description", None)
        return mended

    def mending(self, read: Callable[[], Result]) -> Result:
        """Call `read`, which needs only the headers. The download is hashed only if they make no sense."""
        try:
            return read()
        except ModelError as error:
            if isinstance(error, UnsupportedError) or not self.mend():
                raise
        return read()

    @cached_property
    def description(self) -> Description:
        """Raises `UnsupportedError` if the native engine doesn't have the architecture."""
        return (describe_tower if self.source.tower else describe)(self.source.checkpoint)

    def as_named(self, packed: Packed) -> Packed:
        """A name in Ollama's store also stands for a Modelfile."""
        if not self.ollama:
            return packed
        from edge.store.modelfile import with_modelfile  # jinja2 is slow to import

        return with_modelfile(packed, self.ollama)


def locate(
    name: str | os.PathLike[str],
    quant: str | None = None,
    tokenizer: str | None = None,
    engine: str | None = None,
) -> ModelFiles:
    """Find a model on disk or in Ollama's store, or else on the hub. No weights are downloaded or read.

    `tokenizer` and `engine` decide whether a packed file can stand in for a download that was dropped.
    """
    if not isinstance(name, str | os.PathLike) or not (text := os.fspath(name)) or "\0" in text:
        raise ModelError(f"a model is {_KINDS}, not {name!r}")
    if isinstance(name, str):
        text = resolve(name, quant)
    if isinstance(name, str) and (hub := _as_hub_name(text)):
        model = hub_model(hub, quant)
        made = parse_quant(model.choice.quant)
        if model.choice.file is None and made not in (None, *QUANTS):  # refused now, to save the download
            raise SettingsError(
                f"{model.repo} has no {made} GGUF file, and Edge doesn't make them;"
                f" choose from {', '.join(QUANTS)}"
            )
        if model.is_here():
            return ModelFiles(source_at(model.download(), made), model)
        if (dropped := model.dropped) and engine != "llamacpp":
            source = source_of(model.choice.file is None, model.path, dropped.stamp, made)
            if packed := find_packed(source, tokenizer):
                return ModelFiles(source, model, packed=packed)
        return ModelFiles(model, model)
    path, tag = split_path(text)
    if not os.path.lexists(path) and not os.path.isfile(path.parent):
        raise ModelError(
            f"{text}: no such file or folder; a model is {_KINDS} such as owner/model{_hints(text)}"
        )
    if ollama.is_manifest(path):
        theirs = ollama.read_model(path)
        source = replace(source_at(theirs.weights, agreed_quant(tag, quant)), name=theirs.name)
        return ModelFiles(source, ollama=theirs)
    return ModelFiles(source_at(path, agreed_quant(tag, quant)))


def _hints(name: str) -> str:
    """For what may have been meant as a short name."""
    if "/" in name or Path(name).suffix in (".gguf", ".bin"):
        return ""
    near = relatives(name)
    hints = (
        f". Similar short names: {', '.join(near)}"
        if near
        else ". For short names, see edge list --available"
    )
    for store in ollama.closed_stores():
        hints += f". Ollama may have it, but this user may not read {store}"
    return hints


def locate_for(name: str | os.PathLike[str], requested: RequestedSettings) -> ModelFiles:
    """`locate`, with the requested draft model, and the requested adapter or else the model's own."""
    asked = requested.general.get
    files, adapter = locate(name, requested.quant, asked("tokenizer"), asked("engine")), asked("adapter")
    if adapter not in (None, OFF):
        files.adapter = find_adapter(adapter)
    elif adapter is None and (own := _own_adapter(files)):
        try:
            files.adapter = find_adapter(own)
        except EdgeError as error:
            raise type(error)(f"{error}. To run {files.found.name} without it, set adapter to off") from error
    if asked("speculate", True):
        files.draft = _draft(files, requested)
    return files


def _draft(files: ModelFiles, requested: RequestedSettings) -> ModelFiles | None:
    if name := requested.general.get("draft"):
        with about_draft():
            return None if name == OFF else locate(name)
    if files.to_download:
        return None
    name, speculate = from_profiles(files.source, requested.general, "draft", "speculate")
    if name in (None, OFF) or speculate is False:
        return None
    # A profile is only advice, so its draft is never downloaded, and its absence stops no load.
    on_hub = hub_name(name)
    with suppress(EdgeError):
        if (not on_hub or downloaded(on_hub, None)) and not (draft := locate(name)).to_download:
            return draft
    log.warning("the profile's draft, %s, isn't on this board; pull it, or run edge-tune again", name)
    return None


@contextmanager
def about_draft() -> Iterator[None]:
    """Says that an error is the draft model's."""
    try:
        yield
    except UnsupportedError as error:  # which would send the main model to llama.cpp
        raise ModelError(f"draft: {error}") from error
    except EdgeError as error:
        raise type(error)(f"draft: {error}") from error


def local_adapter(requested: RequestedSettings) -> Adapter | None:
    """The requested adapter, for a check that may not download: one on the hub counts as none."""
    name = requested.general.get("adapter", OFF)
    return None if name == OFF or hub_name(name) else find_adapter(name)


def local_draft(requested: RequestedSettings) -> ModelFiles | None:
    """The requested draft model, likewise."""
    name = requested.general.get("draft", OFF)
    with about_draft():
        return None if name == OFF or hub_name(name) else locate(name)


def _own_adapter(files: ModelFiles) -> str | None:
    if hub := files.hub:
        return hub.repo if hub.choice.file is None and ADAPTER_CONFIG in hub.listing.sizes else None
    if files.ollama:
        return str(path) if (path := files.ollama.blob("adapter")) else None
    folder = files.source.path
    has_both = all(os.path.exists(folder / file) for file in (ADAPTER_CONFIG, "config.json"))
    return str(folder) if has_both else None


def hub_name(text: str) -> HubName | None:
    """What a short name or a hub name means on the hub, or None if the model is a file or folder here."""
    return _as_hub_name(resolve(text))


def _as_hub_name(text: str) -> HubName | None:
    """A local file or folder wins over a hub model of the same name."""
    return None if os.path.lexists(split_path(text)[0]) else parse_name(text)

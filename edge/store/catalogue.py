"""Short names such as `qwen3.5:2b`, and what each means. The daemon imports this, so it needs no NumPy."""

import os
import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec

from edge.formats.file_names import TAG, split_path, tag_of, tag_spelling
from edge.store import ollama
from edge.store.hub_names import NO_TAG, parse_name
from edge.store.listing import is_downloaded

Use = Literal["chat", "tools", "reasoning", "images", "embeddings", "reranking"]

# A quantisation may follow a name as it follows a path, or as in Ollama's tags: llama3.2:1b-instruct-q8_0.
_WITH_QUANT = re.compile(rf"(.+?)[:-]({TAG.pattern})", re.IGNORECASE)
_TUNED = re.compile(r"-(instruct|it)$")  # every chat model in the catalogue is


class Entry(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    aliases: tuple[str, ...] = ()
    repo: str
    file: str | None = None  # a GGUF file, or None for the repository's safetensors
    quant: str | None = None  # what safetensors are converted to, if not the default
    size: int  # bytes of weights to download
    tower_size: int = 0  # and those of the mmproj file
    memory_mb: int  # an estimate, at a context of 4,096 and without the vision tower
    streamed_mb: int | None = None  # likewise, with as many experts as possible left on disk
    uses: tuple[Use, ...]
    draft: str | None = None  # a name for the `draft` setting
    note: str = ""

    @property
    def source(self) -> str:
        """Its hub name."""
        return ":".join(filter(None, (self.repo, self.file or self.quant)))

    def source_at(self, quant: str | None) -> str:
        """The hub name of the same model in another quantisation."""
        if quant is None or tag_spelling(quant) == tag_of(self.file or ""):
            return self.source
        return f"{self.repo}:{tag_spelling(quant)}"


class _Catalogue(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    models: tuple[Entry, ...]


@cache
def entries() -> tuple[Entry, ...]:
    text = (files(__package__) / "catalogue.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _Catalogue).models


def plain(name: str) -> str:
    """The spelling by which names are compared."""
    return name.lower().removesuffix(f":{NO_TAG}")


def entry_for(name: str) -> Entry | None:
    spellings = (plain(name), _TUNED.sub("", plain(name)))
    found = (entry for each in spellings for entry in entries() if each in (entry.name, *entry.aliases))
    return next(found, None)


def on_hub(name: str, quant: str | None = None) -> str | None:
    """The hub name that a short name means, or None if the catalogue doesn't have it."""
    if entry := entry_for(name):
        return entry.source_at(quant)
    if (match := _WITH_QUANT.fullmatch(name)) and (entry := entry_for(match[1])):
        return entry.source_at(match[2])
    return None


def resolve(name: str, quant: str | None = None) -> str:
    """The hub name or the path that a name means. Any other name comes back as it is.

    A path that exists wins. Then comes what Edge has downloaded, then Ollama's store, and last the hub.
    The path of one of Ollama's models is that of its manifest.
    """
    if "\0" in name or os.path.lexists(split_path(name)[0]):
        return name
    short = on_hub(name, quant)
    if manifest := ollama.find(name):
        hub = parse_name(short or name)
        if not (hub and is_downloaded(hub, quant)) and (not short or ollama.serves(manifest, quant)):
            return str(manifest)
    return short or name


def relatives(name: str) -> list[str]:
    """The short names to offer for one that is unknown."""
    from difflib import get_close_matches

    def family(name: str) -> str:
        return plain(name).partition(":")[0]

    nearest = get_close_matches(family(name), {family(entry.name) for entry in entries()}, 1, 0.75)
    return [entry.name for entry in entries() if family(entry.name) in nearest]

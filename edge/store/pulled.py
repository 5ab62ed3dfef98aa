"""The models that load without a network, by name. The daemon imports this, so it needs no NumPy."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edge.errors import EdgeError
from edge.formats.file_names import tag_of
from edge.formats.source_key import source_key
from edge.store import ollama
from edge.store.catalogue import Entry, entries, entry_for, on_hub, plain
from edge.store.folders import packed_dir
from edge.store.hub_names import (
    Choice,
    choose,
    gguf_models,
    has_safetensors,
    mmproj_files,
    name_of,
    parse_name,
)
from edge.store.listing import all_repos, downloaded_weights, read_listing
from edge.util.download import hub_dir

_USUAL = "Q8_0"  # what safetensors become if their name has no tag


@dataclass(frozen=True)
class Pulled:
    name: str  # the short one, if it has one
    source: str  # for `edge.load`
    size: int  # bytes of weights as they were downloaded, with the vision tower's
    modified: float  # in seconds since 1970
    in_ollama: bool = False  # it is in Ollama's store, so Edge never deletes it
    # These are None where only opening the model would tell.
    quant: str | None = None
    architecture: str | None = None
    encodes: bool | None = None
    reasons: bool | None = None
    sees: bool | None = None


def pulled() -> list[Pulled]:
    """In the order of their names. Edge's own download hides one of Ollama's that has the same name."""
    own = [model for repo in all_repos() for model in _of_repo(repo)]
    theirs = []
    for model in ollama.models():
        with suppress(OSError):  # Ollama has just removed it
            theirs += [] if _among(own, model.name) else [_of_ollama(model)]
    return sorted(own + theirs, key=lambda model: model.name.lower())


def find(name: str) -> Pulled | None:
    """By its `source` or any of its names, in any letter case. Any other path finds nothing."""
    models = pulled()
    sources = (name, str(ollama.find(name)))
    return _among(models, name) or next((each for each in models if each.source in sources), None)


def entry_of(repo: str, choice: Choice) -> Entry | None:
    wanted = (repo, choice.file, None if choice == (None, _USUAL) else choice.quant)
    return next((each for each in entries() if (each.repo, each.file, each.quant) == wanted), None)


def _among(models: list[Pulled], name: str) -> Pulled | None:
    if same := next((model for model in models if plain(model.name) == plain(name)), None):
        return same
    if not (hub := parse_name(on_hub(name) or name)):
        return None
    for repo in sorted(all_repos(), key=lambda repo: repo != hub.repo):
        if repo.lower() == hub.repo.lower():
            with suppress(EdgeError):
                files = read_listing(hub_dir() / repo).sizes
                file, quant = choose(hub, None, files)
                source = name_of(
                    repo, Choice(file, None if (file, quant) == (None, _USUAL) else quant), files
                )
                if same := next((model for model in models if model.source == source), None):
                    return same
    return None


def _of_repo(repo: str) -> Iterator[Pulled]:
    folder = hub_dir() / repo
    files = read_listing(folder).sizes
    firsts: list[str | None] = [None] * has_safetensors(files)
    firsts += [*gguf_models(files), *(file for file in files if file.endswith(".bin"))]
    towers = next(filter(None, (downloaded_weights(folder, file) for file in mmproj_files(files))), [])
    for file in firsts:
        if states := downloaded_weights(folder, file):
            sizes, times = zip(*states, *(towers if file else ()), strict=True)
            for quant in _packed_quants(folder) if file is None else [None]:
                source, entry = name_of(repo, Choice(file, quant), files), entry_of(repo, Choice(file, quant))
                yield Pulled(
                    entry.name if entry else source,
                    source,
                    sum(sizes),
                    max(times) / 1e9,
                    quant=tag_of(file) if file else quant or _USUAL,
                    encodes="chat" not in entry.uses if entry else None,
                    reasons="reasoning" in entry.uses if entry else None,
                    sees="images" in entry.uses and bool(towers or not file) if entry else None,
                )


def _of_ollama(model: ollama.OllamaModel) -> Pulled:
    family, entry = model.setting("model_family"), entry_for(model.name)
    return Pulled(
        model.name,
        str(model.manifest),
        model.size,
        model.manifest.stat().st_mtime,
        in_ollama=True,
        quant=model.setting("file_type") or None,
        architecture=family or None,
        encodes="chat" not in entry.uses if entry else True if "bert" in family else None,
        reasons="reasoning" in entry.uses if entry else None,
        sees="images" in entry.uses if entry else None,
    )


def _packed_quants(folder: Path) -> list[str | None]:
    """Safetensors are a model for each quantisation in which they were packed."""
    names = glob.glob(f"*.{source_key(Path(os.path.realpath(folder)))}.*.edge", root_dir=packed_dir())
    quants = sorted(quant for name in names if "-" not in (quant := name.split(".")[-2]))
    return [None if quant == _USUAL else quant for quant in quants] or [None]

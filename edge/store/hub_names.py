"""What a hub name means: which of a repository's files it picks, and the name that picks a given file.

The daemon imports this, so it needs no NumPy.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from edge.errors import ModelError, SettingsError
from edge.formats.file_names import ADAPTER_CONFIG, TAG, gguf_name, tag_of, tag_spelling

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
DEFAULT_TAGS = ("Q4_K_M", "Q8_0")  # tried in this order when a name has no tag, as llama.cpp does
NO_TAG = "latest"  # Ollama's tag for the default

_NAME = re.compile(
    r"(?:(?:https://)?(?:hf|huggingface)\.co/)?(\w[\w.-]*/\w[\w.-]*)(?::([^:]+))?(?::(\w+))?", re.ASCII
)
_FLOAT_TAGS = ("F16", "BF16", "F32")  # in the order in which mmproj files are preferred
_FILE_SUFFIXES = (".gguf", ".safetensors", ".bin", ".pth")
# GGUF files that go with a model but aren't one: vision towers, importance matrices and drafters.
_COMPANION = re.compile(r"mmproj|imatrix|^(mtp|dflash|eagle3|dspark)-", re.IGNORECASE)


class HubName(NamedTuple):
    repo: str
    tag: str | None = None  # a quantisation or a file
    quant: str | None = None  # in `owner/model:F16:Q4_0`, the quantisation to convert the tag's file to


class Choice(NamedTuple):
    file: str | None  # the (first) file, or None for the safetensors model
    quant: str | None  # the quantisation to convert it to while packing, if any


def parse_name(text: str) -> HubName | None:
    match = _NAME.fullmatch(text)
    if not match or match[1].endswith(_FILE_SUFFIXES):
        return None
    return HubName(match[1], None if (match[2] or "").lower() == NO_TAG else match[2], match[3])


def agreed_quant(tag: str | None, quant: str | None) -> str | None:
    """The quantisation that a name's tag or the keyword asks for. They must not differ."""
    if tag is not None and quant is not None and tag_spelling(tag) != tag_spelling(quant):
        raise SettingsError(f"the model's name asks for {tag}, but quant is {quant}; leave one of them out")
    return tag_spelling(tag) if tag is not None else tag_spelling(quant) if isinstance(quant, str) else quant


def has_safetensors(files: Collection[str]) -> bool:
    return "config.json" in files and (WEIGHTS in files or INDEX in files)


def gguf_models(files: Collection[str]) -> list[str]:
    """One file for each model: the first part of a split one, unless it is offered whole too."""
    models: dict[Path, str] = {}
    for file in sorted(files, key=lambda file: (len(file), file)):
        path = Path(file)
        if path.suffix == ".gguf" and not _COMPANION.search(path.name):
            models.setdefault(path.parent / gguf_name(path), file)
    return sorted(models.values())


def mmproj_files(files: Collection[str]) -> list[str]:
    """The best first. Edge quantises a vision tower itself, so that all its matrices are quick."""

    def rank(file: str) -> tuple[int, str]:
        return (*_FLOAT_TAGS, tag_of(file)).index(tag_of(file)), file

    found = (file for file in files if file.endswith(".gguf") and "mmproj" in Path(file).name.lower())
    return sorted(found, key=rank)


def _tagged(tag: str, files: Collection[str]) -> list[str]:
    models, spelling = gguf_models(files), tag_spelling(tag)
    return [file for file in models if tag_of(file) == spelling] or [
        file for file in models if tag_of(file) == f"UD-{spelling}"
    ]


def _named(name: str, files: Collection[str]) -> list[str]:
    if name in files:
        return [name]
    return sorted(file for file in files if f"/{file.lower()}".endswith(f"/{name.lower()}"))


def other_quants(file: str, files: Collection[str]) -> list[str]:
    """The GGUF files whose names differ from this one's only in their quantisation."""

    def stem(file: str) -> str:
        return TAG.sub("", gguf_name(Path(file)).upper())

    return [other for other in gguf_models(files) if other != file and stem(other) == stem(file)]


def short_tag(file: str, files: Collection[str]) -> str:
    """The tag that picks this file: its quantisation if no other file has that, or else its name."""
    tag = tag_of(file)
    return tag if tag and _tagged(tag, files) == [file] else file


def name_of(repo: str, choice: Choice, files: Collection[str]) -> str:
    """The name that `choose` turns into this choice."""
    if choice.file is not None:
        tag = short_tag(choice.file, files)
    else:
        tag = NO_TAG if choice.quant and _tagged(choice.quant, files) else ""
    return ":".join(filter(None, (repo, tag, choice.quant)))


def choose(name: HubName, quant: str | None, files: Collection[str]) -> Choice:
    repo, tag = name.repo, name.tag
    quant = agreed_quant(name.quant, quant)
    if tag is not None and tag.lower().endswith((".gguf", ".bin")):
        return Choice(_only(repo, tag, _named(tag, files), files), quant)
    if has_safetensors(files) and (tag is None or not _tagged(tag, files)):
        return Choice(None, agreed_quant(tag, quant))
    if ADAPTER_CONFIG in files and not gguf_models(files):
        raise ModelError(
            f"{repo} is a LoRA adapter, not a model; load the model that it was made for"
            f" and give this as its adapter (--adapter {repo})"
        )
    if tag is None and quant is None:
        return Choice(_default(repo, files), None)
    if tag is not None and tag_spelling(tag) in _FLOAT_TAGS:  # a float file can still be quantised
        return Choice(_only(repo, tag, _tagged(tag, files), files), quant)
    tag = str(agreed_quant(tag, quant))
    return Choice(_only(repo, tag, _tagged(tag, files), files), None)


def _default(repo: str, files: Collection[str]) -> str:
    for tag in DEFAULT_TAGS:
        if found := _tagged(tag, files):
            return _only(repo, tag, found, files)
    models = gguf_models(files)
    if len(models) != 1:
        raise ModelError(
            f"{repo} on the hub has no config.json with safetensors weights, and no GGUF file of"
            f" {' or '.join(DEFAULT_TAGS)}{_offer(repo, files)}"
        )
    return models[0]


def _only(repo: str, tag: str, found: list[str], files: Collection[str]) -> str:
    if not found:
        raise ModelError(f"{repo} on the hub has no {tag}{_offer(repo, files)}")
    if len(found) > 1:
        raise ModelError(
            f"{repo} on the hub has several files for {tag}; name one as {repo}:FILE: {', '.join(found)}"
        )
    return found[0]


def _offer(repo: str, files: Collection[str]) -> str:
    tags = [short_tag(file, files) for file in gguf_models(files)]
    tags += sorted(file for file in files if file.endswith(".bin") and "pytorch_model" not in file)
    return f"; name one of these as {repo}:TAG: {', '.join(tags)}" if tags else ""

"""Finds models in a local Ollama store, which Edge only reads. The daemon imports this, so it needs no NumPy.

A model is a manifest, manifests/HOST/NAMESPACE/MODEL/TAG, whose layers are files in blobs/.
"""

import glob
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from edge.errors import ModelError
from edge.formats.file_names import tag_spelling

SERVICE_STORE = Path("/usr/share/ollama/.ollama/models")

_HOST, _NAMESPACE, _TAG = "registry.ollama.ai", "library", "latest"  # what a name may leave out
_KIND = "application/vnd.ollama.image."
_MOST_TEXT = 1 << 20  # bytes of a manifest, or of a layer of text


class _Layer(msgspec.Struct):
    digest: Annotated[str, msgspec.Meta(pattern=r"^sha256[:-][0-9a-fA-F]{64}\Z")]
    kind: str = msgspec.field(name="mediaType", default="")
    size: int = 0


class _Manifest(msgspec.Struct):
    config: _Layer
    layers: list[_Layer] | None = None


@dataclass(frozen=True)
class OllamaModel:
    manifest: Path
    config: _Layer
    layers: list[_Layer]

    @property
    def name(self) -> str:
        return name_of(self.manifest)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def weights(self) -> Path:
        """Its GGUF file."""
        if not (path := self.blob("model")):
            kind = (
                "safetensors, for Ollama's MLX engine" if self._of_kind("tensor") else "on Ollama's servers"
            )
            raise ModelError(f"{self.name} in Ollama's store has no GGUF file: its weights are {kind}")
        if not os.path.lexists(path):
            raise ModelError(f"{self.name} in Ollama's store has lost its weights, {path}; pull it again")
        return path

    def blob(self, kind: str) -> Path | None:
        """The file of its "model", "projector" or "adapter"."""
        found = self._of_kind(kind)
        if len(found) > 1:
            raise ModelError(f"{self.name} in Ollama's store has {len(found)} {kind} files; Edge takes one")
        return self._path(found[0]) if found else None

    def text(self, kind: str) -> str:
        """Its Modelfile's "template", "system", "params" or "messages", or "" if it has none."""
        found = self._of_kind(kind)
        return _read(self._path(found[-1])).decode(errors="replace") if found else ""

    def setting(self, key: str) -> str:
        """From its config, such as "renderer" or "file_type"."""
        with suppress(ModelError, msgspec.DecodeError):
            return str(msgspec.json.decode(_read(self._path(self.config)), type=dict[str, Any]).get(key, ""))
        return ""

    def _of_kind(self, kind: str) -> list[_Layer]:
        return [layer for layer in self.layers if layer.kind == _KIND + kind]

    def _path(self, layer: _Layer) -> Path:
        return self.manifest.parents[4] / "blobs" / layer.digest.replace(":", "-")


def stores() -> list[Path]:
    if folder := os.environ.get("OLLAMA_MODELS", "").strip().strip("\"'"):
        return [Path(os.path.expanduser(folder)).absolute()]
    return [Path(os.path.expanduser("~/.ollama/models")), SERVICE_STORE]


def closed_stores() -> list[Path]:
    """Those that this user may not look into."""
    closed = []
    for store in stores():
        try:
            os.listdir(store / "manifests")
        except OSError as error:
            closed += [store] * isinstance(error, PermissionError)
    return closed


def manifests() -> list[Path]:
    """Those of the first store come first."""
    folders = (store / "manifests" for store in stores())
    found = (top / path for top in folders for path in sorted(glob.glob("*/*/*/*", root_dir=top)))
    return [path for path in found if os.path.isfile(path)]


def is_manifest(path: Path) -> bool:
    return len(path.parts) > 5 and path.parts[-5] == "manifests" and os.path.isdir(path.parents[4] / "blobs")


def digest_of(blob: Path) -> str | None:
    """The SHA-256 that a blob is named after."""
    match = re.fullmatch("sha256-([0-9a-f]{64})", blob.name)
    return match[1] if match else None


def name_of(manifest: Path) -> str:
    """As `ollama list` shows it, but without `:latest`."""
    host, namespace, model, tag = manifest.parts[-4:]
    parts = [host, namespace, model] if host != _HOST else [namespace] * (namespace != _NAMESPACE) + [model]
    return "/".join(parts) + f":{tag}" * (tag != _TAG)


def find(name: str) -> Path | None:
    """The manifest of the model that Ollama would take for this name."""
    if not (match := re.fullmatch(r"(?:https?://)?((?:[^/]+/){0,2}[^/:]+)(?::([^/:]+))?", name.lower())):
        return None
    wanted = [_HOST, _NAMESPACE, *match[1].split("/")]
    wanted = [*wanted[: 5 - len(wanted)], *wanted[2:], match[2] or _TAG]
    return next((path for path in manifests() if [part.lower() for part in path.parts[-4:]] == wanted), None)


def read_model(manifest: Path) -> OllamaModel:
    try:
        read = msgspec.json.decode(_read(manifest), type=_Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ModelError(
            f"{manifest}, the manifest of Ollama's {name_of(manifest)}, is damaged: {error}"
        ) from error
    return OllamaModel(manifest, read.config, read.layers or [])


def models() -> list[OllamaModel]:
    """One for each name, if it has a GGUF file."""
    found: dict[str, OllamaModel | None] = {}
    for manifest in manifests():
        if (name := name_of(manifest).lower()) not in found:
            found[name] = None
            with suppress(ModelError):
                model = read_model(manifest)
                found[name] = model if model.weights else None
    return [model for model in found.values() if model]


def serves(manifest: Path, quant: str | None) -> bool:
    """Whether the model is in that quantisation, or can be converted to it."""
    with suppress(ModelError):
        return not quant or read_model(manifest).setting("file_type") in (
            tag_spelling(quant),
            "F16",
            "BF16",
            "F32",
        )
    return False


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_TEXT + 1)
    except OSError as error:
        raise ModelError(f"can't read {path}, in Ollama's store: {error.strerror}") from error
    if len(data) > _MOST_TEXT:
        raise ModelError(f"{path}, in Ollama's store, should be a text of at most {_MOST_TEXT >> 20} MiB")
    return data

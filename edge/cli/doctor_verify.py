"""`edge doctor --verify`: which files to check, and the report."""

from dataclasses import asdict
from typing import Any

from edge.board.memory import show_size
from edge.config.schema import OFF
from edge.generation.verify import verify_stored
from edge.store.folders import prefixes_dir
from edge.store.verify import verify


def gather(model: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    beside = [name for key in ("adapter", "draft", "mmproj") if (name := flags.get(key, OFF)) != OFF]
    return asdict(verify([model, *beside] if model else None)) | {"stored": verify_stored(prefixes_dir())}


def summary(found: dict[str, Any]) -> str:
    verdict = "" if found["mended"] or found["failed"] or found["stored"] else ": no damage"
    models = f"{found['files']} model files ({show_size(found['size'])})"
    return f"{models}, conversations and saved prefixes{verdict}"

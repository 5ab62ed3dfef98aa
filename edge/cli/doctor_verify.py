"""`edge doctor --verify`: which files to check, and the report."""

from dataclasses import asdict
from typing import Any

from edge.board.memory import show_size
from edge.config.schema import OFF
from edge.generation.conversations.storage import Records
from edge.generation.prefix_cache import disk_cache
from edge.generation.speculation import reply_memory
from edge.store.folders import prefixes_dir
from edge.store.verify import verify


def gather(model: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    beside = [name for key in ("adapter", "draft", "mmproj") if (name := flags.get(key, OFF)) != OFF]
    outcome = verify([model, *beside] if model else None)
    mended, failed = Records().verify()
    outcome.mended += mended + disk_cache.verify(prefixes_dir()) + reply_memory.verify(prefixes_dir())
    outcome.failed += failed
    return asdict(outcome)


def summary(found: dict[str, Any]) -> str:
    verdict = "" if found["mended"] or found["failed"] else ": no damage"
    if not found["files"]:
        return f"no model's files are here; conversations and saved prefixes{verdict}"
    models = f"{found['files']} model files ({show_size(found['size'])})"
    return f"{models}, conversations and saved prefixes{verdict}"

"""Tells a user's change to a downloaded file from damage, so that mending never destroys it."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path

from edge.util.receipts import has_digest, receipt_of, written_since

log = logging.getLogger(__name__)

EDITED = ".edited"  # ends the name of a changed file that the hub's has replaced
_PAGE = 4096  # bytes


def is_edited(folder: Path, file: str) -> bool:
    """Decay leaves a file's time alone, and a lost write leaves the file empty or ending in zeros."""
    with suppress(OSError), (folder / file).open("rb") as opened:
        state, receipt = os.fstat(opened.fileno()), receipt_of(folder, file)
        if written_since(folder, file, state):
            opened.seek(max(0, state.st_size - _PAGE))
            return any(opened.read()) and not (receipt and has_digest(folder / file, receipt.digest))
    return False


def is_usable_edit(folder: Path, file: str) -> bool:
    """An edited config or template stays in use. Changed weights don't, since they may be a bad copy."""
    if file.endswith((".json", ".jinja")) and receipt_of(folder, file) and is_edited(folder, file):
        with suppress(OSError, ValueError, RecursionError):
            text = (folder / file).read_text("utf-8-sig")
            if file.endswith(".json"):
                json.loads(text)
            return "\0" not in text
    return False


def set_aside_if_edited(folder: Path, file: str) -> None:
    if is_edited(folder, file):
        (folder / file).replace(folder / f"{file}{EDITED}")
        log.warning("%s differs from the hub's, and is kept as %s%s", folder / file, file, EDITED)

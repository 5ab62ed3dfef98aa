"""Deletes a hub model's downloaded weights once they are packed, so that the disk holds them only once."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from edge.errors import EdgeError
from edge.formats.packed import Packed, reads_back
from edge.store.folders import packed_dir
from edge.store.listing import Dropped, read_listing
from edge.store.locate import ModelFiles
from edge.util.download import hub_dir
from edge.util.lock import writing_in
from edge.util.paths import replacing

log = logging.getLogger(__name__)


def drop_download(files: ModelFiles, packed: Packed, asked: bool | None) -> int:
    """Returns the bytes freed. Left unasked, only a download that was dropped before is dropped again.

    The vision tower's goes too, if `pack_tower` has packed it.
    """
    if asked is None and files.hub and files.hub.dropped:
        asked = True
    if files.tower and files.tower[0].hub == files.hub and not files.packed:
        # They are in the same files, so the tower must be sound too before those are deleted.
        return _drop(files, asked, packed, files.tower[1])
    return _drop(files, asked, packed) + (_drop(files.tower[0], asked, files.tower[1]) if files.tower else 0)


def _drop(files: ModelFiles, asked: bool | None, *made: Packed) -> int:
    hub = files.hub
    if hub is None or files.packed or not (asked or (asked is None and hub.dropped)):
        return 0
    if hub.llamacpp_marker.exists():
        log.warning("the download of %s is kept, since the llamacpp engine runs from it", hub.name)
        return 0
    with writing_in(packed_dir()), writing_in(hub.folder):  # waits for any packing or download
        if not hub.is_here():  # another process has dropped it
            return 0
        weights = hub.weight_files()
        if any((hub.folder / file).resolve() != hub_dir().resolve() / hub.repo / file for file in weights):
            log.warning("the download of %s is kept, since it is behind a link", hub.name)
            return 0
        for packed in made:
            if not reads_back(packed):
                packed.path.unlink()
                raise EdgeError(f"{packed.path} doesn't read back as it was written; check the disk")
        states = {file: (hub.folder / file).stat() for file in weights}
        record = Dropped(
            revision=read_listing(hub.folder).revision_of(weights[0]),
            stamp=files.source.stamp,
            files={file: (state.st_size, state.st_mtime_ns) for file, state in states.items()},
        )
        if before := hub.dropped:
            record.revision = before.revision
        with replacing(hub.dropped_path) as out:
            out.write(msgspec.json.encode(record))
        for folder in (packed_dir(), hub.dropped_path.parent):
            _sync(folder)  # a power cut must not lose what was written but keep the deletions
        for file in weights:
            (hub.folder / file).unlink()
    return sum(state.st_size for state in states.values())


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def keep_for_llamacpp(files: ModelFiles) -> None:
    """llama.cpp has no packed file, so a download that it runs from is never dropped."""
    if files.hub and files.hub.choice.file:
        with suppress(OSError):  # from a cache that can't be written, nothing can be dropped either
            files.hub.llamacpp_marker.parent.mkdir(parents=True, exist_ok=True)
            files.hub.llamacpp_marker.touch()

"""Deletes a hub model's downloaded weights once they are packed, so that the disk holds them only once."""

import logging
from contextlib import suppress

from edge.errors import EdgeError
from edge.formats.packed import Packed
from edge.formats.packed_checks import find_damage
from edge.store.damage import condemn
from edge.store.folders import packed_dir
from edge.store.listing import Dropped
from edge.store.locate import ModelFiles
from edge.util.download import hub_dir
from edge.util.lock import writing_in
from edge.util.reading import read_from_disk
from edge.util.records import write_record

log = logging.getLogger(__name__)


def drop_download(files: ModelFiles, packed: Packed, asked: bool | None) -> int:
    """Returns the bytes freed. Left unasked, only a download that was dropped before is dropped again.

    The vision tower's goes too, if `pack_tower` has packed it.
    """
    if asked is None and files.hub and files.hub.dropped:
        asked = True
    if files.tower and files.tower[0].hub == files.hub and not files.packed:
        # They are in the same files, so the tower must be sound too before those are deleted.
        return drop_weights(files, asked, packed, files.tower[1])
    return drop_weights(files, asked, packed) + (
        drop_weights(files.tower[0], asked, files.tower[1]) if files.tower else 0
    )


def drop_weights(files: ModelFiles, asked: bool | None, *made: Packed) -> int:
    """Of one download, if all that was `made` from it reads back."""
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
            if find_damage(packed.path, read_from_disk):
                condemn(packed.path)
                raise EdgeError(f"{packed.path} doesn't read back as it was written; check the disk")
        states = {file: (hub.folder / file).stat() for file in weights}
        record = Dropped(
            revision=hub.revision,
            stamp=files.source.stamp,
            files={file: (state.st_size, state.st_mtime_ns) for file, state in states.items()},
        )
        write_record(hub.dropped_path, record)  # synced, so a power cut can't keep only the deletions
        for file in weights:
            (hub.folder / file).unlink()
    return sum(state.st_size for state in states.values())


def keep_for_llamacpp(files: ModelFiles) -> None:
    """llama.cpp has no packed file, so a download that it runs from is never dropped."""
    if not (files.hub and files.hub.choice.file):
        return
    if not (marker := files.hub.llamacpp_marker).exists() or marker.stat().st_size:
        files.mend()  # once, as packing would
        with suppress(OSError):  # from a cache that can't be written, nothing can be dropped either
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_bytes(b"")

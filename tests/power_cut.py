"""A simulated disk, which shows what a power cut could leave after each write, rename and sync."""

import os
import stat
import sys
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from unittest import mock

_CHANGES = {"open", "write", "writelines", "flush", "truncate", "replace", "rename", "unlink", "mkdir"}
_SECTOR = 512


def _mixed(synced, now, keep):
    """A file of the new size, with the new bytes only in the sectors that `keep` chooses."""
    old = synced[: len(now)].ljust(len(now), b"\0")
    sectors = range(0, len(now), _SECTOR)
    return b"".join((now if keep(at // _SECTOR) else old)[at : at + _SECTOR] for at in sectors)


_FATES = [  # of the bytes that were not synced
    lambda synced, now: synced,
    lambda synced, now: now,
    lambda synced, now: now[: len(synced)],
    lambda synced, now: bytes(
        new if new == old else 0 for new, old in zip(now, synced.ljust(len(now), b"\0"), strict=False)
    ),
    lambda synced, now: _mixed(synced, now, lambda sector: False),
    lambda synced, now: _mixed(synced, now, lambda sector: sector % 2),
    lambda synced, now: _mixed(synced, now, lambda sector: not sector % 2),
]


class Disk:
    """What is under `root` at the start counts as synced. A file or a folder is synced only by its own fsync.

    `cuts` maps each tree that could be left to the last value that `acknowledged` had while it could.
    """

    def __init__(self, root):
        self.root, self.cuts, self.acknowledged, self.points = root, {}, 0, 0
        self._open = {}  # by inode. While a file is open, no other gets its number
        self._top = self._track(root)
        self._synced = self._now()

    @contextmanager
    def watching(self):
        """Follows this thread only."""

        def syncing(real):
            def sync(descriptor):
                real(descriptor)
                inode, now = os.fstat(descriptor).st_ino, self._now()
                if inode in now:
                    self._synced[inode] = now[inode]
                self.cut()

            return sync

        def profile(frame, event, function):
            if event == "c_return" and function.__name__ in _CHANGES and frame.f_code.co_filename != __file__:
                self.cut()

        with mock.patch.multiple(os, fsync=syncing(os.fsync), fdatasync=syncing(os.fdatasync)):
            sys.setprofile(profile)
            try:
                yield self
            finally:
                sys.setprofile(None)
                self.cut()
                for descriptor in self._open.values():
                    os.close(descriptor)

    def acknowledge(self):
        self.acknowledged += 1
        self.cut()

    def cut(self):
        now = self._now()
        self.points += 1
        for names, fate in product((self._synced, now), _FATES):
            self.cuts[tuple(self._tree(self._top, "", names, now, fate))] = self.acknowledged

    def _tree(self, inode, path, names, now, fate):
        if isinstance(now[inode], bytes):
            synced = self._synced.get(inode, b"")
            yield path, synced if synced == now[inode] else fate(synced, now[inode])
        else:
            for name, child in sorted(names.get(inode, {}).items()):
                yield from self._tree(child, os.path.join(path, name), names, now, fate)

    def _track(self, path):
        if (inode := os.stat(path).st_ino) not in self._open:
            self._open[inode] = os.open(path, os.O_RDONLY)
        return inode

    def _now(self):
        """By inode: a file's bytes, or a folder's names."""
        now = {}
        for folder, folders, files in os.walk(self.root):
            now[self._track(folder)] = {name: self._track(f"{folder}/{name}") for name in folders + files}
        for inode, descriptor in self._open.items():
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                now[inode] = os.pread(descriptor, status.st_size, 0)
        return now


def restore(tree, root):
    for name, data in tree:
        Path(root, name).parent.mkdir(parents=True, exist_ok=True)
        Path(root, name).write_bytes(data)

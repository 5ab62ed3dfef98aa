"""Named conversations on disk: a file for each, to which a turn appends."""

import fcntl
import logging
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from edge.errors import NotFoundError, RequestError, StorageError
from edge.generation.conversations import file_format
from edge.generation.conversations.file_format import END, Entry, Parsed, UnreadableError
from edge.generation.conversations.file_names import file_name, listing
from edge.generation.conversations.record import Record
from edge.util.paths import make_folder, replacing, state_dir, sync_folder

log = logging.getLogger(__name__)

MAX_NAME = 400  # characters; an MQTT client's name is a part of it
SET_ASIDE = ".damaged"  # the suffix of the file that keeps a conversation's damaged bytes
_PARTIAL = "next.partial"  # one name for all, so that an abandoned one is found without listing the folder
SMALL_FILE = 1 << 16  # bytes of a file that is cheap to read whole, and not worth compacting
_MISSING = (FileNotFoundError, NotADirectoryError)
_MAX_LOOKALIKES = 1 << 15

# By file, the conversations that a list has opened only to find that they have another prefix. A file's
# name has only the first few Latin letters and digits of the conversation's, so many clients may look alike.
_lookalikes: dict[str, str] = {}


class Names(NamedTuple):
    usable: list[str]
    damaged: list[str]  # those with a part that is set aside, or would be if the disk could be written
    unreadable: list[str]  # the names of files, since those of their conversations are not known


def check_name(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        raise RequestError(f"a conversation's name must be 1 to {MAX_NAME} printable characters")
    if {"", ".", ".."} & set(name.split("/")):  # these would not survive in a URL
        raise RequestError(
            f"the conversation's name {name!r} has a part that is empty, or only one or two dots"
        )
    return str.__str__(name)  # and not a subclass, which can't be written as JSON


class Records:
    """Each thread or process makes its own. Call `write`, `append` and `delete` only inside `changing`.

    Whatever meets damage mends the file: it keeps the sound turns, sets the rest aside and logs a warning.
    """

    def __init__(self) -> None:
        self.folder = state_dir() / "conversations"
        self._changing = False
        self._unmended: set[Path] = set()  # the damaged files that couldn't be written again

    def find(self, name: str, context: int | None = None) -> Record | None:
        """Skips the messages that are dropped from the prompt, unless that was for another `context`."""
        with self._reading(self._path(name)) as file:
            record = file_format.recent(file, context) if file else None
        return record if record and record.name == name else self.find_whole(name)

    def find_whole(self, name: str) -> Record | None:
        return self._whole(self._path(name))

    def get(self, name: str) -> Record:
        if (record := self._whole(self._path(name), only_shown=not self._changing)) is None:
            raise NotFoundError(f"there is no conversation {name!r}")
        return record

    def last_entry(self, name: str) -> tuple[Entry | None, int]:
        """The entry, if the file can be appended to as it is, and the offset of the next."""
        with self._reading(path := self._path(name)) as file:
            # One that another user wrote, as under sudo, can only be replaced.
            offset = file_format.end_of_entries(file) if file and os.access(path, os.W_OK) else None
            return (file_format.last_entry(file), offset) if file and offset else (None, 0)

    def names(self, prefix: str = "") -> Names:
        """Those that start with `prefix`. Of a large file, only the start is read."""
        usable, damaged, unreadable = [], [], []
        if len(_lookalikes) > _MAX_LOOKALIKES:
            _lookalikes.clear()
        for file in self._files(prefix):
            if not _lookalikes.get(file, prefix).startswith(prefix):
                continue
            try:
                name = self._name_in(path := self.folder / file, prefix)
            except StorageError:
                unreadable.append(file)
                continue
            if name and name.startswith(prefix):
                usable.append(name)
                if path in self._unmended or path.with_suffix(SET_ASIDE).exists():
                    damaged.append(name)
            elif name:
                _lookalikes[file] = name
        return Names(sorted(usable), sorted(damaged), unreadable)

    def digests(self) -> frozenset[str]:
        """The `digest` of every conversation's name, taken from the file names alone."""
        try:
            return listing(self.folder).digests
        except OSError:
            return frozenset()

    def verify(self) -> tuple[list[str], list[str]]:
        """Read every file whole, mend it, and give checksums to one of version 1.

        Returns a sentence for each fault that was mended, and for each that remains.
        """
        mended, failed = [], []
        for path in map(self.folder.joinpath, self._files("")):
            parsed = None
            try:
                if (parsed := self._parsed(path)) and (
                    parsed.damage is not None or parsed.version < file_format.VERSION
                ):
                    mended += self._mend(path)[1]
            except StorageError as error:
                if not parsed:
                    failed.append(str(error))
                elif parsed.damage is not None:  # a sound file of version 1 may stay as it is
                    failed.append(f"{path} is damaged, and isn't mended: {error}")
        if abandoned := list(self.folder.glob("*.partial")):  # version 1 gave each a name of its own
            with suppress(StorageError), self.changing():
                for path in abandoned:
                    path.unlink(missing_ok=True)
        return mended, failed

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Lock the folder against all others. Each change is on the disk when its method returns."""
        if self._changing:
            yield
            return
        try:
            make_folder(self.folder, 0o700)
            with self._locked(fcntl.LOCK_EX):
                self._changing = True
                (self.folder / _PARTIAL).unlink(missing_ok=True)
                yield
        except OSError as error:
            raise StorageError(f"can't save the conversation in {self.folder}: {error.strerror}") from error
        finally:
            self._changing = False

    def write(self, record: Record) -> None:
        """Replace the whole file."""
        assert not record.skipped
        self._replace(self._path(record.name), file_format.lines_of(replace(record, revision=new_revision())))

    def append(self, entry: Entry, offset: int) -> None:
        line = file_format.line_of(entry)
        with self._path(entry.name).open("r+b", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            if size == offset + len(END):  # it is as `write` left it, perhaps killed before this sync
                sync_folder(self.folder)
            try:
                _write_at(file, line + file_format.ending(offset + len(line), size), offset)
                os.fdatasync(file.fileno())
            except OSError:
                with suppress(OSError):  # if this fails too, the next reader mends the file
                    file.truncate(size)
                    _write_at(file, END.ljust(size - offset), offset)
                raise

    def delete(self, name: str) -> None:
        path = self._path(name)
        path.with_suffix(SET_ASIDE).unlink(missing_ok=True)
        try:
            path.unlink()
        except FileNotFoundError:
            raise NotFoundError(f"there is no conversation {name!r}") from None
        sync_folder(self.folder)

    def _path(self, name: str) -> Path:
        return self.folder / file_name(check_name(name))

    def _files(self, prefix: str) -> list[str]:
        try:
            return listing(self.folder).candidates(prefix)
        except _MISSING:
            return []
        except OSError as error:
            raise StorageError(f"can't read {self.folder}: {error.strerror}") from error

    def _name_in(self, path: Path, prefix: str) -> str | None:
        """A small file whose name has the `prefix` is read whole, so that the list shows its damage."""
        with self._reading(path) as file:
            entry = file_format.first_entry(file) if file else None
            large = file and os.fstat(file.fileno()).st_size > SMALL_FILE
        if entry and file_name(entry.name) == path.name and (large or not entry.name.startswith(prefix)):
            return entry.name
        return record.name if (record := self._whole(path, only_shown=True)) else None

    def _whole(self, path: Path, only_shown: bool = False) -> Record | None:
        """A change must start from a mended file. What is `only_shown` is given even on a full disk."""
        if (parsed := self._parsed(path)) is None:
            return None
        if parsed.damage is None:
            return parsed.record
        try:
            record, problems = self._mend(path)
        except StorageError as error:
            if not only_shown:
                raise
            self._unmended.add(path)
            record, problems = parsed.record, [f"{path} is damaged, and may have lost messages; {error}"]
        for problem in problems:
            log.warning("%s", problem)
        return record

    def _parsed(self, path: Path) -> Parsed | None:
        with self._reading(path) as file:
            if file is None:
                return None
            data = file.read()
        try:
            parsed = file_format.parse(data)
        except UnreadableError as error:
            raise StorageError(f"{path} {error}") from None
        if (right := file_name(parsed.record.name)) != path.name:
            raise StorageError(f"{path} holds the conversation {parsed.record.name!r}, whose file is {right}")
        return parsed

    def _mend(self, path: Path) -> tuple[Record | None, list[str]]:
        """Write what is sound as a new file. Returns that, and a description of any damage."""
        with self.changing():
            if (parsed := self._parsed(path)) is None:  # read again, now that no other can change it
                return None, []
            record, problems = parsed.record, []
            if parsed.damage is not None:
                aside = path.with_suffix(SET_ASIDE)
                earlier = aside.read_bytes() if aside.exists() else b""
                if not earlier.endswith(parsed.damage + b"\n"):  # as a failed attempt leaves it
                    self._replace(aside, [earlier, parsed.damage, b"\n"])
                record = replace(record, revision=new_revision())
                problems.append(
                    f"the conversation {record.name!r} was damaged or cut off, and may have lost messages;"
                    f" {len(record.messages)} sound ones are kept, and the rest is set aside in {aside}"
                )
            self._replace(path, file_format.lines_of(record))
        return record, problems

    def _replace(self, path: Path, chunks: Iterable[bytes]) -> None:
        with replacing(path, self.folder / _PARTIAL) as file:
            file.writelines(chunks)

    @contextmanager
    def _reading(self, path: Path) -> Iterator[BinaryIO | None]:
        """The file, if there is one. No turn is half appended while it is open."""
        try:
            with ExitStack() as stack:
                file = None
                with suppress(*_MISSING):
                    if not self._changing:
                        stack.enter_context(self._locked(fcntl.LOCK_SH))
                    file = stack.enter_context(path.open("rb"))
                yield file
        except OSError as error:
            raise StorageError(f"can't read {path}: {error.strerror}") from error

    @contextmanager
    def _locked(self, kind: int) -> Iterator[None]:
        folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(folder, kind)
            yield
        finally:
            fcntl.flock(folder, fcntl.LOCK_UN)  # closing isn't enough if another thread has forked meanwhile
            os.close(folder)


def new_revision() -> str:
    return secrets.token_hex(8)


def _write_at(file: BinaryIO, data: bytes, offset: int) -> None:
    file.seek(offset)
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]

"""Named conversations on disk: one JSON file each, replaced whole."""

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from edge.errors import ConflictError, NotFoundError, RequestError, StorageError
from edge.text.chat.messages import check_messages
from edge.util.paths import replacing, state_dir

VERSION = 1
MAX_NAME = 400  # characters; an MQTT client's name is a part of it


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    name: str
    messages: list[dict[str, Any]] = []
    # How many messages after the system message are left out of the prompt, to make it fit `context` tokens.
    dropped: Annotated[int, msgspec.Meta(ge=0)] = 0
    context: int = 0


class _Versioned(msgspec.Struct):
    version: int


def check_name(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()):
        raise RequestError(f"a conversation's name must be 1 to {MAX_NAME} printable characters")
    if {"", ".", ".."} & set(name.split("/")):  # these would not survive in a URL
        raise RequestError(
            f"the conversation's name {name!r} has a part that is empty, or only one or two dots"
        )
    return str.__str__(name)  # and not a subclass, which can't be written as JSON


def digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]


class Records:
    """Any thread or process may call it. Call `write` and `delete` only inside `changing`."""

    def __init__(self) -> None:
        self.folder = state_dir() / "conversations"

    def find(self, name: str) -> Record | None:
        return _read(self._path(name))

    def get(self, name: str) -> Record:
        if (record := self.find(name)) is None:
            raise NotFoundError(f"there is no conversation {name!r}")
        return record

    def names(self) -> list[str]:
        """Skips files that can't be read. `find` reports their errors."""
        names = []
        for path in self.folder.glob("*.json"):
            try:
                record = _read(path)
            except StorageError:
                continue
            if record and self._unchecked_path(record.name) == path:
                names.append(record.name)
        return sorted(names)

    def digests(self) -> set[str]:
        """The `digest` of every conversation's name, taken from the file names alone."""
        return {path.stem.rpartition(".")[2] for path in self.folder.glob("*.json")}

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Lock the folder against other writers. When the block ends, its changes are on the disk."""
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                for abandoned in self.folder.glob("*.partial"):
                    abandoned.unlink()
                yield
                os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise StorageError(f"can't save the conversation in {self.folder}: {error.strerror}") from error

    def write(self, record: Record) -> None:
        with replacing(self._path(record.name)) as file:
            file.write(msgspec.json.encode(record) + b"\n")

    def delete(self, name: str) -> None:
        try:
            self._path(name).unlink()
        except FileNotFoundError:
            raise NotFoundError(f"there is no conversation {name!r}") from None

    def _path(self, name: str) -> Path:
        return self._unchecked_path(check_name(name))

    def _unchecked_path(self, name: str) -> Path:
        hint = re.sub("[^a-z0-9]+", "-", name.lower())[:40]
        return self.folder / f"{hint}.{digest(name)}.json"


class Turn(NamedTuple):
    """A conversation's record before and after one reply. Saving fails if it has changed meanwhile."""

    before: Record | None
    after: Record

    def save(self) -> None:
        records, name = Records(), self.after.name
        with records.changing():
            if records.find(name) != self.before:
                raise ConflictError(
                    f"the conversation {name!r} was changed during this reply, which is not saved"
                )
            records.write(self.after)


def _read(path: Path) -> Record | None:
    try:
        text = path.read_text("utf-8-sig")
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise StorageError(
                f"{path} has version {version}, but this release reads up to {VERSION}; upgrade Edge"
            )
        record = msgspec.json.decode(text, type=Record)
        return msgspec.structs.replace(record, messages=check_messages(record.messages))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise StorageError(f"can't read {path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError, RequestError) as error:
        raise StorageError(f"{path} is damaged ({error}); correct it, or delete the conversation") from None

"""A conversation's file: a log of entries, each on its own line with its checksum and size.

    {"version":2,"entries":[
    ["<CRC-32>",<bytes>,{<entry>}],
    "end"]}

A turn writes its entry over the last line, and that line after it. So the file stays valid JSON, from which
an earlier release learns that it is too new, and a file that was cut off is known by its missing end.
Spaces follow as room for later turns. So most turns don't change the file's size, which would cost the file
system several more blocks.
"""

import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import pairwise
from typing import Any, BinaryIO, NamedTuple

import msgspec
from msgspec.structs import replace

from edge.errors import RequestError
from edge.generation.conversations.record import Record, split_system
from edge.text.chat.messages import Messages, check_messages

VERSION = 2
END = b'"end"]}\n'
_OPENING = b'{"version":%d,"entries":[\n' % VERSION
# Checksums cover the version too. So a flipped bit in its digit isn't taken for a newer release's file.
_SEED = zlib.crc32(_OPENING)
_ENTRY_START = re.compile(rb'\["([0-9a-f]{8})",(\d{1,10}),')
_ENTRY_END = b"],\n"
_OPENING_1 = re.compile(rb'\{"version":1,"name":')
_BLOCK = 4096  # bytes; also holds the opening and the first entry, whatever the name
_MOST_ROOM = 8 * _BLOCK  # that a file gains at once


class UnreadableError(Exception):
    """Nothing in the file can be used. The text completes "The file ..."."""


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A change, and the conversation's state after it. The first entry of a file has no messages."""

    name: str
    revision: str
    start: int = 0  # how many messages after the system message stay; `messages` follow them
    messages: list[dict[str, Any]] = []
    system: dict[str, Any] | None = None  # a new system message
    system_at: int = 0  # the offset of the entry that has the current system message, or 0 for none
    dropped: int = 0
    context: int = 0
    replaced: int = 0  # bytes of the file's messages that later ones have replaced

    @property
    def stop(self) -> int:
        return self.start + len(self.messages)


class Parsed(NamedTuple):
    record: Record  # all that is sound
    version: int
    damage: bytes | None = None  # the rest. It is empty if something is only missing


class _Versioned(msgspec.Struct):
    version: int


def line_of(entry: Entry) -> bytes:
    body = msgspec.json.encode(entry)
    return b'["%08x",%d,%b%b' % (zlib.crc32(body, _SEED), len(body), body, _ENTRY_END)


def ending(offset: int, size: int) -> bytes:
    """The last line, to follow entries that end at `offset`. If that outgrows `size`, it brings more room."""
    if (end := offset + len(END)) <= size:
        return END
    room = min(end // 2, _MOST_ROOM)
    return END + b" " * (room + -(end + room) % _BLOCK)


def lines_of(record: Record) -> Iterator[bytes]:
    """A whole file. Each turn has its own entry, so that damage costs only that turn."""
    system, turns = split_system(record.messages)
    state = Entry(name=record.name, revision=record.revision, dropped=record.dropped, context=record.context)
    yield (head := _OPENING + line_of(state))
    if system:
        state = replace(state, system_at=len(head))
        yield line_of(replace(state, system=system[0]))
    starts = [at for at, message in enumerate(turns) if not at or message["role"] == "user"]
    for start, stop in pairwise([*starts, len(turns)]):
        yield line_of(replace(state, start=start, messages=turns[start:stop]))
    yield END


def parse(data: bytes) -> Parsed:
    """Read a whole file, of either version."""
    entries: list[Entry] = []
    unsound = []
    position, separator = 0, _OPENING
    # A message in a file of version 1 may have a field that looks like an entry.
    for start, stop, entry in () if _OPENING_1.match(data) else _sound_entries(data):
        if data[position:start] != separator:
            unsound.append(data[position:start])
        entries.append(entry)
        position, separator = stop, _ENTRY_END
    if not entries:
        return Parsed(_version_1(data), 1)
    if (rest := data[position:].rstrip(b" ")) != _ENTRY_END + END:
        unsound.append(rest)

    last, system = entries[-1], []
    turns: list[dict[str, Any] | None] = []  # None stands for a lost message
    for entry in entries:
        turns += [None] * (entry.start - len(turns))
        turns[entry.start :] = entry.messages
        if entry.system and entry.system_at == last.system_at:
            system = [entry.system]
    record = Record(
        name=last.name,
        messages=[*system, *filter(None, turns)],
        dropped=last.dropped - turns[: last.dropped].count(None),
        context=last.context,
        revision=last.revision,
    )
    damaged = unsound or None in turns or (last.system_at and not system)
    return Parsed(record, VERSION, b"\n".join(unsound) if damaged else None)


# The functions below read only a part of a file. They return None if it is damaged, or of another version.


def first_entry(file: BinaryIO) -> Entry | None:
    data = os.pread(file.fileno(), _BLOCK, 0)
    return _entry_of(data.split(b"\n", 2)[1] + b"\n") if data.startswith(_OPENING) else None


def end_of_entries(file: BinaryIO) -> int | None:
    longest = _MOST_ROOM + _BLOCK + len(END)  # of an ending
    start = max(0, os.fstat(file.fileno()).st_size - longest)
    tail = os.pread(file.fileno(), longest, start).rstrip(b" ")
    sound = tail.endswith(END) and os.pread(file.fileno(), len(_OPENING), 0) == _OPENING
    return start + len(tail) - len(END) if sound else None


def last_entry(file: BinaryIO) -> Entry | None:
    return next(_entries_backwards(file), None)


def recent(file: BinaryIO, context: int | None) -> Record | None:
    """The system message and the messages that are not dropped, or all for another `context`."""
    entries = _entries_backwards(file)
    if (last := next(entries, None)) is None:
        return None
    skipped = last.dropped if context in (None, last.context) and last.dropped < last.stop else 0
    start, backwards = last.start, last.messages[::-1]
    while start > skipped:
        if (entry := next(entries, None)) is None or not entry.start <= start <= entry.stop:
            return None
        backwards += reversed(entry.messages[: start - entry.start])
        start = entry.start
    turns = backwards[::-1][skipped - start :]
    system: Messages = []
    if last.system_at:
        file.seek(last.system_at)
        if (entry := _entry_of(file.readline())) is None or entry.system is None:
            return None
        system = [entry.system]
    elif split_system(turns)[0]:  # it would be taken for the conversation's system message
        return None
    return Record(
        name=last.name,
        messages=system + turns,
        dropped=last.dropped,
        context=last.context,
        skipped=skipped,
        revision=last.revision,
    )


def _entries_backwards(file: BinaryIO) -> Iterator[Entry]:
    """Stops at the first line that is not a sound entry."""
    if (position := end_of_entries(file)) is None:
        return
    held = b""  # the bytes from `position` on that are not yet parsed
    while True:
        while not (start := held.rfind(b"\n", 0, -1) + 1) and position:
            size = min(position, max(_BLOCK, len(held)))
            position -= size
            held = os.pread(file.fileno(), size, position) + held
        if (entry := _entry_of(held[start:])) is None:
            return
        yield entry
        held = held[:start]


def _entry_of(line: bytes) -> Entry | None:
    found = _ENTRY_START.match(line)
    return _checked(found) if found and line[found.end() + int(found[2]) :] == _ENTRY_END else None


def _sound_entries(data: bytes) -> Iterator[tuple[int, int, Entry]]:
    """Each with its start and the end of its JSON. Line ends aren't relied on, as they may be damaged too."""
    position = 0
    while found := _ENTRY_START.search(data, position):
        position = found.end()
        if entry := _checked(found):
            position += int(found[2])
            yield found.start(), position, entry


def _checked(found: re.Match[bytes]) -> Entry | None:
    body = memoryview(found.string)[found.end() : found.end() + int(found[2])]
    if len(body) == int(found[2]) and zlib.crc32(body, _SEED) == int(found[1], 16):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(body, type=Entry)
    return None


def _version_1(data: bytes) -> Record:
    """One JSON object with a record's fields, and no checksum."""
    try:
        text = data.decode("utf-8-sig")
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise UnreadableError(
                f"has version {version}, but this release reads up to {VERSION}; upgrade Edge"
            )
        if version == VERSION:
            raise UnreadableError("is damaged (no checksum holds); restore it, or delete the conversation")
        record = msgspec.json.decode(text, type=Record)
        revision = sha256(data).hexdigest()[:16]
        return replace(record, messages=check_messages(record.messages), skipped=0, revision=revision)
    except (msgspec.DecodeError, UnicodeError, RecursionError, RequestError) as error:
        raise UnreadableError(f"is damaged ({error}); correct it, or delete the conversation") from None

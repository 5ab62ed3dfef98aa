"""The latest responses, kept in memory so that a request can go on from one by its id."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from edge.daemon.openai.responses import Item
from edge.errors import NotFoundError
from edge.protocol.reply_json import Json

MOST_BYTES = 32 << 20


class _Record(NamedTuple):
    """Both parts are JSON."""

    input: bytes  # its items, with all that came before them
    response: bytes


class _Output(msgspec.Struct):
    output: list[Item]


class ResponseStore:
    """Call it from one thread."""

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}  # the least recently used first
        self._size = 0

    def keep(self, items: Sequence[Item], response: Json) -> None:
        record = self._records[response["id"]] = _Record(*map(msgspec.json.encode, (items, response)))
        self._size += sum(map(len, record))
        while self._size > MOST_BYTES:
            self.delete(next(iter(self._records)))

    def delete(self, identifier: str) -> None:
        self._size -= sum(map(len, self._take(identifier)))

    def response(self, identifier: str) -> Json:
        return msgspec.json.decode(self._record(identifier).response, type=Json)

    def items(self, identifier: str) -> list[Item]:
        """The whole chat, up to the end of that response."""
        return msgspec.json.decode(self._record(identifier).input, type=list[Item]) + self._output(identifier)

    def output_item(self, identifier: str) -> Item:
        """An item's id holds its response's: see `item_id`."""
        stem = identifier.partition("_")[2].partition("_")[0]
        for item in self._output(f"resp_{stem}"):
            if item.id == identifier:
                return item
        raise NotFoundError(f"no response has an item {identifier[:100]!r}")

    def _output(self, identifier: str) -> list[Item]:
        return msgspec.json.decode(self._record(identifier).response, type=_Output).output

    def _record(self, identifier: str) -> _Record:
        record = self._records[identifier] = self._take(identifier)
        return record

    def _take(self, identifier: str) -> _Record:
        if identifier not in self._records:
            raise NotFoundError(
                f"there is no response {identifier[:100]!r}. The daemon keeps the latest"
                f" {MOST_BYTES >> 20} MiB of them until it stops; send the earlier turns as `input`"
            )
        return self._records.pop(identifier)


def item_id(kind: str, response_id: str, index: int) -> str:
    return f"{kind}_{response_id.removeprefix('resp_')}_{index}"

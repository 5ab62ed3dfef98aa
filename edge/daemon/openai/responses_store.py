"""The latest responses, kept in memory so that a request can go on from one by its id."""

from collections.abc import Sequence

import msgspec

from edge.daemon.openai.responses import Item
from edge.errors import NotFoundError
from edge.protocol.reply_json import Json

MOST_BYTES = 32 << 20


class _Record(msgspec.Struct):
    input: list[Item]  # with all that came before it
    response: Json


class ResponseStore:
    """Call it from one thread."""

    def __init__(self) -> None:
        self._records: dict[str, bytes] = {}  # as JSON, the least recently used first
        self._size = 0

    def keep(self, items: Sequence[Item], response: Json) -> None:
        data = self._records[response["id"]] = msgspec.json.encode(_Record(list(items), response))
        self._size += len(data)
        while self._size > MOST_BYTES:
            self.delete(next(iter(self._records)))

    def delete(self, identifier: str) -> None:
        self._size -= len(self._take(identifier))

    def response(self, identifier: str) -> Json:
        return self._record(identifier).response

    def items(self, identifier: str) -> list[Item]:
        """The whole chat, up to the end of that response."""
        record = self._record(identifier)
        return record.input + msgspec.convert(record.response["output"], list[Item])

    def output_item(self, identifier: str) -> Item:
        """An item's id holds its response's: see `item_id`."""
        stem = identifier.partition("_")[2].partition("_")[0]
        for item in self.response(f"resp_{stem}")["output"]:
            if item["id"] == identifier:
                return msgspec.convert(item, Item)
        raise NotFoundError(f"no response has an item {identifier[:100]!r}")

    def _record(self, identifier: str) -> _Record:
        data = self._records[identifier] = self._take(identifier)
        return msgspec.json.decode(data, type=_Record)

    def _take(self, identifier: str) -> bytes:
        if identifier not in self._records:
            raise NotFoundError(
                f"there is no response {identifier[:100]!r}. The daemon keeps the latest"
                f" {MOST_BYTES >> 20} MiB of them until it stops; send the earlier turns as `input`"
            )
        return self._records.pop(identifier)


def item_id(kind: str, response_id: str, index: int) -> str:
    return f"{kind}_{response_id.removeprefix('resp_')}_{index}"

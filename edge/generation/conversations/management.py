"""Lists, shows, rolls back, edits, forks and deletes named conversations, for the API and the daemon."""

from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from edge.errors import ConflictError, RequestError
from edge.generation.conversations.record import Record
from edge.generation.conversations.storage import Records
from edge.text.chat.messages import check_text

READ_ONLY = ("list", "show")  # the other actions change a conversation


class Action(msgspec.Struct, frozen=True):
    action: Literal["list", "show", "rollback", "edit", "fork", "delete"]
    conversation: str | None = None
    count: Annotated[int, msgspec.Meta(ge=0)] | None = None
    index: int | None = None
    content: str | None = None
    to: str | None = None


def perform(fields: Mapping[str, Any], scope: str = "") -> dict[str, Any]:
    """Run the `Action` in `fields`. `scope` is a prefix that is added to names and hidden from the caller."""
    try:
        asked = msgspec.convert({name: _plain(value) for name, value in fields.items()}, Action)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise RequestError(f"the request has a wrong field: {error}") from None
    records = Records()
    if asked.action == "list":
        return _listed(records, scope)
    if asked.conversation is None:
        raise RequestError(f"{asked.action} needs `conversation`, a name")
    name = scope + asked.conversation
    if asked.action == "show":
        messages = records.get(name).messages
        return {"conversation": asked.conversation, "length": len(messages), "messages": messages}
    with records.changing():
        if asked.action == "delete":
            records.delete(name)
            return {"conversation": asked.conversation, "length": 0}
        record = records.get(name)
        if asked.action == "rollback":
            record = _rolled_back(record, 1 if asked.count is None else asked.count)
        elif asked.action == "edit":
            record = _edited(record, asked.index, asked.content)
        elif asked.to is None:
            raise RequestError("fork needs `to`, the copy's name")
        elif records.find(scope + asked.to):
            raise ConflictError(f"there already is a conversation {asked.to!r}")
        else:
            record = replace(record, name=scope + asked.to)
        records.write(record)
    return {"conversation": record.name[len(scope) :], "length": len(record.messages)}


def _listed(records: Records, scope: str) -> dict[str, Any]:
    names = records.names(scope)
    faults = {
        "damaged": [name[len(scope) :] for name in names.damaged],
        "unreadable": [] if scope else names.unreadable,  # such a file may be another client's
    }
    listed = {"conversations": [name[len(scope) :] for name in names.usable]}
    return listed | {key: each for key, each in faults.items() if each}


def _plain(value: Any) -> Any:
    """An `int` for a whole number such as 2.0, and Python's own types for NumPy's."""
    if isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0:
        return int(value)  # type: ignore[call-overload]
    return str.__str__(value) if isinstance(value, str) else value


def _rolled_back(record: Record, count: int) -> Record:
    if count > len(record.messages):
        raise RequestError(f"can't take back {count} messages; the conversation has {len(record.messages)}")
    messages = record.messages[: len(record.messages) - count]
    # If only dropped messages remain, they are no longer counted as dropped.
    in_prompt = len(messages) - bool(messages and messages[0]["role"] == "system") - record.dropped
    return replace(record, messages=messages, dropped=record.dropped if in_prompt > 0 else 0)


def _edited(record: Record, index: int | None, content: str | None) -> Record:
    if index is None or content is None:
        raise RequestError("edit needs `index` and `content`")
    messages = list(record.messages)
    if not -len(messages) <= index < len(messages):
        raise RequestError(f"there is no message {index}; the conversation has {len(messages)}")
    old, text = messages[index]["content"], check_text(content, "content")
    images = [] if isinstance(old, str) else [part for part in old if part["type"] != "text"]
    messages[index] = messages[index] | {
        "content": [*images, {"type": "text", "text": text}] if images else text
    }
    return replace(record, messages=messages)

"""A named conversation, as `Model.conversation` and `Client.conversation` return it."""

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Any

from edge.errors import NotFoundError, RequestError
from edge.protocol import asynchronous
from edge.protocol.reply import Piece, PieceStream, Reply, reply_from

Said = str | Sequence[Mapping[str, Any]]


class Conversation:
    """A handle that holds only the name. The messages are stored on disk, from the first reply on."""

    def __init__(
        self,
        name: str,
        stream: Callable[..., PieceStream],
        perform: Callable[[dict[str, Any]], dict[str, Any]],
    ) -> None:
        self.name = name
        self._stream = stream
        self._perform = perform

    @property
    def messages(self) -> list[dict[str, Any]]:
        """A copy of all the messages, including those that no longer fit in the prompt."""
        try:
            return list(self._act("show")["messages"])
        except NotFoundError:
            return []

    def stream(self, said: Said = (), **options: Any) -> PieceStream:
        """Answer a user's text, or some new messages, or else the conversation as it stands."""
        if "conversation" in options:
            raise RequestError(f"the conversation is already given, as {self.name!r}")
        messages = [{"role": "user", "content": said}] if isinstance(said, str) else said
        return self._stream(messages, conversation=self.name, **options)

    def generate(self, said: Said = (), **options: Any) -> Reply:
        return reply_from(list(self.stream(said, **options)))

    def astream(self, said: Said = (), **options: Any) -> AsyncGenerator[Piece, None]:
        return asynchronous.stream(self.stream, said, options)

    async def agenerate(self, said: Said = (), **options: Any) -> Reply:
        return await asynchronous.generate(self.generate, said, options)

    def rollback(self, count: int = 1) -> None:
        """Delete the last `count` messages."""
        self._act("rollback", count=count)

    def edit(self, index: int, content: str) -> None:
        """Replace one message's text. A negative index counts from the end."""
        self._act("edit", index=index, content=content)

    def fork(self, name: str) -> "Conversation":
        """Copy the conversation under a new name."""
        self._act("fork", to=name)
        return Conversation(name, self._stream, self._perform)

    def delete(self) -> None:
        self._act("delete")

    def _act(self, action: str, **fields: Any) -> dict[str, Any]:
        return self._perform({"action": action, "conversation": self.name, **fields})

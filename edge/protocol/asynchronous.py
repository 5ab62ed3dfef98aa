"""The `asyncio` forms of `generate` and `stream`, for a model, a client and a named conversation alike.

Each request gets a thread of its own, which does all that blocks, from reading an image's file onwards. The
loop's default executor would not do: replies that wait for minutes would take up all of its few threads.
"""

import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from edge.protocol.cancellation import Cancellation
from edge.protocol.reply import Piece, PieceStream, Reply

if TYPE_CHECKING:
    from concurrent.futures import Executor


async def generate(blocking: Callable[..., Reply], prompt: object, options: dict[str, Any]) -> Reply:
    import asyncio  # slow to import, and loaded already if this runs

    with _request(options) as (thread, options):
        return await asyncio.get_running_loop().run_in_executor(thread, partial(blocking, prompt, **options))


async def stream(
    blocking: Callable[..., PieceStream], prompt: object, options: dict[str, Any]
) -> AsyncGenerator[Piece, None]:
    import asyncio

    def read() -> Generator[Piece, None, None]:
        with closing(blocking(prompt, **options)) as opened:
            yield from opened

    with _request(options) as (thread, options):
        loop, pieces = asyncio.get_running_loop(), read()
        try:
            while piece := await loop.run_in_executor(thread, next, pieces, None):
                yield piece
        finally:
            with suppress(RuntimeError):  # the interpreter is exiting, and has stopped the thread
                thread.submit(pieces.close)


@contextmanager
def _request(options: dict[str, Any]) -> Iterator[tuple["Executor", dict[str, Any]]]:
    """Gives a request's thread and options. Leaving the block cancels the request, and doesn't wait."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    given, progress = options.get("cancel"), options.get("progress")
    cancel = Cancellation(given)
    if isinstance(given, threading.Event | None):  # anything else is left to be refused
        options = options | {"cancel": cancel}
    if callable(progress):
        options = options | {"progress": partial(asyncio.get_running_loop().call_soon_threadsafe, progress)}
    thread = ThreadPoolExecutor(1, "edge-request")
    try:
        yield thread, options
    finally:
        cancel.set()
        thread.shutdown(wait=False)

"""With a model. tests/client has the same for a client."""

import asyncio
import itertools
import threading

import pytest

import edge
from tests.daemon.parts import CHAT, DEADLINE, until
from tests.scripted import scripted_model

ENDLESS = {"max_tokens": None, "ignore_eos": True}


def all_threads_end():
    until(lambda: not any(each.name.startswith("edge-request") for each in threading.enumerate()))


def test_replies_equal_the_blocking_ones(model, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    chat, threads = model.conversation("chat"), set()

    async def collect(pieces):
        return [piece async for piece in pieces]

    async def main():
        return await asyncio.gather(
            model.agenerate(CHAT, progress=lambda *_: threads.add(threading.current_thread())),
            chat.agenerate(CHAT),
            collect(model.astream(CHAT)),
            collect(model.conversation("other").astream(CHAT)),
        )

    reply, pieces = model.generate(CHAT), list(model.stream(CHAT))
    assert asyncio.run(main()) == [reply, reply, pieces, pieces]
    assert chat.messages == [*CHAT, reply.message] and threads == {threading.current_thread()}
    all_threads_end()


@pytest.mark.parametrize("form", ["agenerate", "astream"])
def test_cancelling_the_task_cancels_the_reply_and_waits_for_no_step(model, form, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    stepping, go_on, made = threading.Event(), threading.Event(), itertools.count()

    def script(prompt):
        stepping.set()
        assert go_on.wait(DEADLINE)
        return (5 + number % 9 for number in made)

    async def main():
        asked = getattr(chat, form)("Hi", **ENDLESS)
        task = asyncio.ensure_future(asked if form == "agenerate" else anext(asked))
        await asyncio.to_thread(stepping.wait, DEADLINE)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    slow = scripted_model(model.packed.text, script)
    chat = slow.conversation("chat")
    asyncio.run(main())
    go_on.set()
    all_threads_end()
    assert next(made) == 1 and chat.messages == [] and not slow._scheduler.running()


def test_leaving_a_stream_frees_its_sequence(model):
    async def main():
        async for _ in model.astream("a", **ENDLESS):
            break

    asyncio.run(main())
    all_threads_end()
    assert not model._scheduler.running()


def test_errors_and_the_callers_own_event(model):
    with pytest.raises(edge.RequestError, match="cancel must be"):
        asyncio.run(model.agenerate("a", cancel=True))
    (event := threading.Event()).set()
    assert asyncio.run(model.agenerate("a", cancel=event)).finish_reason == "cancelled"

    async def first():
        return await anext(model.astream("a", top_p=2))

    with pytest.raises(edge.RequestError, match="top_p"):
        asyncio.run(first())

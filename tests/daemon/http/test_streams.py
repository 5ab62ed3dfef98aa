"""A stream starts at once and never falls silent, however long its prompt or its model's load takes."""

import json
import threading
from contextlib import closing

import ollama
import openai
import pytest

from edge.daemon.http.routes import common
from edge.store.prepare import prepare
from tests.daemon.parts import CHAT, DEADLINE, send
from tests.daemon.web import serving
from tests.scripted import scripted_model

SILENCES = 3


@pytest.fixture(scope="module")
def spec(model_name):
    return prepare(model_name, None).text


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(common, "KEEP_ALIVE", 0.02)


def openai_chat(site):
    for chunk in site.openai().chat.completions.create(model="slow", messages=CHAT, stream=True):
        yield chunk.choices[0].delta.content


def openai_responses(site):
    with site.openai().responses.stream(model="slow", input="Hi") as stream:
        for event in stream:
            yield event.delta if event.type == "response.output_text.delta" else ""


def ollama_chat(site):
    return (part.message.content for part in site.ollama().chat("slow", CHAT, stream=True))


def ollama_generate(site):
    return (part.response for part in site.ollama().generate("slow", "Hi", stream=True))


@pytest.mark.parametrize("ask", [openai_chat, openai_responses, ollama_chat, ollama_generate])
@pytest.mark.parametrize("slow_part", ["prompt", "load"])
def test_empty_chunks_come_until_the_reply_does(spec, monkeypatch, ask, slow_part):
    """The model goes on only once the client has had several, so this can't pass by luck."""
    heard = threading.Event()
    model = scripted_model(spec, lambda prompt: "Paris" if heard.wait(DEADLINE) else "")

    class Models(dict):
        def __missing__(self, source):
            assert source == "quick" or slow_part == "prompt" or heard.wait(DEADLINE)
            return model

    monkeypatch.setattr(common, "CHECK_WAIT", 0.02 if slow_part == "load" else 2 * DEADLINE)
    with serving(Models(), model="quick", models={"slow": "slow"}) as site:
        texts = ask(site)
        assert [next(texts) for _ in range(SILENCES + 1)] == [""] * (SILENCES + 1)
        heard.set()
        assert "".join(texts) == "Paris"


def test_an_error_after_the_headers_is_the_last_event(spec):
    with serving(scripted_model(spec, lambda prompt: 1 / 0)) as site:
        for ask in (openai_chat, openai_responses, ollama_chat):
            with pytest.raises((openai.APIError, ollama.ResponseError), match="ZeroDivisionError"):
                list(ask(site))
        with closing(send(site.socket, "/v1/responses", {"input": "Hi", "stream": True})) as connection:
            last = connection.getresponse().read().splitlines()[-2]
        assert json.loads(last.removeprefix(b"data:"))["response"]["status"] == "failed"

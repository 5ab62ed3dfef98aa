"""Embeddings and reranking beside a chat model in one daemon, with the stock clients and a real broker."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import httpx2
import ollama
import openai
import pytest

import edge
from tests.daemon.parts import CHAT, Daemon, call, short_folder
from tools.fixtures.real_models import CROSS_ENCODER, MINILM

TEXTS = ["The kettle is in the kitchen.", "Berlin has 3,520,031 inhabitants."]
QUERY = "How many people live in Berlin?"


@pytest.fixture(scope="module")
def served(broker, model_name):
    config = {
        "models": {"mini": MINILM, "judge": CROSS_ENCODER},
        "mqtt": {"url": broker.url, "prefix": "vec"},
    }
    with short_folder() as path, Daemon(path, model_name, config=config) as running:
        yield running


@pytest.fixture(scope="module")
def vectors():
    with edge.load(MINILM, threads=1) as model:
        return model.embed(TEXTS).tolist()


@pytest.fixture(scope="module")
def scores():
    with edge.load(CROSS_ENCODER, threads=1) as model:
        return model.rerank(QUERY, TEXTS).tolist()


def test_openais_client(served, vectors):
    http = httpx2.Client(transport=httpx2.HTTPTransport(uds=str(served.socket)))
    with openai.OpenAI(base_url="http://localhost/v1", api_key="none", http_client=http) as client:
        for form in ({}, {"encoding_format": "float"}):  # its own default is base64
            reply = client.embeddings.create(model="mini", input=TEXTS, **form)
            assert [each.embedding for each in reply.data] == vectors
        assert reply.usage.prompt_tokens > 10
        assert len(client.embeddings.create(model="mini", input="a", dimensions=32).data[0].embedding) == 32
        with pytest.raises(openai.BadRequestError, match="takes 256 tokens"):
            client.embeddings.create(model="mini", input="a " * 300)
        with pytest.raises(openai.BadRequestError, match="must be text"):
            client.embeddings.create(model="mini", input=[[1, 2]])


def test_ollamas_client(served, vectors):
    client = ollama.Client("http://localhost", transport=httpx.HTTPTransport(uds=str(served.socket)))
    assert client.embed("mini:latest", TEXTS).embeddings == vectors
    assert client.embeddings("mini", TEXTS[0]).embedding == vectors[0]
    assert client.show("mini").capabilities == ["embedding"]
    long = {"model": "mini", "input": ["a", "a " * 300]}
    assert call(served.socket, "/api/embed", long)[1]["truncated"] == [1]
    assert call(served.socket, "/api/embed", long | {"truncate": False})[0] == 400


def test_reranking(served, scores):
    body = {"model": "judge", "query": QUERY, "documents": [TEXTS[0], {"text": TEXTS[1]}], "top_n": 1}
    _, reply = call(served.socket, "/v1/rerank", body | {"return_documents": True})
    assert reply["results"] == [{"index": 1, "relevance_score": scores[1], "document": {"text": TEXTS[1]}}]


def test_edges_client_on_both_transports(served, broker, vectors, scores):
    for client in (edge.Client(served.socket), edge.Client(mqtt=broker.url, prefix="vec")):
        assert client.embed(TEXTS, model="mini") == vectors
        assert client.rerank(QUERY, TEXTS, model="judge") == scores
        with pytest.raises(edge.RequestError, match="generates text"):
            client.embed(TEXTS)
        with pytest.raises(edge.RequestError, match="can't chat"):
            client.generate(CHAT, model="mini")


def test_an_index_holds_up_neither_a_chat_nor_a_query(served):
    client = edge.Client(served.socket)
    client.embed([], model="mini")
    with ThreadPoolExecutor(1) as pool:
        index = pool.submit(client.embed, ["note " * 100] * 600, model="mini")
        while not (client.status()[0]["running"] or index.done()):
            pass
        assert client.generate(CHAT, max_tokens=2).tokens
        assert len(client.embed([QUERY], model="mini")) == 1
        assert not index.done()
        assert len(index.result()) == 600

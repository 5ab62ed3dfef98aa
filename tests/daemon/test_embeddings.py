"""Embeddings and reranking beside a chat model in one daemon, with the stock clients and a real broker."""

import base64
import hashlib
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import httpx2
import ollama
import openai
import pytest

import edge
from edge.daemon.openai import token_ids
from tests.daemon.parts import CHAT, Daemon, call, short_folder, until
from tools.fixtures.real_models import CROSS_ENCODER, MINILM

TEXTS = ["The kettle is in the kitchen.", "Berlin has 3,520,031 inhabitants."]
QUERY = "How many people live in Berlin?"
CL100K_URL = b"https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
CL100K_HASH = "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"


@pytest.fixture(scope="module")
def served(broker, model_name):
    config = {
        "http": "127.0.0.1:0",
        "models": {"mini": MINILM, "judge": CROSS_ENCODER},
        "limits": {"parallel": 1, "queue": 0},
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
        with pytest.raises(openai.BadRequestError, match="cl100k_base from 0 to 100255"):
            client.embeddings.create(model="mini", input=[[1, 100256]])


def test_ollamas_client(served, vectors):
    client = ollama.Client("http://localhost", transport=httpx.HTTPTransport(uds=str(served.socket)))
    assert client.embed("mini:latest", TEXTS).embeddings == vectors
    assert client.embeddings("mini", TEXTS[0]).embedding == vectors[0]
    assert client.show("mini").capabilities == ["embedding"]
    [size] = [each.size for each in client.ps().models if each.model == "mini"]
    assert size < 200 << 20  # an encoder has no prefix cache to count
    long = {"model": "mini", "input": ["a", "a " * 300]}
    assert call(served.socket, "/api/embed", long)[1]["truncated"] == [1]
    assert call(served.socket, "/api/embed", long | {"truncate": False})[0] == 400
    short = {"model": "mini", "input": "a", "options": {"temperature": 0}}
    assert "warnings" not in call(served.socket, "/api/embed", short)[1]
    [warning] = call(served.socket, "/api/embed", short | {"options": {"num_ctx": 64}})[1]["warnings"]
    assert "ignored `options.num_ctx`" in warning


def test_langchains_embeddings(served, vectors, tmp_path, monkeypatch):
    from langchain_ollama import OllamaEmbeddings
    from langchain_openai import OpenAIEmbeddings

    # tiktoken takes this file in place of its download only if it has the hash of OpenAI's own.
    ranks = b"".join(
        b"%s %d\n" % (base64.b64encode(token), at) for at, token in enumerate(token_ids.vocabulary())
    )
    assert hashlib.sha256(ranks).hexdigest() == CL100K_HASH
    (tmp_path / hashlib.sha1(CL100K_URL).hexdigest()).write_bytes(ranks)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    [url] = re.findall(r"http://127\.0\.0\.1:\d+", earlier := served.log.read_text())
    openais = OpenAIEmbeddings(model="mini", base_url=f"{url}/v1", api_key="none")
    for embeddings in (openais, OllamaEmbeddings(model="mini", base_url=url)):
        assert embeddings.embed_documents(TEXTS) == vectors
        assert embeddings.embed_query(TEXTS[0]) == vectors[0]
    assert (
        openais.embed_query("Ça va 🙂 東京")
        == edge.Client(served.socket).embed(["Ça va 🙂 東京"], model="mini")[0]
    )
    logged = served.log.read_text().removeprefix(earlier)
    assert "read as OpenAI's cl100k_base" in logged and "ignored" not in logged


def test_token_ids_without_their_vocabulary_name_the_cure(monkeypatch):
    def offline():
        raise edge.ModelError("the hub is out of reach")

    monkeypatch.setattr(token_ids, "vocabulary", offline)
    with pytest.raises(edge.RequestError, match=r"out of reach.*check_embedding_ctx_length=False"):
        token_ids.texts_of([[1]], 100)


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
        with pytest.raises(edge.NotFoundError, match=r"no model 'nomic-embed-text'; .* serves .*mini"):
            client.embed(TEXTS, model="nomic-embed-text")
        with pytest.raises(edge.RequestError, match="can't chat"):
            client.generate(CHAT, model="mini")


def test_an_index_holds_up_neither_a_chat_nor_a_query(served):
    """The daemon has one place for a chat, and no queue."""
    client = edge.Client(served.socket)
    client.embed([], model="mini")
    with ThreadPoolExecutor(1) as pool:
        index = pool.submit(client.embed, ["note " * 30] * 1000, model="mini")
        until(lambda: client.status()[0]["running"] or index.done())
        assert client.generate(CHAT, max_tokens=2).tokens
        assert len(client.embed([QUERY], model="mini")) == 1
        assert not index.done()
        assert len(index.result()) == 1000

"""The `ollama` client pulls, uses, unloads and deletes models by name, with a mock hub on loopback."""

import os
import re
import signal
import threading
from contextlib import closing
from pathlib import Path

import httpx
import ollama
import pytest

from tests.daemon.parts import CHAT, DEADLINE, EDGE, Daemon, call, output_of, short_folder, until
from tests.store.mock_hub import Hub, tiny_chat
from tests.store.ollama_store import Store

SHORT, FEW = "llama3.2:1b", {"num_predict": 3}
LISTED = {SHORT, "all-minilm:latest"}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with Hub(tmp_path_factory.mktemp("hub")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def daemon(hub):
    config = {"serve_pulled": True, "http": "127.0.0.1:0", "load": {"context": 512}}
    config["models"] = {"kept": "Acme/Kept"}
    tiny_chat(hub.root / "Acme/Kept/kept-Q4_K_M.gguf")
    with short_folder() as folder:
        own = tiny_chat(folder / "own.gguf")
        environment = hub.environment | {"OLLAMA_MODELS": str(folder / "ollama")}
        with Daemon(folder, str(own), config=config, environment=environment) as running:
            yield running


@pytest.fixture
def client(daemon):
    transport = httpx.HTTPTransport(uds=str(daemon.socket))
    with ollama.Client("http://localhost", transport=transport, timeout=DEADLINE) as opened:
        yield opened


def sizes(listing):
    return {each.model: each.size for each in listing.models}


def test_a_models_whole_life_by_its_short_name(hub, daemon, client):
    file, folder = hub.publish(SHORT), hub.publish("all-minilm")
    steps = list(client.pull(SHORT, stream=True))
    assert (steps[0].status, steps[-1].status) == ("pulling manifest", "success")
    assert (file.stat().st_size,) * 2 in [(each.completed, each.total) for each in steps]
    assert client.pull("All-MiniLM:latest").status == "success"
    listed = sizes(client.list())
    assert (listed[SHORT], listed["all-minilm:latest"]) == (
        file.stat().st_size,
        (folder / "model.safetensors").stat().st_size,
    )
    assert client.show("all-minilm").capabilities == ["embedding"]
    assert not LISTED & sizes(client.ps()).keys()

    asked = len(hub.requests)
    reply = client.chat(SHORT.upper(), CHAT, options=FEW)
    assert (reply.model, reply.eval_count) == (SHORT, 3)
    assert (
        len(client.embed("all-minilm", "A note.").embeddings[0]) == 384
    )  # the config's context is too long for it
    assert sizes(client.ps()).keys() >= LISTED

    maps = Path(f"/proc/{call(daemon.socket, '/status')[1]['worker']}/maps")
    for name in sizes(client.ps()):
        assert client.generate(name, keep_alive=0).done_reason == "unload"
    assert client.ps().models == []
    until(lambda: ".edge" not in maps.read_text())
    assert client.chat(SHORT, CHAT, options=FEW, keep_alive="0s").message == reply.message
    assert client.embed("all-minilm", "A note.", keep_alive=0).embeddings
    assert client.ps().models == []

    assert client.generate(SHORT).done_reason == "load"
    for name in (SHORT, "all-minilm"):
        assert client.delete(name).status == "success"
        with pytest.raises(ollama.ResponseError, match=r"no model.*404"):
            client.delete(name)
    assert not LISTED & sizes(client.list()).keys()
    until(lambda: ".edge" not in maps.read_text())
    left = Path(hub.environment["EDGE_HOME"], "cache")
    assert not [*left.rglob("*.gguf"), *left.rglob("*.safetensors")] and len([*left.rglob("*.edge")]) == 1
    assert len(hub.requests) == asked


def test_what_another_program_pulls_or_removes_is_noticed(hub, daemon, client):
    def edge(*arguments):
        output_of(*EDGE, *arguments, env=os.environ | hub.environment)

    tiny_chat(hub.root / "Acme/Two/two-Q4_K_M.gguf")
    edge("pull", "Acme/Two")
    body = {"model": "acme/two:latest", "messages": CHAT, "max_tokens": 1}
    assert call(daemon.socket, "/v1/chat/completions", body)[1]["model"].startswith("Acme/Two")
    client.generate("acme/two", keep_alive=0)
    edge("remove", "Acme/Two")
    asked = len(hub.requests)
    assert not call(daemon.socket, "/v1/chat/completions", body)[1]["model"].startswith("Acme/Two")
    assert len(hub.requests) == asked and "asked for 'acme/two:latest'" in daemon.log.read_text()


def test_what_cannot_be_pulled_or_deleted(hub, daemon, client):
    own = daemon.socket.with_name("own.gguf")
    for name, cause in {
        "lama3.2": f"did you mean .*{SHORT}",
        str(own.parent): "neither",
        "tests/daemon": "neither",
    }.items():
        with pytest.raises(ollama.ResponseError, match=f"{cause}.*404"):
            client.pull(name)
    with pytest.raises(ollama.ResponseError, match="hub has no such model"):
        list(client.pull("Acme/Absent", stream=True))
    assert sizes(client.list())["kept"] == 0
    client.pull("kept")
    assert sizes(client.list())["kept"] == (hub.root / "Acme/Kept/kept-Q4_K_M.gguf").stat().st_size
    for name in ("kept", "Acme/Kept", "Acme/Kept:Q4_K_M", str(own)):
        with pytest.raises(ollama.ResponseError, match=r"config uses.*409"):
            client.delete(name)
    assert own.exists()


def test_a_model_in_ollamas_store_is_described_before_its_load_and_never_deleted(daemon, client):
    from langchain_ollama._utils import validate_model

    store, own = Store(daemon.socket.with_name("ollama")), daemon.socket.with_name("own.gguf")
    for name in ("mario/latest", "embeddinggemma/latest", "qwen3.5/2b"):
        store.add(name, model=own)
    for name in ("mario", "mario:latest"):
        validate_model(client, name)
    assert client.show("embeddinggemma").capabilities == ["embedding"]
    assert {"thinking", "vision"} <= set(client.show("qwen3.5:2b").capabilities)
    with pytest.raises(ollama.ResponseError, match=r"in Ollama's store.*409"):
        client.delete("mario")


def test_a_stalled_pull_says_that_it_is_alive_and_ends_with_its_client(hub, daemon, client):
    def children():
        tasks = Path(f"/proc/{daemon.process.pid}/task")
        return [child for file in tasks.glob("*/children") for child in file.read_text().split()]

    (hub.root / "Acme/Stalled").mkdir(parents=True)
    os.mkfifo(file := hub.root / "Acme/Stalled/stalled-Q4_K_M.gguf")
    before = children()
    with closing(client.pull("Acme/Stalled", stream=True)) as steps:
        assert [next(steps).status for _ in range(3)] == ["pulling manifest"] * 3
        assert len(children()) == len(before) + 1
    until(lambda: children() == before)
    os.close(os.open(file, os.O_RDWR))  # lets the hub's thread go


def test_a_client_on_tcp_needs_the_configs_leave(hub, daemon):
    [url] = re.findall(r"http://127\.0\.0\.1:\d+", daemon.log.read_text())
    tiny_chat(hub.root / "Acme/Three/three-Q4_K_M.gguf")
    with ollama.Client(url, trust_env=False, timeout=DEADLINE) as client:
        asked = len(hub.requests)
        assert client.pull("kept").status == "success"
        for act in (client.pull, client.delete):
            with pytest.raises(ollama.ResponseError, match=r"http_manage_models.*403"):
                act("Acme/Three")
        assert len(hub.requests) == asked

        config = daemon.socket.with_name("edge.yaml")
        config.write_text(config.read_text().replace("{", '{"http_manage_models": true, ', 1))
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: "reloaded" in daemon.log.read_text())
        assert client.pull("Acme/Three").status == client.delete("Acme/Three").status == "success"

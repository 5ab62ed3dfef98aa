"""A client's images and embeddings, over both transports."""

import pytest

import edge
from tests.daemon.parts import Daemon, Mosquitto, short_folder
from tests.generation.test_vision import FILE, SHORT, asked
from tools.fixtures.real_models import MINILM


@pytest.fixture(scope="module")
def clients(seeing):
    config = {"models": {"mini": MINILM}, "load": {"context": 256}}
    with (
        short_folder() as path,
        Mosquitto(path) as broker,
        Daemon(path, str(seeing["qwen3.5"].folder), "--mqtt", broker.url, config=config) as daemon,
    ):
        yield edge.Client(daemon.socket), edge.Client(mqtt=broker.url)


def test_an_images_file_is_sent(clients, seeing, tmp_path):
    (path := tmp_path / "picture.png").write_bytes(FILE)
    with edge.load(seeing["qwen3.5"].folder, context=256) as model:
        expected = model.generate(asked(FILE), **SHORT)
    assert [client.generate(asked(path), **SHORT) for client in clients] == [expected] * 2


def test_texts_that_were_cut_are_logged(clients, caplog):
    for client in clients:
        client.embed(["short"], model="mini", truncate=True)
        client.embed(["short", "long " * 600], model="mini", truncate=True)
    assert caplog.messages == ["1 of 2 texts were cut to fit the model, at the indices [1]"] * 2

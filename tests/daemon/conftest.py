import pytest

from tests.daemon.parts import CHAT, Daemon, Device, Mosquitto, short_folder


@pytest.fixture
def folder():
    with short_folder() as path:
        yield path


@pytest.fixture(scope="package")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as running:
        yield running


@pytest.fixture(scope="package")
def daemon(broker, model, model_name):
    clients = {
        "tiny": {"max_bytes": 16},
        "speaker": {"conversation": "chat"},
        "chooser": {"choices": ["Rome", "Paris"]},
    }
    config = {
        "http": "127.0.0.1:0",
        "limits": {"parallel": 1, "queue": 2, "request_bytes": 100_000},
        "mqtt": {"url": broker.url, "node": "first", "clients": clients},
    }
    with short_folder() as path, Daemon(path, model_name, config=config) as running:
        yield running


@pytest.fixture
def device(broker, daemon):
    with Device(broker) as connected:
        yield connected


@pytest.fixture(scope="package")
def answer(model):
    """What the Python API says, greedily, to the question that most tests ask."""
    reply = model.generate(CHAT, max_tokens=None, temperature=0)
    assert "Paris" in reply.text and reply.finish_reason == "stop"
    return reply

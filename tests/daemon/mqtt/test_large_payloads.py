"""Images, and replies over the broker's packet limit, against Mosquitto."""

import base64
import json
import re
from contextlib import closing, contextmanager

import numpy as np
import pytest

import edge
from edge.daemon.config import Config, Limits
from edge.daemon.mqtt.frontend import MAX_UNSENT, MqttFrontend
from edge.daemon.mqtt_config import Mqtt, PlainText
from edge.protocol.images import data_url, image_part
from edge.protocol.mqtt.packets import join_reply
from edge.store.prepare import prepare
from tests.daemon.mqtt.test_access import broker_with
from tests.daemon.parts import Device, Mosquitto, quick_service, until
from tests.scripted import scripted_model
from tools.fixtures.pictures import disc, noise, saved
from tools.fixtures.real_models import MINILM

JPEG = saved(disc("red"), "JPEG")
LONG = "So it goes on and on and on. " * 100
TEXTS = [f"Note {number}" for number in range(40)]


@contextmanager
def board(model, folder, broker, limits=None, node="pi", **keys):
    config = Config(limits=limits or Limits(), mqtt=Mqtt(broker.url, node=node, **keys))
    with quick_service(model, config) as service, closing(MqttFrontend(service, config, folder)) as link:
        link.start()
        yield link


@pytest.fixture
def broker(folder):
    with Mosquitto(folder) as running:
        yield running


@pytest.fixture(scope="module")
def seer(seeing):
    with edge.load(seeing["smolvlm"].folder, threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def talker(model_name):
    with scripted_model(
        prepare(model_name, None).text, lambda text: LONG if "long" in text else "OK"
    ) as model:
        yield model


@pytest.fixture(scope="module")
def embedder():
    with edge.load(MINILM, threads=1) as model:
        yield model


def about(model, image, text, detail=None, system=()):
    content = [image_part(data_url(image), detail), {"type": "text", "text": text}]
    return model.generate(
        [*system, {"role": "user", "content": content}], max_tokens=12, regex="[a-z]{8}"
    ).text


def test_a_bare_image_is_asked_the_clients_question(broker, folder, seer):
    clients = {"door": PlainText(prompt="Who?", detail="high", system="Look.")}
    plain = PlainText(regex="[a-z]{8}", max_tokens=12)
    with (
        board(seer, folder, broker, Limits(image_bytes=100_000), clients=clients, plain_text=plain),
        Device(broker, "door") as door,
        Device(broker) as other,
    ):
        system = [{"role": "system", "content": "Look."}]
        images = [
            JPEG,
            *(saved(noise(40, 30, seed), kind) for seed, kind in enumerate(("PNG", "WEBP", "GIF"))),
        ]
        answers = [door.ask(image).decode() for image in images]
        assert answers == [about(seer, image, "Who?", "high", system) for image in images]
        assert len(set(answers)) > 1
        assert other.ask(JPEG).decode() == about(seer, JPEG, "Describe this image.")
        for payload, error in (
            (JPEG[: len(JPEG) // 2], "image.* is cut off"),
            (JPEG[:3], "image.* header is damaged"),
            (saved(disc("red", (9, 9)), "BMP"), "nor a JPEG, PNG"),
            (saved(noise(200, 200)), "limits.image_bytes"),
        ):
            assert re.match(f"error: .*{error}", door.ask(payload).decode())
        body = {"prompt": "a", "max_tokens": 1, "tone": "dry"}
        assert "`tone`" in json.loads(other.ask(body))["warnings"][0]
        assert not other.ask("RIFF and GIF89a are what?").startswith(b"error")


def test_a_large_image_is_passed_to_the_board_that_sees_and_is_answered_once(broker, folder, seer, talker):
    image = JPEG + bytes(MAX_UNSENT)
    request = {"id": 1, "prompt": "Who?", "system": "Look.", "images": [base64.b64encode(image).decode()]}
    request |= {"regex": "[a-z]{8}", "max_tokens": 12}
    with board(talker, folder, broker, node="blind") as blind, Device(broker) as device:
        assert re.match(rb"error: .*images", device.ask(JPEG))
        with board(seer, folder, broker) as sighted:
            until(lambda: blind._membership.peers and sighted._membership.peers)
            expected = about(seer, image, "Who?", system=[{"role": "system", "content": "Look."}])
            for number in (2, 3):  # the broker gives it to each board in turn
                device.publish("ask", request)
                device.publish("node/blind/ask", {"id": number, "prompt": "Hello"})
                seen, other = sorted((device.read_json() for _ in range(2)), key=lambda reply: reply["id"])
                assert (seen["text"], seen["node"], other["text"]) == (expected, "pi", "OK")
                assert "warnings" not in seen
            assert sum(sighted._service.status().counters.requests.values()) == 1


def test_a_hand_over_that_the_broker_does_not_take_is_an_error(folder, seer, talker):
    with (
        broker_with(folder, "max_packet_size 20000") as broker,
        board(talker, folder, broker, node="blind") as blind,
        board(seer, folder, broker, plain_text=PlainText(choices=["Yes"])),
        Device(broker, "door") as door,
    ):
        until(lambda: blind._membership.peers)
        passed, own = sorted((door.ask(JPEG.ljust(19_950, b"\0")) for _ in range(2)), reverse=True)
        assert passed.startswith(b"error: too large: the broker did not take a hand-over") and own == b"Yes"


@pytest.mark.parametrize(
    ("setting", "keys", "known"),
    [
        ("max_packet_size", {}, True),
        ("max_packet_size", {"protocol": "3.1.1"}, False),
        ("message_size_limit", {}, False),
        ("message_size_limit", {"protocol": "3.1.1", "max_packet": 2000}, True),
    ],
    ids=["announced", "hangs up", "refuses", "configured"],
)
def test_a_reply_over_the_brokers_limit_does_not_vanish(folder, talker, setting, keys, known):
    with (
        broker_with(folder, f"{setting} 2000") as broker,
        board(talker, folder, broker, **keys) as link,
        Device(broker) as device,
    ):
        device.publish("ask", {"id": 1, "prompt": "A long one"})
        reply = join_reply(device.read_to_end())
        assert reply["text"] == LONG if known else reply["error"]["code"] == "too_large"
        until(lambda: link._membership.own and not link._connection.outbox.size)
        assert device.ask("A long one").startswith(
            b"error: too large: the broker did not take a reply of 2900"
        )
        assert device.ask("Hello") == b"OK"


def test_embeddings_are_spread_over_packets(folder, embedder):
    expected = embedder.embed(TEXTS)
    with (
        broker_with(folder, "max_packet_size 5000") as broker,
        board(embedder, folder, broker),
        Device(broker) as device,
    ):
        device.publish("ask", {"id": 1, "input": TEXTS, "encoding_format": "base64"})
        reply = join_reply(device.read_to_end())
        data = b"".join(map(base64.b64decode, reply["vectors"]))
        assert np.array_equal(np.frombuffer(data, "<f4").reshape(len(TEXTS), -1), expected)
        assert "warnings" not in reply
        error = json.loads(device.ask({"input": TEXTS}))["error"]
        assert error["message"] == "the broker's limit of 5000 bytes is too small for `vectors`"
        short = edge.Client(mqtt=broker.url).embed(TEXTS, dimensions=64)
        assert short == embedder.embed(TEXTS, dimensions=64).tolist()

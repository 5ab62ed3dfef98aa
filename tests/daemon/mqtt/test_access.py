"""TLS, passwords, the documented ACL, both versions of MQTT and a stalled broker, against Mosquitto."""

import json
import os
import pwd
import re
import signal
import socket
import threading
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

import edge
from edge.cli.main import main
from edge.daemon.config import Config
from edge.daemon.mqtt import frontend as mqtt
from edge.daemon.mqtt_config import Mqtt
from edge.store.prepare import prepare
from edge.util.secrets import read_secret
from tests.conftest import ROOT
from tests.daemon.parts import Device, Mosquitto, finished, output_of, quick_service, until
from tests.scripted import scripted_model

SAID = "Ça va 🙂"


@pytest.fixture(scope="module")
def parrot(model_name):
    with scripted_model(prepare(model_name, None).text, lambda prompt: SAID) as model:
        yield model


@contextmanager
def board(model, folder, **keys):
    config = Config(mqtt=Mqtt(node="pi", **keys))
    with (
        quick_service(model, config) as service,
        closing(mqtt.MqttFrontend(service, config, folder / "s")) as link,
    ):
        link.start()
        yield link


def broker_with(folder, *lines, login=None):
    broker = Mosquitto(folder, login)
    with broker._config.open("a") as config:
        print(
            *lines, *([] if login else [f"user {pwd.getpwuid(os.getuid()).pw_name}"]), sep="\n", file=config
        )
    return broker


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")

    def make(name, *more):
        new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
        output_of(*new, *files, "-subj", f"/CN={name}", *more)

    signed = ["-CA", folder / "ca.pem", "-CAkey", folder / "ca.key"]
    make("ca")
    make("stranger")
    make("broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("client", *signed)
    return folder


def test_tls_with_client_certificates(keys, folder, parrot, capsys):
    own = [f"cafile {keys}/ca.pem", f"certfile {keys}/broker.pem", f"keyfile {keys}/broker.key"]
    files = {"ca_file": f"{keys}/ca.pem", "cert_file": f"{keys}/client.pem", "key_file": f"{keys}/client.key"}
    with broker_with(folder, *own, "require_certificate true") as broker:
        url = broker.url.replace("mqtt:", "mqtts:")
        with board(parrot, folder, url=url, **files):
            flags = [f"--{name.replace('_', '-')}={path}" for name, path in files.items()]
            assert main(["ask", "Hello " * 300, "--mqtt", url, *flags]) == 0
            assert capsys.readouterr().out == SAID + "\n"
            with pytest.raises(edge.RequestError, match="request_bytes"):  # many TLS records
                edge.Client(mqtt=url, **files).generate("a" * 2_000_000)
        stranger = {"cert_file": keys / "stranger.pem", "key_file": keys / "stranger.key"}
        for where, changes, cause in (
            (url, {"ca_file": keys / "stranger.pem"}, "not trusted"),
            (url.replace("127.0.0.1", "localhost"), {}, "not trusted .*mismatch"),
            (url, dict.fromkeys(stranger), "client certificate|at TLS"),
            (url, stranger, "client certificate|at TLS"),
            (broker.url, dict.fromkeys(files), "may need TLS"),
        ):
            with pytest.raises(edge.EdgeError, match=cause):
                edge.Client(mqtt=where, **files | changes).generate("a")


def test_keys_that_cannot_be_used_are_named_at_once(keys, folder):
    locked = folder / "locked.key"
    output_of(
        "openssl", "pkey", "-in", keys / "client.key", "-aes128", "-passout", "pass:word", "-out", locked
    )
    for key, cause in ((locked, "passphrase"), (keys / "stranger.key", "stranger.key.*mismatch")):
        with pytest.raises(edge.SettingsError, match=cause):
            Mqtt(url="mqtts://a", cert_file=f"{keys}/client.pem", key_file=str(key)).check_files()


@pytest.mark.parametrize("saved", [b" p\xc3\xa9 ", b" p\xc3\xa9 \n", b"\xef\xbb\xbf p\xc3\xa9 \r\n\r\n"])
def test_a_password_file_as_editors_save_it(folder, saved):
    (folder / "password").write_bytes(saved)
    assert read_secret(folder / "password", "password") == " pé "


@pytest.mark.parametrize("saved", [b"", b"one\ntwo\n", "word".encode("utf-16")])
def test_a_password_file_that_is_unclear(folder, saved):
    (folder / "password").write_bytes(saved)
    with pytest.raises(edge.SettingsError, match=r"one line|not UTF-8"):
        read_secret(folder / "password", "password")


def test_the_documented_acl_keeps_clients_apart(folder, parrot, caplog):
    (folder / "acl").write_text(re.search(r"```acl\n(.*?)```", (ROOT / "docs/mqtt.md").read_text(), re.S)[1])
    broker = broker_with(folder, f"acl_file {folder}/acl", login=("board", "word"))
    for user in ("door", "lamp"):
        output_of("mosquitto_passwd", "-b", broker._config.with_suffix(".passwords"), user, "word")
    password = folder / "password"
    password.write_text("wrong\n")

    def url(user):
        return broker.url.replace("//", f"//{user}@")

    def client(user, name):
        return edge.Client(mqtt=url(user), name=name, password_file=password)

    with broker, board(parrot, folder, url=url("board"), password_file=str(password)):
        assert "Not authorized" in caplog.text
        password.write_text("word\n")  # the next attempt reads it
        until(lambda: client("door", "door").status())
        lamp = SimpleNamespace(url=url("lamp:word"), port=broker.port)
        with Device(lamp, "lamp", topic="#") as sees_all:
            assert client("door", "door").conversation("c").generate("Hello").text == SAID
            assert client("door", "door").conversations() == ["c"]
            assert client("lamp", "lamp").conversations() == []
            with pytest.raises(edge.EdgeError, match=r"refused a message on edge/ask/door.*ACL"):
                client("lamp", "door").conversation("c").delete()
            login = ["-u", "lamp", "-P", "word"]
            publish = ["mosquitto_pub", *broker.flags, *login, "-V", "5", "-q", "1", "-n", "-t"]
            theirs = ("reply/door", "cancel/door", "node/pi/ask/door", "node/pi/pass/lamp", "node/pi/status")
            for topic in (*theirs, "node/pi/conversations"):
                assert "Not authorized" in finished(*publish, f"edge/{topic}").stderr
            sees_all.publish("ask", {"id": "last", "prompt": "Hello"})
            while (seen := sees_all.read_json()).get("id") != "last":
                assert "state" in seen or seen["conversations"] == []
        client("door", "door").conversation("c").delete()
    assert "refused a message" not in caplog.text and "refused the subscription" not in caplog.text


def test_response_topics_and_correlation_data(broker, folder, parrot):
    with board(parrot, folder, url=broker.url, prefix="five", response_prefixes=["answers/{client}"]):
        ask = ["mosquitto_rr", *broker.flags, "-t", "five/ask/me", "-m", "Hello", "-W", "60", "-F", "%D %p"]
        correlated = ["-D", "publish", "correlation-data", "abc"]
        assert output_of(*ask, *correlated, "-e", "answers/me/1") == f"abc {SAID}\n"
        with Device(broker, "me", "five") as old:
            for topic in ("answers/you", "answers/me/#"):
                elsewhere = ["-V", "5", "-D", "publish", "response-topic", topic]
                output_of("mosquitto_pub", *broker.flags, "-t", "five/ask/me", "-m", "Hello", *elsewhere)
                assert old.read().startswith(b"error: the response topic")
            assert old.ask("Hello").decode() == SAID


@contextmanager
def without_version_5(broker, refusal):
    """A relay that turns MQTT 5 away as an older broker does."""

    def copy(source, sink):
        with source, sink:
            try:
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_RDWR)
            except OSError:
                pass

    def serve():
        while True:
            try:
                near, _ = listener.accept()
            except OSError:
                return
            if b"MQTT\x05" in (hello := near.recv(65536)):
                with near:
                    near.sendall(refusal)
                continue
            far = socket.create_connection(("127.0.0.1", broker.port))
            far.sendall(hello)
            for pair in ((near, far), (far, near)):
                threading.Thread(target=copy, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("refusal", [b"\x20\x02\x00\x01", b""], ids=["says so", "hangs up"])
def test_a_broker_that_has_only_the_older_version(broker, folder, parrot, refusal, caplog):
    caplog.set_level("INFO", "edge")
    with without_version_5(broker, refusal) as url, board(parrot, folder, url=url, prefix="old"):
        assert edge.Client(mqtt=url, prefix="old").generate("Hello").text == SAID
    assert "with MQTT 3.1.1" in caplog.text


def test_a_request_over_the_brokers_own_limit(folder, parrot):
    with (
        broker_with(folder, "max_packet_size 5000") as broker,
        board(parrot, folder, url=broker.url),
        pytest.raises(edge.EdgeError, match="no packet of over 5000 bytes"),
    ):
        edge.Client(mqtt=broker.url).generate("a" * 5000)


def test_a_stalled_broker_costs_bounded_memory(folder, model, monkeypatch):
    monkeypatch.setattr(mqtt, "MAX_UNSENT", 10_000)
    endless = {"prompt": "a", "raw": True, "ignore_eos": True, "stream": True, "top_logprobs": 20}
    with Mosquitto(folder) as broker, board(model, folder, url=broker.url) as link, Device(broker) as device:
        device.publish("ask", endless)
        device.read()
        broker._process.send_signal(signal.SIGSTOP)
        until(lambda: not link._service.status().running)
        broker._process.send_signal(signal.SIGCONT)
        *messages, last = device.read_to_end()
        assert "did not take the reply" in last["error"]["message"]
        assert [message["seq"] for message in messages] == list(range(1, last["seq"]))
        until(lambda: link._connection.outbox.size == 0)
        assert json.loads(device.ask({"prompt": "a", "max_tokens": 1}))["finish_reason"] == "length"

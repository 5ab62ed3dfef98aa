"""Nothing that data/interface.txt lists has gone. Additions need no change here."""

import os
import queue
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from types import SimpleNamespace

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.daemon.parts import Daemon, free_port, until
from tests.release import offered
from tests.release.released import DATA, DEADLINE, EDGE, own_home, run


def released(section):
    text = (DATA / "interface.txt").read_text().partition(f"\n[{section}]\n")[2].partition("\n[")[0]
    entries = [line for line in text.splitlines() if line and not line.startswith("#")]
    assert entries, f"interface.txt has no section {section}"
    return entries


def gone(section, present):
    return sorted(set(released(section)) - set(present))


def test_python(model):
    assert gone("python", offered.python(model)) == []


def test_commands_and_flags():
    assert gone("commands", offered.commands()) == []


@pytest.mark.parametrize("entry", released("modules that run"))
def test_a_module_runs_as_its_command(entry):
    module, _, command = entry.removeprefix("python -m ").partition(" is ")
    assert run(sys.executable, "-m", module, "--help").startswith(f"usage: {command} ")


def test_config_keys():
    assert gone("config keys", offered.config_keys()) == []


def test_error_codes():
    assert gone("error codes", offered.error_codes()) == []


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize("name", released("environment variables"))
def test_an_environment_variable_is_read(name):
    """Only a variable that is still read can have its value refused."""
    environment = os.environ | {name: "nonsense"}
    done = subprocess.run(
        [*EDGE, "doctor"], env=environment, capture_output=True, text=True, timeout=DEADLINE
    )
    assert done.returncode == 1 and name in done.stderr


@pytest.fixture(scope="module")
def running(model_name):
    """A daemon called NODE, on a port and a broker of its own. The broker logs each subscription."""
    with ExitStack() as stack:
        folder = stack.enter_context(own_home())
        port, config, log = free_port(), folder / "mosquitto.conf", folder / "mosquitto.log"
        config.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_type all\n")
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "mosquitto is not installed"
        broker = subprocess.Popen([program, "-c", config], stderr=stack.enter_context(log.open("w")))
        stack.enter_context(broker)
        stack.callback(broker.kill)
        until(lambda: " running" in log.read_text())

        http = f"127.0.0.1:{free_port()}"
        flags = ["--mqtt", f"mqtt://127.0.0.1:{port}", "--node", "NODE", "--http", http]
        stack.enter_context(Daemon(folder, model_name, *flags))
        yield SimpleNamespace(http=http, broker_port=port, broker_log=log)


@pytest.mark.parametrize("prefix", ["", "/key/KEY"])
def test_http_routes(prefix, running):
    def methods(path):
        """No route takes TRACE, so nothing is run, and the refusal names the methods that the path has."""
        with closing(HTTPConnection(running.http, timeout=DEADLINE)) as connection:
            connection.request("TRACE", prefix + path)
            return connection.getresponse().getheader("Allow", "").replace(",", " ").split()

    paths = {entry.split()[1] for entry in released("http routes")}
    assert gone("http routes", [f"{method} {path}" for path in paths for method in methods(path)]) == []


def test_mqtt_topics_that_the_daemon_subscribes_to(running):
    assert gone("mqtt subscriptions", running.broker_log.read_text().split()) == []


def test_mqtt_topics_that_the_daemon_publishes_on(running):
    """A question brings the reply and the list of conversations. The rest are retained from the start."""
    heard = queue.SimpleQueue()
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda client, userdata, message: heard.put(message.topic)
    client.connect("127.0.0.1", running.broker_port)
    client.subscribe("#")
    client.publish("edge/ask/CLIENT", '{"prompt": "Hello", "max_tokens": 1, "conversation": "chat"}')
    client.loop_start()
    topics = []
    try:
        while gone("mqtt publications", topics):
            topics.append(heard.get(timeout=DEADLINE))
    except queue.Empty:
        pytest.fail(f"nothing came on {gone('mqtt publications', topics)}")
    finally:
        client.disconnect()
        client.loop_stop()

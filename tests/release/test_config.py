"""The release's configs are read to the same values, and pass the daemon's own check."""

import json
import shutil

import msgspec
import pytest

from edge.daemon.config_file import read
from tests.release.released import DATA, EDGE, part_of, run


@pytest.mark.parametrize("name", ["every-key", "installed"])
def test_a_config_opens_whole(name):
    expected = json.loads((DATA / f"config/{name}.expected.json").read_bytes())
    actual = json.loads(msgspec.json.encode(read(DATA / f"config/{name}.yaml")))
    assert part_of(actual, expected) == expected


def test_the_daemon_accepts_the_config_with_every_key(home):
    """`--check` reads the files that the config names, and connects to nothing."""
    (home / "http.key").write_text("a-key-that-is-long-enough\n")
    (home / "mqtt.password").write_text("a password\n")
    certificate = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=board -keyout board.key -out board.crt"
    run(*certificate.split(), cwd=home)
    shutil.copy(home / "board.crt", home / "ca.crt")

    said = run(*EDGE, "serve", "--config", DATA / "config/every-key.yaml", "--check", cwd=home)
    for value in (
        "run/edge.sock",
        "127.0.0.1:8080",
        "mqtts://broker.example:8884",
        "kitchen",
        "models.main: HuggingFaceTB/SmolLM2-360M-Instruct",
        "models.tiny: HuggingFaceTB/SmolLM2-135M-Instruct",
    ):
        assert value in said

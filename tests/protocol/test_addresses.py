import pytest

from edge.errors import SettingsError
from edge.protocol.addresses import socket_path, tcp_address
from edge.util.paths import state_dir


def test_the_default_path():
    assert socket_path(None).parent == state_dir()


def test_only_tcp_addresses_are_taken():
    assert tcp_address("localhost:80") == ("127.0.0.1", 80)
    assert tcp_address("[::1]:80") == ("::1", 80)
    assert tcp_address("0.0.0.0:80") == ("0.0.0.0", 80)
    with pytest.raises(SettingsError, match="needs an IP address"):
        tcp_address("board.invalid:80")
    for address in ("8080", ":8080", "127.0.0.1:65536", "127.0.0.1:http"):
        with pytest.raises(SettingsError, match="HOST:PORT"):
            tcp_address(address)

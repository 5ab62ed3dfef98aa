import socket
import stat

import pytest

from edge.daemon.http.listeners import tcp_listener, unix_listener
from edge.errors import SettingsError
from edge.protocol.addresses import socket_path


def test_a_stale_socket_is_replaced_by_one_for_owner_and_group(folder):
    path = folder / "s"
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    with unix_listener(path), socket.socket(socket.AF_UNIX) as client:
        client.connect(str(path))
        assert stat.S_IMODE(path.stat().st_mode) == 0o660
    assert not path.exists()


def test_a_live_socket_is_left_alone(folder):
    path = folder / "new" / "s"
    with unix_listener(path):
        with pytest.raises(SettingsError, match="already listens"), unix_listener(path):
            pass
        assert path.is_socket()


def test_another_file_is_left_alone(folder):
    (folder / "s").write_text("mine")
    with pytest.raises(SettingsError, match="not a socket"), unix_listener(folder / "s"):
        pass
    assert (folder / "s").read_text() == "mine"


def test_the_longest_path_works_and_a_longer_one_is_refused(folder):
    longest = f"{folder}/".ljust(107, "s")
    with unix_listener(socket_path(longest)) as listener:
        assert listener.getsockname() == longest
    with pytest.raises(SettingsError, match="too long: 108 bytes"):
        socket_path(longest + "s")


def test_a_taken_port():
    with tcp_listener("127.0.0.1:0") as first, pytest.raises(SettingsError, match="already in use"):
        tcp_listener(f"127.0.0.1:{first.getsockname()[1]}")

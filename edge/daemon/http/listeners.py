"""The sockets that HTTP listens on."""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.errors import SettingsError
from edge.protocol.addresses import tcp_address


@contextmanager
def unix_listener(path: Path) -> Iterator[socket.socket]:
    """A socket for its owner and group alone, removed afterwards."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_stale(path)
            listener.bind(os.fspath(path))
            path.chmod(0o660)  # no race: nobody can connect before `listen`
            listener.listen()
        except OSError as error:
            raise SettingsError(f"can't listen on {path}: {error.strerror}") from None
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _remove_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise SettingsError(f"{path} exists and is not a socket; move it, or choose another with --socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(os.fspath(path))
        except ConnectionRefusedError:
            path.unlink()
            return
    raise SettingsError(f"a daemon already listens on {path}; stop it, or choose another with --socket")


def tcp_listener(text: str) -> socket.socket:
    host, port = tcp_address(text)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SettingsError(f"can't listen on {text}: {error.strerror}") from None

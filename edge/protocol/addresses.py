"""Where a daemon serves HTTP: the path of its Unix socket, and its TCP address."""

import ipaddress
import os
from pathlib import Path

from edge.errors import SettingsError
from edge.util.paths import state_dir

_MAX_PATH_BYTES = 107  # the size of sun_path, without its terminator


def socket_path(given: str | os.PathLike[str] | None) -> Path:
    path = state_dir() / "edge.sock" if given is None else Path(os.path.expanduser(given))
    if (size := len(os.fsencode(path))) > _MAX_PATH_BYTES:
        raise SettingsError(
            f"the socket's path {path} is too long: {size} bytes, where Linux allows {_MAX_PATH_BYTES}; "
            "give a shorter one with --socket"
        )
    return path


def tcp_address(text: str) -> tuple[str, int]:
    """Read HOST:PORT."""
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and len(port) <= 5 and int(port) < 65536):
        raise SettingsError(f"http must be HOST:PORT, such as 127.0.0.1:8080, not {text!r}")
    host = "127.0.0.1" if host == "localhost" else host.strip("[]")
    try:
        ipaddress.ip_address(host)
    except ValueError:
        raise SettingsError(
            f"http needs an IP address or localhost, not the name {host!r}; 0.0.0.0 is every interface"
        ) from None
    return host, int(port)

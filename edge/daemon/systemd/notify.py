"""The daemon's side of systemd's protocols: notification, the watchdog and passed sockets."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edge.errors import SettingsError

log = logging.getLogger(__name__)

_FIRST_DESCRIPTOR = 3


class Notifier:
    """sd_notify, which does nothing outside systemd. It unsets its variables, to hide them from children."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        ours = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        self._watchdog = int(microseconds) / 1e6 if ours and microseconds.isdecimal() else 0.0

    def send(self, **fields: object) -> None:
        if not self._address:
            return
        lines = [f"{key.upper()}={' '.join(str(value).split())}" for key, value in fields.items()]
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.settimeout(1)
                link.sendto("\n".join(lines).encode(errors="replace"), self._address)
        except OSError as error:
            log.warning("systemd can't be notified: %s", error)

    @contextmanager
    def feeding_watchdog(self, is_alive: Callable[[], bool]) -> Iterator[None]:
        """systemd restarts the daemon once `is_alive` has been false, or stuck, for `WatchdogSec`."""
        over = threading.Event()

        def feed() -> None:
            while not over.wait(self._watchdog / 4):
                if is_alive():
                    self.send(watchdog=1)

        if self._watchdog:
            threading.Thread(target=feed, name="watchdog", daemon=True).start()
        try:
            yield
        finally:
            over.set()


def passed_sockets() -> list[socket.socket]:
    """The sockets that systemd has passed by socket activation."""
    pid, count, _ = (os.environ.pop(name, "") for name in ("LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"))
    if pid != str(os.getpid()) or not count.isdecimal():
        return []
    sockets = []
    for descriptor in range(_FIRST_DESCRIPTOR, _FIRST_DESCRIPTOR + int(count)):
        os.set_inheritable(descriptor, False)
        passed = socket.socket(fileno=descriptor)
        if passed.type != socket.SOCK_STREAM or not passed.getsockopt(
            socket.SOL_SOCKET, socket.SO_ACCEPTCONN
        ):
            raise SettingsError("the socket unit must have only ListenStream= lines, and Accept=no")
        sockets.append(passed)
    return sockets

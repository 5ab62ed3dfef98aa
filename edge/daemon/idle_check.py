"""Looks for damage in the cache while the daemon is idle, and has the models loaded again after any."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edge.daemon.service.service import Service
from edge.errors import EdgeError
from edge.store.damage import Fault, all_packed, forget_prefixes, last_alarm, survey
from edge.store.listing import all_repos
from edge.util.child import Child
from edge.util.reading import read_from_disk

log = logging.getLogger(__name__)

FIRST_CHECK = 60.0  # seconds after the start, which may have followed a power cut
POLL = 1.0  # seconds


class _Closed(BaseException):
    pass


class IdleCheck:
    """Make it before the first load, so that it misses no alarm, and `start` it afterwards."""

    def __init__(self, service: Service) -> None:
        self._service, self._alarm = service, last_alarm()
        self._closed = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="idle-check", daemon=True).start()

    def close(self) -> None:
        """It doesn't wait: a child that is mending dies with the daemon, and its work can be resumed."""
        self._closed.set()

    def _run(self) -> None:
        since, longest = time.monotonic(), FIRST_CHECK
        with suppress(_Closed):
            while True:
                self._wait(POLL)
                interval = self._service.config.verify_hours * 3600
                if interval and time.monotonic() >= since + min(interval, longest):
                    try:
                        self._check()
                    except (EdgeError, OSError) as error:
                        log.error("the check of the cache failed: %s", error)
                    since, longest = time.monotonic(), float("inf")

    def _check(self) -> None:
        faults = []
        for fault in survey(all_packed(), all_repos(), self._read):
            log.warning("%s", fault)
            if fault.kind != "edited":  # only the user's own `edge doctor --verify` undoes that
                faults.append(fault)
        if faults:
            self._wait_until_idle(0)  # by then, the new worker has packed its own model again
            with Child() as child:
                mended, failed = child.call(None, _mend, faults)
            for line in mended:
                log.warning("%s", line)
            for line in failed:
                log.error("%s", line)
        log.debug("the cache has been checked")

    def _read(self, path: Path) -> Iterator[memoryview]:
        """It takes at most half of the disk's time, and a request waits for at most one block."""
        self._wait_until_idle(0)
        began = time.monotonic()
        for block in read_from_disk(path):
            yield block
            self._wait_until_idle(time.monotonic() - began)
            began = time.monotonic()

    def _wait_until_idle(self, seconds: float) -> None:
        self._wait(seconds)
        while not self._service.is_idle():
            self._wait(POLL)

    def _wait(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise _Closed
        if (alarm := last_alarm()) != self._alarm:
            self._alarm = alarm
            # The old worker may have saved more states since the damage was found.
            self._service.restart_worker("may hold damaged weights", forget_prefixes)


def _mend(faults: list[Fault]) -> tuple[list[str], list[str]]:
    from edge.store.verify import mend  # it needs NumPy, so only the child imports it

    outcome = mend(faults)
    return outcome.mended, outcome.failed

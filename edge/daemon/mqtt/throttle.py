"""Keeps a fault that comes with every message from filling the log."""

import logging
import time

QUIET = 60.0  # seconds between warnings of one kind


class Throttle:
    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._quiet_until: dict[str, float] = {}

    def warn(self, kind: str, text: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(kind, 0):
            self._quiet_until[kind] = now + QUIET
            self._log.warning("%s", text)

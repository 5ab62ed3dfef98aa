"""The log on stderr. It has no timestamps, since the journal adds them, and never any text of a request."""

import logging
import os
import sys
import traceback
from typing import Any

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}  # as in syslog


class Formatter(logging.Formatter):
    def __init__(self, journal: bool) -> None:
        super().__init__()
        self._journal = journal

    def format(self, record: logging.LogRecord) -> str:
        record.exc_text = None  # another handler may have cached a traceback that has the message
        text = super().format(record)
        if not self._journal:
            return text
        return "\n".join(f"<{_PRIORITIES.get(record.levelno, 2)}>{line}" for line in text.splitlines())

    def formatException(self, info: Any) -> str:
        """The traceback without the exception's message, which may quote a prompt."""
        kind, _, frames = info
        return "".join(["Traceback (most recent call last):\n", *traceback.format_tb(frames), repr(kind)])


def start() -> None:
    stderr = os.fstat(sys.stderr.fileno())
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("edge").setLevel(logging.INFO)

"""Progress on stderr: a bar in a terminal, and a whole line every few seconds in a log."""

import os
import sys
from typing import Any

from tqdm import tqdm


def _terminal_size() -> tuple[int, int]:
    try:
        columns, lines = os.get_terminal_size(sys.stderr.fileno())
    except OSError:
        return 0, 0
    return columns, lines


class Progress(tqdm):  # type: ignore[type-arg]
    """Counts bytes. It is a tqdm class so that huggingface_hub can drive it; its styling is ignored."""

    monitor_interval = 0  # no thread that outlives the bar

    def __init__(self, desc: str = "", total: float | None = None, initial: float = 0, **_: Any) -> None:
        self._terminal = sys.stderr.isatty()
        # A serial console reports a size of zero, in which tqdm would draw nothing.
        columns, lines = _terminal_size()
        super().__init__(
            desc=desc,
            total=total,
            initial=initial,
            file=sys.stderr,
            unit="B",
            unit_scale=True,
            ncols=(columns or 80) - 1,
            nrows=lines or 24,
            miniters=1,
            mininterval=0.1 if self._terminal else 5,
            leave=self._terminal,
            bar_format=None if self._terminal else "{desc}: {percentage:.0f}% of {total_fmt}B in {elapsed}",
        )

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self._terminal:
            super().display(msg, pos)
        else:  # `close` calls this once more, which gives the last line
            print(self, file=sys.stderr, flush=True)

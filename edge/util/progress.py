"""Progress on stderr: a bar in a terminal, and a whole line every few seconds in a log."""

import os
import sys
import time
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 5.0


class StatusLine:
    """A line that a terminal redraws in place. A log gets it as a whole line, every few seconds."""

    def __init__(self) -> None:
        self.terminal = sys.stderr.isatty()
        columns, lines = os.get_terminal_size(sys.stderr.fileno()) if self.terminal else (0, 0)
        # A serial console reports a size of zero, in which nothing could be drawn.
        self.columns, self.lines = (columns or 80) - 1, lines or 24
        self._redraw = tqdm.status_printer(sys.stderr)
        self._next_log = 0.0

    def show(self, text: str, last: bool = False) -> None:
        """The `last` text is always shown, and stays on the screen."""
        if self.terminal:
            self._redraw(text[: self.columns] + "\n" * last)
        elif last or time.monotonic() >= self._next_log:
            self._next_log = time.monotonic() + LOG_SECONDS
            print(text, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self.terminal:
            self._redraw("")  # overwrites the text with spaces
            self._redraw("")  # returns to the first column


class Progress(tqdm):  # type: ignore[type-arg]
    """A bar that counts bytes. It is a tqdm so that huggingface_hub can drive it; its styling is ignored."""

    monitor_interval = 0  # no thread that outlives the bar

    def __init__(self, desc: str = "", total: float | None = None, initial: float = 0, **_: Any) -> None:
        self._line = line = StatusLine()
        super().__init__(
            desc=desc,
            total=total,
            initial=initial,
            unit="B",
            unit_scale=True,
            ncols=line.columns,
            nrows=line.lines,
            miniters=1,
            leave=line.terminal,
            bar_format=None if line.terminal else "{desc}: {percentage:.0f}% of {total_fmt}B in {elapsed}",
        )

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if self._line.terminal:
            super().display(msg, pos)
        else:
            self._line.show(str(self), last=msg == "")  # only `close` passes an empty message

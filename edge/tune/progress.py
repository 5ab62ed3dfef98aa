"""A run's progress on stderr: one line that a terminal redraws, or a line every few seconds in a log."""

import shutil
import sys
from typing import Self

from edge.tune.trials import Trial
from edge.tune.words import brief

LOG_SECONDS = 5.0
_BAR = 16  # characters


class Ticker:
    def __init__(self, budget: float, soak: float) -> None:
        self._total = budget + soak
        self._terminal = sys.stderr.isatty()
        self._logged = -LOG_SECONDS
        self._drawn = 0  # characters

    def __call__(self, news: Trial | str) -> None:
        if isinstance(news, str):
            self._clear()
            print(f"{news}.", file=sys.stderr, flush=True)
            return
        heat = f", {news.vitals.celsius:.0f} C" if news.vitals.celsius else ""
        speed = f"{news.phase} {news.speed:.1f} tokens/s"
        line = f"{news.at:.0f}/{self._total:.0f} s{heat}, {speed}: {brief(news.setting)}"
        if self._terminal:
            done = "#" * round(_BAR * min(1, news.at / self._total))
            self._clear()
            line = f"[{done:{_BAR}}] {line}"[: shutil.get_terminal_size().columns - 1]
            self._drawn = len(line)
            print(line, end="", file=sys.stderr, flush=True)
        elif news.at >= self._logged + LOG_SECONDS:
            self._logged = news.at
            print(line, file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._clear()

    def _clear(self) -> None:
        if self._drawn:
            print(f"\r{'':{self._drawn}}\r", end="", file=sys.stderr, flush=True)
            self._drawn = 0

"""Ends streamed text at a stop string."""

from collections.abc import Sequence


class StopFilter:
    """Passes text on as soon as it can no longer be the start of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.stopped = False
        self.match = ""  # the stop string that came
        self.rest = ""  # what came after the stop string

    def push(self, text: str, last: bool = False) -> str:
        text = self._held + text
        matches = [(at, len(stop)) for stop in self._stops if (at := text.find(stop)) >= 0]
        if matches:
            at, length = min(matches)
            self.stopped, self.match, self.rest = True, text[at : at + length], text[at + length :]
            return text[:at]
        safe = (
            len(text)
            if last
            else min((_partial_match(text, stop) for stop in self._stops), default=len(text))
        )
        self._held = text[safe:]
        return text[:safe]


def _partial_match(text: str, stop: str) -> int:
    """The index from which the rest of `text` is a prefix of `stop`, or the length of `text`."""
    at = text.find(stop[0], max(0, len(text) - len(stop)))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)

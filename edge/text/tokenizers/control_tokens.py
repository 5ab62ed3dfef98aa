"""Finds the spellings of control tokens in text, and hides them from that search."""

import re
from collections.abc import Sequence

from edge.formats.text_spec import Control

Parts = list[str | Control]  # a prompt: plain text, and the control tokens that stand in it

_HIDDEN_SLASH = "\udfff"


class Controls:
    def __init__(self, controls: Sequence[Control]) -> None:
        self.ids = frozenset(control.id for control in controls)
        # A vocabulary can reserve thousands of these, too many to compile into a pattern at each start.
        self._by_spelling = {control.spelling: control for control in controls}
        self._lengths = sorted({len(spelling) for spelling in self._by_spelling}, reverse=True)
        firsts = {spelling[0] for spelling in self._by_spelling}
        self._first = re.compile("|".join(map(re.escape, firsts)) or "(?!)")
        # Lone surrogates are refused in all input, so they are free to stand for other characters.
        edges = sorted(firsts | {spelling[-1] for spelling in self._by_spelling})
        self._hide = {ord(edge): 0xD800 + index for index, edge in enumerate(edges)}
        self._reveal = {stand_in: edge for edge, stand_in in self._hide.items()}
        self._reveal[ord(_HIDDEN_SLASH)] = ord("/")

    def split(self, text: str) -> Parts:
        """Alternating text and control tokens, starting and ending with text. Undoes `hide`."""
        parts: Parts = []
        done = 0
        for match in self._first.finditer(text):
            start = match.start()
            if start < done:
                continue
            for length in self._lengths:
                if control := self._by_spelling.get(text[start : start + length]):
                    parts += (text[done:start].translate(self._reveal), control)
                    done = start + len(control.spelling)
                    break
        return [*parts, text[done:].translate(self._reveal)]

    def hide(self, text: str) -> str:
        """Replace each character that could begin or end a spelling, so no join of texts can form one."""
        if ord("<") in self._hide:  # SmolLM3's template would take the "/think" of "</think>" for a switch
            text = text.replace("</", f"<{_HIDDEN_SLASH}")
        return text.translate(self._hide)

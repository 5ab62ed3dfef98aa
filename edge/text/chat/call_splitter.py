"""Takes the tool calls out of a reply's answer, as its text arrives."""

import re

from edge.text.chat.stop_strings import StopFilter
from edge.text.chat.tool_syntaxes import CallSyntax

# What may precede an unmarked call, or the start of that: white space, a code fence and a list's bracket.
_LEAD_SO_FAR = re.compile(r"\s*(`{1,3}[a-z_]{0,12}\s*)?(\[\s*)?")


class CallSplitter:
    """Passes on the text up to where the calls begin, and keeps the rest."""

    def __init__(self, syntax: CallSyntax, only_first: bool) -> None:
        """With `only_first`, calls are recognised only at the very start of the answer."""
        self._syntax = syntax
        self._only_first = only_first
        self._opening = StopFilter(syntax.openings)
        self._start: str | None = ""  # held while it may start a call; None once it is plain text
        self._calls: str | None = None

    def push(self, text: str, last: bool) -> str:
        if self._calls is not None:
            self._calls += text
            return ""
        if self._start is not None:
            text, self._start = self._start + text, None
            if not last and self._may_start_call(text):
                self._start = text
                return ""
            for name in sorted(self._syntax.unmarked, key=len, reverse=True):
                if found := re.match(self._syntax.unmarked_head(name), text):
                    self._calls = self._syntax.head.replace("NAME", name) + text[found.end() :]
                    return ""
            if self._only_first and not text.startswith(self._syntax.openings):
                return text
        elif self._only_first:
            return text
        text = self._opening.push(text, last)
        if self._opening.stopped:
            self._calls = self._opening.rest
        return text

    def calls(self) -> list[tuple[str, str]]:
        return list(self._syntax.read(self._calls or ""))

    def _may_start_call(self, text: str) -> bool:
        """Whether more text is needed to tell."""
        syntax = self._syntax
        if any(opening.startswith(text) for opening in syntax.openings):
            return True
        rest = _without_spaces(_LEAD_SO_FAR.sub("", text, count=1))
        heads = (head.replace("NAME", name) for head in syntax.heads for name in syntax.unmarked)
        return any(_without_spaces(head).startswith(rest) for head in heads)


def _without_spaces(text: str) -> str:
    return "".join(text.split())

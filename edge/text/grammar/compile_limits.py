"""Refuses a grammar that is too costly to compile, by compiling it first in a child process with limits.

llguidance bounds the work of each token, but not all of its compiler's: a short regex can take minutes, and a
long chain of references overflows the stack.
"""

import functools
import math
import re
import resource
import signal
import threading
from collections.abc import Sequence

from llguidance import LLMatcher, LLTokenizer

from edge.errors import RequestError
from edge.util.child import Child, ChildError

SECONDS = 2  # of CPU time, so that a busy board gives the same verdict
MEBIBYTES = 192
CHEAP_RULES = 160  # for one schema; a chain of so many fits in the child's stack
TRIAL_MARK = "// needs a trial compile"  # a line by which a grammar says that it may be costly

_TIMEOUT = 60  # seconds of wall-clock time
_STACK = 1 << 20  # bytes; far less than the stack of the thread that will compile it for real
_PLAIN_CHARACTERS = 1 << 16

# A pattern within all these limits compiles in a few milliseconds.
_CHEAP_CHARACTERS = 128
_CHEAP_REPEATS = 1 << 12  # the product of its counts, as in {2,8}
_CHEAP_PATTERNS = 32  # in one grammar
_COUNT = re.compile(r"\{[\d\s,]*?(\d+)[\s,]*\}")
_LARGE_CLASS = re.compile(r"\\[pP]|\(\?[a-zA-Z-]")  # Unicode's classes, and flags such as case folding


def check_cost(grammar: str, has_regex: bool) -> None:
    """Starting the child takes as long as several tokens, so a grammar that is surely cheap skips it."""
    if has_regex or len(grammar) > _PLAIN_CHARACTERS or TRIAL_MARK in grammar:
        _compile_in_child(grammar)


def are_cheap(patterns: Sequence[str]) -> bool:
    """Whether a schema's patterns are so few and so simple that they need no trial."""
    return len(patterns) <= _CHEAP_PATTERNS and all(
        len(pattern) <= _CHEAP_CHARACTERS
        and not _LARGE_CLASS.search(pattern)
        and math.prod(max(int(count), 1) for count in _COUNT.findall(pattern)) <= _CHEAP_REPEATS
        for pattern in patterns
    )


@functools.lru_cache(maxsize=16)  # a client sends the same tools every time
def _compile_in_child(grammar: str) -> None:
    try:
        with Child() as child:
            child.call(_TIMEOUT, _compile, grammar)
    except ChildError:
        raise RequestError(
            f"the schema, regex, choices or tools are too complex: compiling them takes more than "
            f"{SECONDS} s or {MEBIBYTES} MiB, or follows too long a chain of references"
        ) from None


def _compile(grammar: str) -> None:
    """Runs in the child. An invalid grammar passes here, and the real matcher reports its error."""

    def work() -> None:
        LLMatcher(LLTokenizer("byte"), grammar, log_level=0).compute_ff_bytes()

    resource.setrlimit(resource.RLIMIT_DATA, (MEBIBYTES << 20, MEBIBYTES << 20))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends the process
    threading.stack_size(_STACK)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

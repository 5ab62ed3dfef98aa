"""Refuses a grammar that is too costly to compile, by compiling it first in a child process with limits.

llguidance bounds the work of each token, but not all of its compiler's: a short regex can take minutes, and a
long chain of references overflows the stack.
"""

import functools
import re
import resource
import signal
import threading

from llguidance import LLMatcher, LLTokenizer

from edge.errors import RequestError
from edge.util.child import Child, ChildError

SECONDS = 2  # of CPU time, so that a busy board gives the same verdict
MEBIBYTES = 192

_TIMEOUT = 60  # seconds of wall-clock time
_STACK = 1 << 20  # bytes; far less than the stack of the thread that will compile it for real
_PLAIN_CHARACTERS = 1 << 15
_COSTLY = re.compile(r'"(pattern|patternProperties|\$ref|allOf|oneOf|multipleOf)":')


def check_cost(grammar: str, has_regex: bool) -> None:
    """A short grammar of only types, enums and bounds is always cheap, so it skips the child process."""
    if has_regex or len(grammar) > _PLAIN_CHARACTERS or _COSTLY.search(grammar):
        _compile_in_child(grammar)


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

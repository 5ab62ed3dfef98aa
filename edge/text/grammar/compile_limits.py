"""Compiles a grammar in a child process first, where it may be costly.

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

SECONDS = 2  # of a core's time, so that a busy board gives the same verdict
MEBIBYTES = 192

_PATIENCE = 60  # seconds on the clock
_STACK = 1 << 20  # far less than the thread that compiles it again will have
_PLAIN_CHARACTERS = 1 << 15
_COSTLY = re.compile(r'"(pattern|patternProperties|\$ref|allOf|oneOf|multipleOf)":')


def check_cost(grammar: str, has_regex: bool) -> None:
    """A short grammar of types, enums and bounds needs no trial, unless its sender wrote a regex into it."""
    if has_regex or len(grammar) > _PLAIN_CHARACTERS or _COSTLY.search(grammar):
        _try(grammar)


@functools.lru_cache(maxsize=16)  # a client sends the same tools every time
def _try(grammar: str) -> None:
    try:
        with Child() as child:
            child.call(_PATIENCE, _compile, grammar)
    except ChildError:
        raise RequestError(
            f"the schema, regex, choices or tools are too complex: compiling them takes more than "
            f"{SECONDS} s or {MEBIBYTES} MiB, or follows too long a chain of references"
        ) from None


def _compile(grammar: str) -> None:
    """Returns for a wrong grammar too. Its error comes from the real matcher."""

    def work() -> None:
        LLMatcher(LLTokenizer("byte"), grammar, log_level=0).compute_ff_bytes()

    resource.setrlimit(resource.RLIMIT_DATA, (MEBIBYTES << 20, MEBIBYTES << 20))
    signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends the process
    threading.stack_size(_STACK)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

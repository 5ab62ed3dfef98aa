"""A question made of the words on the command line, and of what was piped in."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from edge.errors import RequestError

STDIN = "-"  # as a word, it stands for all of stdin
MOST_BYTES = 16 << 20

# These stay as a command's parent, but read none of its stdin.
_WRAPPERS = (b"timeout", b"time", b"flock", b"sudo", b"runuser", b"uv")


def question(words: list[str]) -> str:
    """What was piped in comes first, so that the prefix cache serves another question about it."""
    text = " ".join(word for word in words if word != STDIN)
    if words and STDIN not in words and not _is_piped_in():
        return text
    data = sys.stdin.buffer.read(MOST_BYTES + 1) if sys.stdin else b""
    if len(data) > MOST_BYTES:
        raise RequestError(
            f"stdin has more than {MOST_BYTES >> 20} MiB, which is more than a prompt can hold"
        )
    piped = data.decode(errors="surrogateescape")  # a prompt's bytes are checked later
    return piped.rstrip("\r\n") + "\n\n" + text if text and piped.strip() else text or piped


def _is_piped_in() -> bool:
    """Whether stdin is meant for this command. In a `while read` loop, it holds the loop's later lines."""
    try:
        state = os.fstat(descriptor := sys.stdin.fileno())
    except (OSError, ValueError, AttributeError):  # it is closed
        return False
    if stat.S_ISREG(state.st_mode):
        return os.lseek(descriptor, 0, os.SEEK_CUR) == 0
    if not stat.S_ISFIFO(state.st_mode):
        return False
    with suppress(OSError):  # the parent is another user's
        if os.path.samestat(state, os.stat(f"/proc/{_caller()}/fd/0")):
            print(
                f"stdin is the calling program's, so it is left unread; add {STDIN} to read it",
                file=sys.stderr,
            )
            return False
    return True


def _caller() -> int:
    """The process that means to run this command."""
    pid = os.getppid()
    while True:
        start, _, rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
        if start.partition(b"(")[2] not in _WRAPPERS:
            return pid
        pid = int(rest.split()[1])

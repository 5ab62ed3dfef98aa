"""Rebuilds the instructions that a program executed from qemu's log, and cuts them into segments."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

Block = tuple[int, ...]  # the instruction words from one branch to the next
Segment = tuple[Block, ...]
Mix = dict[Block, float]  # each block's share of a segment's instructions

SEGMENT_LENGTH = 4000  # instructions: enough that filling and draining the pipeline is about 1% of the time


def marked_traces(log: Iterable[bytes]) -> Iterator[list[Block]]:
    """The blocks that ran between each pair of calls to `mark`, from `-d in_asm,exec,nochain`."""
    blocks: dict[bytes, Block] = {}  # by the line that reports their execution
    words: list[int] = []
    trace: list[Block] | None = None
    for line in log:
        if line.startswith(b"Trace"):
            if words:  # a block is listed just before it first runs
                blocks[line], words = tuple(words), []
            if line.endswith(b"] mark\n"):
                if trace is not None:
                    yield trace
                trace = [] if trace is None else None
            elif trace is not None:
                trace.append(blocks[line])
        elif line.startswith(b"0x"):
            words.append(int(line.split()[1], 16))
        elif line.startswith(b"OBJD-T:"):  # from a qemu that has no disassembler
            code = bytes.fromhex(line[7:].decode())
            words += (int.from_bytes(code[i : i + 4], "little") for i in range(0, len(code), 4))
    if trace is not None:
        raise ValueError("the log ends between two marks")


def segments(trace: Sequence[Block], length: int = SEGMENT_LENGTH) -> Counter[Segment]:
    """Cuts a trace into runs of about one to two times `length` instructions, and counts the equal ones.

    Each cut falls before the rarest block in reach. That is the head of an outer loop, so most runs repeat.
    """
    runs = Counter(map(id, trace))
    found: Counter[Segment] = Counter()
    start = 0
    while start < len(trace):
        first = _advance(trace, start, length)
        last = _advance(trace, first, length)
        end = last if last == len(trace) else min(range(first, last), key=lambda i: runs[id(trace[i])])
        found[tuple(trace[start:end])] += 1
        start = end
    return found


def size(segment: Segment) -> int:
    return sum(map(len, segment))


def mix(segment: Segment) -> Mix:
    total = size(segment)
    return {block: count * len(block) / total for block, count in Counter(segment).items()}


def overlap(a: Mix, b: Mix) -> float:
    """1 for two segments that spend their instructions alike, and 0 for two that share no code."""
    return sum(min(share, b.get(block, 0.0)) for block, share in a.items())


def _advance(trace: Sequence[Block], index: int, instructions: int) -> int:
    while instructions > 0 and index < len(trace):
        instructions -= len(trace[index])
        index += 1
    return index


def modelled(word: int) -> int:
    """Makes a call a plain branch: the trace already holds the callee, and llvm-mca would add 100 cycles.

    Makes an atomic a plain load, since some models lack them. There are a few in each task.
    """
    if word >> 26 == 0b100101:  # bl
        return word & ~(1 << 31)
    if word & 0xFFFFFC1F == 0xD63F0000:  # blr
        return word & ~(1 << 21)
    if word & 0x3F200C00 == 0x38200000 or word & 0x3FA07C00 == 0x08A07C00:  # ldadd, swp and so on; cas
        return 0xF9400000 | word & 0x3FF
    return word

"""Finds the flags with which a llama-bench is fastest, by trying them on a smaller workload."""

from collections.abc import Sequence

from edge.bench.peer import Flags, Peer, PeerError
from edge.bench.workload import Workload
from edge.config.phase import Phase

TOKENS = {"prefill": 512, "decode": 32}
DEPTH = 1024
CONTENDER = 0.75  # flags this near to the best are tried again, in case noise held them back


def best_flags(peer: Peer, work: Workload, phase: Phase, attends: bool = True) -> Flags:
    """Settle one choice at a time, keeping the earlier winners. `attends`: the model has attention."""
    small = Workload(work.phase, min(work.tokens, TOKENS[work.phase]), min(work.depth, DEPTH))
    shallow = Workload(small.phase, small.tokens)
    attention = _attention(peer) if attends else []
    flags: Flags = ()
    for choices, trial in [(_repacking(peer), shallow), (attention, small), (_batches(small), small)]:
        if choices:
            flags = _fastest(peer, trial, [flags + choice for choice in choices], phase)
    return flags


def _repacking(peer: Peer) -> list[Flags]:
    return [(flag, value) for flag in ("--repack", "-rtr") if peer.offers(flag) for value in ("1", "0")]


def _attention(peer: Peer) -> list[Flags]:
    if not peer.offers("-fa"):
        return []
    on, off = ("on", "off") if "--flash-attn <on|off" in peer.usage else ("1", "0")
    # A quantised value cache needs flash attention.
    modes = [(on, "f16", "f16"), (off, "f16", "f16"), (on, "q8_0", "q8_0"), (off, "q8_0", "f16")]
    return [("-fa", flash, "-ctk", keys, "-ctv", values) for flash, keys, values in modes]


def _batches(work: Workload) -> list[Flags]:
    if work.phase == "decode" or work.tokens <= 128:
        return []
    return [("-ub", str(size)) for size in (512, 256, 128)]


def _fastest(peer: Peer, work: Workload, candidates: Sequence[Flags], phase: Phase) -> Flags:
    speeds: dict[Flags, float] = {}
    for flags in candidates:
        try:
            speeds[flags] = peer.speed(work, flags, phase)
        except PeerError:  # not every cache type works with every model
            if flags == candidates[-1] and not speeds:
                raise
    contenders = [flags for flags, speed in speeds.items() if speed >= CONTENDER * max(speeds.values())]
    if len(contenders) > 1:
        for flags in reversed(contenders):
            speeds[flags] = max(speeds[flags], peer.speed(work, flags, phase))
    return max(speeds, key=speeds.__getitem__)

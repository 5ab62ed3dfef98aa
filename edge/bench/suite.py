"""Times each workload several times, alternating with any llama-bench peers, and gathers the figures."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge.bench.peer import Peer
from edge.bench.peer_flags import best_flags
from edge.bench.stats import Stats
from edge.bench.timing import Sample, phase_of, timer
from edge.bench.workload import Workload, dummy_tokens
from edge.board.memory import peak_memory
from edge.engines.native import NativeEngine
from edge.formats.plan import stored_type
from edge.formats.source import Source
from edge.runtime.model import Model

HASHED_TOKENS = 16

Log = Callable[[str], None]


@dataclass(frozen=True)
class Traffic:
    """What decoding reads, in 10**9 bytes a second."""

    weights_gb_s: Stats
    with_cache_gb_s: Stats
    bandwidth_gb_s: Stats
    weights_share: Stats  # of the memory bandwidth, which is measured after each run
    with_cache_share: Stats


@dataclass(frozen=True)
class Comparison:
    binary: str
    flags: str
    derived: bool  # from two prompt lengths
    tokens_per_second: Stats
    ratio: Stats  # Edge over the peer, pair by pair


@dataclass(frozen=True)
class Result:
    work: Workload
    tokens_per_second: Stats
    first_token_seconds: Stats | None
    traffic: Traffic | None
    peers: list[Comparison]


@dataclass(frozen=True)
class Report:
    model: str
    settings: dict[str, Any]
    repeats: int
    weight_bytes: int  # what `Traffic` counts for each token
    results: list[Result]
    peak_memory_bytes: int
    logits_hash: str | None  # None for llama.cpp, whose logits vary with its settings


def stored_gguf(model: Model, source: Source) -> Path | None:
    """The GGUF file whose weights the model runs unchanged, if there is one."""
    if source.format != "gguf":
        return None
    if not isinstance(model.engine, NativeEngine):  # llama.cpp converts nothing, and knows more types
        return source.path
    checkpoint = source.checkpoint
    return source.path if model.packed.quant == stored_type(checkpoint, checkpoint.tensors.values()) else None


def measure(
    model: Model,
    workloads: Sequence[Workload],
    repeats: int,
    peers: Sequence[Peer],
    from_gguf: bool,
    progress: Log,
) -> Report:
    for peer in peers:
        for work in workloads:
            peer.require(work)
    # The source file's size is not what decoding reads if the model was quantised on import, or if a token
    # reads only some experts, or only its own row of an embedding.
    weight_bytes, engine = model.packed.source_bytes, model.engine
    if isinstance(engine, NativeEngine) and (
        not from_gguf or engine.graph.expert_layers or engine.graph.lookup_tables
    ):
        weight_bytes = engine.bytes_per_token
    results = [_measure_workload(model, work, repeats, peers, weight_bytes, progress) for work in workloads]
    return Report(
        model.name,
        model.settings,
        repeats,
        weight_bytes,
        results,
        peak_memory(os.getpid()),
        logits_hash(model) if isinstance(model.engine, NativeEngine) else None,
    )


def logits_hash(model: Model) -> str:
    tokens = dummy_tokens(min(HASHED_TOKENS, model.context), model.engine.vocabulary)
    return hashlib.sha256(model.logits(tokens).tobytes()).hexdigest()[:16]


def _measure_workload(
    model: Model, work: Workload, repeats: int, peers: Sequence[Peer], weight_bytes: int, progress: Log
) -> Result:
    phase = phase_of(model, work.phase)
    engine = model.engine
    depth = work.depth + work.tokens / 2
    cache_bytes = engine.cache_bytes_read(depth) if isinstance(engine, NativeEngine) else 0
    attends = cache_bytes > 0 if isinstance(engine, NativeEngine) else not model.packed.config["recurrent"]
    flags = {}
    for peer in peers:
        progress(f"{work}: finding the best flags for {peer.binary}")
        flags[peer] = best_flags(peer, work, phase, attends)

    samples: list[Sample] = []
    pairs: dict[Peer, list[tuple[float, float]]] = {peer: [] for peer in peers}
    with timer(model, work) as time_edge:
        for repeat in range(repeats):
            progress(f"{work}: run {repeat + 1} of {repeats}")
            if not peers:
                samples.append(time_edge())
            # A peer's timed part comes at the end of its process, so Edge runs straight after it.
            for peer in peers:
                theirs = peer.speed(work, flags[peer], phase)
                samples.append(time_edge())
                pairs[peer].append((samples[-1].tokens_per_second, theirs))

    first_tokens = [sample.first_token_seconds for sample in samples if sample.first_token_seconds]
    return Result(
        work,
        Stats.of(sample.tokens_per_second for sample in samples),
        Stats.of(first_tokens) if first_tokens else None,
        _traffic(samples, weight_bytes, cache_bytes),
        [
            Comparison(
                peer.binary,
                " ".join(flags[peer]),
                peer.derives(work),
                Stats.of(theirs for _, theirs in pairs[peer]),
                Stats.of(ours / theirs for ours, theirs in pairs[peer]),
            )
            for peer in peers
        ],
    )


def _traffic(samples: Sequence[Sample], weight_bytes: int, cache_bytes: float) -> Traffic | None:
    runs = [(sample.tokens_per_second, sample.bandwidth) for sample in samples if sample.bandwidth]
    if not runs:
        return None
    all_bytes = weight_bytes + cache_bytes
    return Traffic(
        weights_gb_s=Stats.of(speed * weight_bytes / 1e9 for speed, _ in runs),
        with_cache_gb_s=Stats.of(speed * all_bytes / 1e9 for speed, _ in runs),
        bandwidth_gb_s=Stats.of(bandwidth / 1e9 for _, bandwidth in runs),
        weights_share=Stats.of(speed * weight_bytes / bandwidth for speed, bandwidth in runs),
        with_cache_share=Stats.of(speed * all_bytes / bandwidth for speed, bandwidth in runs),
    )

"""Loads a model and times its steps. A candidate may crash or hang, so this runs in a child process."""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.bench.timing import append, open_sequence, phase_of
from edge.bench.workload import Workload, dummy_tokens
from edge.board.gpus import APIS, Gpu
from edge.board.memory import peak_memory
from edge.board.power import Meter, find_meter
from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.offload import checked
from edge.engines.protocol import Engine, Run
from edge.engines.snapshots import Snapshot
from edge.engines.text_encoder import pooled
from edge.errors import DeviceError
from edge.formats.packed import Packed
from edge.runtime.loading import load
from edge.text.tokenizers.encoders import Framed
from edge.tune.runner import MIN_TRIAL_SECONDS, PROMPT_TOKENS, WARM_SECONDS, Logits, Measurement, Setting

METERED_SECONDS = 0.4  # power sensors answer only a few times a second
_SEED_TOKENS = 8  # the keys and values of this many tokens are copied to fill a synthetic KV cache
_SAMPLED_LOGITS = 1024


@dataclass(frozen=True)
class ModelSpec:
    """What a child needs to load the model."""

    source: str
    keywords: dict[str, Any]  # for llama.cpp; the native engine takes only experts_mb
    packed: Packed | None  # for the native engine
    kv: str
    context: int
    layers: int  # the most that a GPU can take
    metered: bool = False
    root: Path = Path("/")  # of the sensors


class Loaded(NamedTuple):
    engine: Engine
    open_at: Callable[[int], int]  # starts a sequence at a depth


_loaded: dict[tuple[str, str | None], Loaded] = {}  # by API and instruction set
_gpu_used: dict[str, float] = {}  # when each API last ran a step


def prepare(
    spec: ModelSpec, setting: Setting, gpu: Gpu | None, depths: Sequence[int], exclusive: bool
) -> None:
    """Load the model for `setting`, and warm it up. `exclusive` first closes any other loaded engine."""
    key, phase = (setting.gpu, setting.isa), setting.phase
    for other in list(_loaded):
        if (exclusive and other != key) or not spec.packed:
            _loaded.pop(other).engine.close()
    if key not in _loaded:
        _loaded[key] = _load_native(spec, setting) if spec.packed else _load_llamacpp(spec, setting)
    engine, _ = loaded = _loaded[key]
    if gpu and isinstance(engine, NativeEngine):
        _place(engine, gpu, replace(phase, gpu_layers=spec.layers))  # a step may then use any number
        phase = replace(phase, gpu_layers=1)
    # This pages the weights in, and grows a GPU's cache. Some drivers compile only at the first launch.
    if encoder := _encoder(engine):
        pooled(encoder, _texts(encoder, engine.room() if gpu else 1), phase)
    for depth in () if encoder else depths:
        with _sequences(loaded, depth, engine.room() if gpu else 2) as sequences:
            engine.step([Run(each, [0], 0) for each in sequences], phase)
            append(engine, sequences[0], [0], phase)


def measure(spec: ModelSpec, setting: Setting, work: Workload) -> tuple[Measurement, int]:
    """The measurement, and this process's peak memory in bytes."""
    loaded = _loaded[setting.gpu, setting.isa]
    meter = _meter(spec.root) if spec.metered else None
    once = _time_prefill if work.phase == "prefill" else _time_decode
    once = _time_encoder if _encoder(loaded.engine) else once
    watch, logits, token_seconds = _Stopwatch(meter), [], list[float]()
    if setting.gpu_layers and time.monotonic() - _gpu_used.get(setting.gpu, 0) > WARM_SECONDS:
        _warm(loaded.engine, setting.phase, 1 if work.phase == "decode" else _SEED_TOKENS)
    with meter or nullcontext():
        began = time.perf_counter()
        while not token_seconds or time.perf_counter() - began < (
            METERED_SECONDS if meter else MIN_TRIAL_SECONDS
        ):
            logits.append(once(loaded, setting.phase, work, watch))
            token_seconds.append(watch.last)
    if setting.gpu_layers:
        _gpu_used[setting.gpu] = time.monotonic()
    measurement = Measurement(
        median(token_seconds),
        watch.cpu_seconds / watch.tokens,
        watch.joules / watch.tokens if meter else None,
        _summary(np.concatenate(logits), exact=spec.packed is not None),
    )
    return measurement, peak_memory(os.getpid())


_meter = cache(find_meter)


class _Stopwatch:
    def __init__(self, meter: Meter | None) -> None:
        self.tokens, self.cpu_seconds, self.joules = 0, 0.0, 0.0
        self.last = 0.0  # seconds a token
        self._read_joules = meter.joules if meter else float

    @contextmanager
    def timing(self, tokens: int) -> Iterator[None]:
        joules, cpu_seconds, seconds = self._read_joules(), time.process_time(), time.perf_counter()
        yield
        self.last = (time.perf_counter() - seconds) / tokens
        self.cpu_seconds += time.process_time() - cpu_seconds
        self.joules += self._read_joules() - joules
        self.tokens += tokens


def _warm(engine: Engine, phase: Phase, rows: int) -> None:
    end = time.monotonic() + WARM_SECONDS
    while time.monotonic() < end:
        with open_sequence(engine) as sequence:
            engine.step([Run(sequence, dummy_tokens(rows, engine.vocabulary), 0)], phase)


def _time_prefill(loaded: Loaded, phase: Phase, work: Workload, watch: _Stopwatch) -> NDArray[np.float32]:
    """The logits come from one more token after the timing, since most prefill steps compute none."""
    engine = loaded.engine
    *prompt, last = dummy_tokens(PROMPT_TOKENS + 1, engine.vocabulary)
    copies = min(work.tokens // PROMPT_TOKENS, engine.room())
    with _sequences(loaded, work.depth, copies) as sequences:
        with watch.timing(copies * PROMPT_TOKENS):
            for start in range(0, PROMPT_TOKENS, phase.batch):
                engine.step([Run(each, prompt[start : start + phase.batch], 0) for each in sequences], phase)
        return engine.step([Run(each, [last], 1) for each in sequences], phase).copy()


def _time_encoder(loaded: Loaded, phase: Phase, work: Workload, watch: _Stopwatch) -> NDArray[np.float32]:
    """The texts' vectors stand for the logits."""
    encoder = _encoder(loaded.engine)
    assert encoder
    texts = _texts(encoder, min(work.tokens // PROMPT_TOKENS, encoder.room()))
    with watch.timing(sum(len(text.tokens) for text in texts)):
        return pooled(encoder, texts, phase)


def _encoder(engine: Engine) -> NativeEngine | None:
    return engine if isinstance(engine, NativeEngine) and engine.graph.whole_sequences else None


def _texts(encoder: NativeEngine, copies: int) -> list[Framed]:
    length = min(PROMPT_TOKENS, encoder.packed.config["context"])
    return [Framed(dummy_tokens(length, encoder.vocabulary))] * copies


def _time_decode(loaded: Loaded, phase: Phase, work: Workload, watch: _Stopwatch) -> NDArray[np.float32]:
    engine = loaded.engine
    first, *tokens = dummy_tokens(work.tokens + 1, engine.vocabulary)
    with _sequences(loaded, work.depth, 1) as (sequence,):
        append(engine, sequence, [first], phase)  # wakes the threads, and moves them to their CPUs
        with watch.timing(len(tokens)):
            for token in tokens:
                logits = append(engine, sequence, [token], phase)
        return logits.copy()


def _summary(logits: NDArray[np.float32], exact: bool) -> Logits:
    """A hash of the logits, or else a sample. Rows should be equal, and the hash changes if they differ."""
    if not exact:
        sample: list[float] = logits[:, :: -(-logits.shape[1] // _SAMPLED_LOGITS)].mean(axis=0).tolist()
        return sample
    bits = logits.view(np.uint32)
    return hashlib.sha256((bits[0] if (bits == bits[0]).all() else bits).tobytes()).hexdigest()[:16]


@contextmanager
def _sequences(loaded: Loaded, depth: int, count: int) -> Iterator[list[int]]:
    sequences = [loaded.open_at(depth) for _ in range(count)]
    try:
        yield sequences
    finally:
        for sequence in sequences:
            loaded.engine.release(sequence)


def _load_native(spec: ModelSpec, setting: Setting) -> Loaded:
    """Reaches a depth without a prefill, by filling the KV cache with separate copies of one real page."""
    assert spec.packed and setting.isa
    experts = (spec.keywords.get("experts_mb") or 0) << 20
    engine = NativeEngine(
        spec.packed, context=spec.context, kv=spec.kv, isa=setting.isa, expert_bytes=experts
    )
    if _encoder(engine):
        return Loaded(engine, lambda _: engine.open())
    if engine.experts:
        engine.experts.preload_dense_weights()
    snapshots = engine.snapshots()
    # No limit is needed: the engine reserves a whole context for each sequence, and these sequences share
    # their pages.
    snapshots.budget = sys.maxsize
    with open_sequence(engine) as sequence:
        append(engine, sequence, dummy_tokens(_SEED_TOKENS, engine.vocabulary), setting.on_cpu().phase)
        seed = snapshots.take(sequence)
    assert seed
    real = snapshots.blocks_of(seed, [range(1)] * len(snapshots.groups))
    assert real
    held: dict[int, Snapshot] = {}  # by depth

    def open_at(depth: int) -> int:
        if not depth:
            return engine.open()
        if depth not in held:
            firsts, deepest = [group.first_kept(depth) for group in snapshots.groups], max(held, default=0)
            with snapshots.filling(depth, firsts, held.get(deepest), deepest) as (sequence, blank):
                blank.state[:] = real.state
                for pages, source in zip(blank.pages, real.pages, strict=True):
                    for page in pages.values():
                        page[:] = source[0]
            snapshot = snapshots.take(sequence)
            assert snapshot
            held[depth] = snapshot
            engine.release(sequence)
        return snapshots.resume(held[depth], depth)

    return Loaded(engine, open_at)


def _place(engine: NativeEngine, gpu: Gpu, phase: Phase) -> None:
    placement, finding = checked(engine, gpu, [phase])
    if finding.verdict != "exact":
        raise DeviceError(f"its self-check is {finding.verdict}: {finding.cause}")
    known = engine.placement.variants if engine.placement else {}
    engine.place(placement._replace(variants={**known, **placement.variants}), [phase])


def _load_llamacpp(spec: ModelSpec, setting: Setting) -> Loaded:
    """llama.cpp's KV cache can't be filled with copies, so each depth is prefilled once, and then forked."""
    # Other back ends have no name in the settings, and are reached by `gpu_layers` alone.
    gpu = setting.gpu if setting.gpu in ("off", *APIS) else None
    where = {"gpu": gpu, "gpu_layers": setting.gpu_layers, "kv": spec.kv, "context": spec.context}
    model = load(spec.source, **spec.keywords | where | {"profile": False})  # type: ignore[arg-type]
    engine, untuned, parents = model.engine, phase_of(model, "prefill"), dict[int, int]()
    if model.settings["decode"]["gpu_layers"] != setting.gpu_layers:
        raise DeviceError("llama.cpp can't run the model there")

    def open_at(depth: int) -> int:
        if not depth:
            return engine.open()
        if depth not in parents:
            parents[depth] = engine.open()
            append(engine, parents[depth], dummy_tokens(depth, engine.vocabulary), untuned)
        return engine.fork(parents[depth])

    return Loaded(engine, open_at)

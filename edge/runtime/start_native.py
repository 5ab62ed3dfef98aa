"""Starts a model on the native engine."""

from dataclasses import replace

from edge.config.resolver import resolve, with_profiles
from edge.config.schema import RequestedSettings
from edge.engines.native import NativeEngine
from edge.generation.prefix_cache.cache import PrefixCache
from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.protocol.limits import MAX_SEQUENCES
from edge.runtime.model import Model
from edge.runtime.offloading import Offloading
from edge.store.locate import ModelFiles
from edge.store.prepare import pack
from edge.store.verdict import check_fit
from edge.text.tokenizers.tokenizer import Tokenizer
from edge.util.paths import cache_dir


def start_native(files: ModelFiles, requested: RequestedSettings) -> Model:
    verdict = check_fit(files, requested.with_general(engine="native"))
    packed = pack(files, requested.general.get("tokenizer"))
    requested, spare = with_profiles(requested, packed), verdict.spare
    settings = resolve(requested, packed, spare, verdict.estimate.endless)
    assert settings.isa is not None
    tokenizer = Tokenizer(packed.text)
    engine = NativeEngine(
        packed,
        context=settings.context,
        kv=settings.kv,
        isa=settings.isa,
        snapshot_bytes=settings.cache_mb << 20,
    )
    per_sequence = engine.state_bytes + engine.cache_bytes_per_position * engine.context
    more = MAX_SEQUENCES if spare is None else max(0, spare - (settings.cache_mb << 20)) // per_sequence
    settings = replace(settings, sequences=min(1 + more, MAX_SEQUENCES))
    offloading = Offloading(engine)
    offloading.request(settings, requested.general.get("gpu_close", False))
    if offloading.inexact:  # a later run must not load this GPU's inexact states as if they were the CPU's
        settings = replace(settings, disk_cache_mb=0)
    prefixes = None
    if settings.cache_mb:
        snapshots, cap = engine.snapshots(), settings.disk_cache_mb << 20
        disk = DiskCache(cache_dir() / "prefixes", engine.fingerprint, cap, snapshots) if cap else None
        prefixes = PrefixCache(snapshots, disk)
    return Model(packed, tokenizer, engine, requested, settings, prefixes, offloading)

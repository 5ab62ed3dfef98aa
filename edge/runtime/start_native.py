"""Starts a model on the native engine."""

import logging
from dataclasses import replace

from edge.config.resolver import resolve, with_profiles
from edge.config.schema import OFF, RequestedSettings
from edge.engines.expert_cache import ExpertCache
from edge.engines.native import NativeEngine
from edge.formats.floats import FLOAT_TYPES
from edge.generation.prefix_cache.cache import PrefixCache
from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.models.adapters import pack_adapter
from edge.protocol.limits import MAX_SEQUENCES
from edge.runtime.model import Model
from edge.runtime.offloading import Offloading
from edge.runtime.start_speculation import start_speculation
from edge.runtime.start_vision import start_vision
from edge.store.drafts import pack_draft
from edge.store.drop import drop_download
from edge.store.folders import prefixes_dir
from edge.store.locate import ModelFiles
from edge.store.prepare import pack
from edge.store.verdict import check_fit
from edge.text.tokenizers.tokenizer import Tokenizer

log = logging.getLogger(__name__)

SLOW_DISK = 2  # tokens/s: a disk that allows fewer gets a warning


def start_native(files: ModelFiles, requested: RequestedSettings) -> Model:
    downloads = files.to_download is not None
    verdict = check_fit(files, requested.with_general(engine="native"))
    packed = pack(files, requested.general.get("tokenizer"))
    requested, spare = with_profiles(requested, packed), verdict.spare
    if "encoder" in packed.config:
        requested = _for_encoder(requested, packed.quant)
    settings = resolve(requested, packed, spare, verdict.estimate.endless, experts_mb=verdict.experts_mb)
    if adapter := files.adapter:
        settings = replace(settings, adapter=str(adapter.path))
        if "adapter" not in requested.general:
            log.warning(
                "%s has a LoRA adapter beside its weights. It is applied, as transformers would do;"
                " to run the weights alone, set adapter to off",
                packed.name,
            )
    draft, own_head = None, settings.draft != OFF and not settings.experts_mb
    if files.draft and settings.speculate:
        draft = pack_draft(files.draft, packed, requested.general.get("drop_download"))
    else:
        settings = replace(settings, draft=None)
    assert settings.isa is not None
    tokenizer = Tokenizer(packed.text)
    engine = NativeEngine(
        packed,
        context=settings.context,
        kv=settings.kv,
        isa=settings.isa,
        snapshot_bytes=settings.cache_mb << 20,
        expert_bytes=settings.experts_mb << 20,
        adapter=pack_adapter(adapter, packed) if adapter else None,
    )
    mmproj = requested.general.get("mmproj")
    vision = start_vision(files, engine, tokenizer, mmproj, downloads, bool(settings.cache_mb))
    drop_download(files, packed, requested.general.get("drop_download"))  # now that it is known to run here
    if engine.experts:
        _warn_of_slow_disk(packed.name, engine.experts)
        engine.experts.preload_dense_weights()
    offloading = Offloading(engine, None if spare is None else spare - (settings.cache_mb << 20))
    offloading.request(settings, requested.general.get("gpu_close", False))
    if spare is not None:
        spare -= engine.copies.total
        settings = replace(settings, spare_memory=spare)
    if not isinstance(vision, str):  # now, so that the first image doesn't wait for a GPU's self-check
        vision.tower.follow(offloading.applied(settings).prefill)
    if offloading.inexact:  # a later run must not load this GPU's inexact states as if they were the CPU's
        settings = replace(settings, disk_cache_mb=0)
    prefixes = disk = None
    if settings.cache_mb:
        snapshots, cap = engine.snapshots(), settings.disk_cache_mb << 20
        disk = DiskCache(prefixes_dir(), engine.fingerprint, cap, snapshots) if cap else None
        prefixes = PrefixCache(snapshots, disk)
    speculator, taken = None, 0
    if settings.speculate:
        speculator, taken = start_speculation(engine, settings, draft, own_head, disk)
    per_sequence = sum(group.size(engine.context) for group in engine.graph.cache_groups)
    per_sequence += engine.state_bytes + engine.graph.log_bytes + engine.copies.per_sequence
    taken += settings.cache_mb << 20
    if spare is not None and not isinstance(vision, str):
        vision.spare_memory = (
            spare  # the caches seldom fill their shares, so they aren't held against an image
        )
        taken += vision.usual_memory
    more = MAX_SEQUENCES if spare is None else max(0, spare - taken) // per_sequence
    settings = replace(settings, sequences=min(1 + more, MAX_SEQUENCES))
    return Model(packed, tokenizer, engine, requested, settings, prefixes, offloading, speculator, vision)


def _for_encoder(requested: RequestedSettings, quant: str) -> RequestedSettings:
    """Nothing of one text serves another."""
    if quant in FLOAT_TYPES and "kv" not in requested.general:  # or the cache would be the largest error
        requested = requested.with_general(kv="f16")
    return requested.with_general(cache=False, speculate=False, draft=OFF)


def _warn_of_slow_disk(name: str, experts: ExpertCache) -> None:
    speed, needed = experts.measure_disk(), experts.bytes_read_per_token()
    if speed < SLOW_DISK * needed:
        log.warning(
            "%s reads up to %.0f MB of experts for each token, from a disk that gives %.0f MB/s,"
            " so expect about %.2g tokens/s."
            " Set EDGE_HOME to a folder on a faster SSD, or use a smaller model or quantisation",
            *(name, needed / 1e6, speed / 1e6, speed / needed),
        )

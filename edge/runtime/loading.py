"""`edge.load`: chooses an engine for a model, and starts it."""

import hashlib
import logging
import os
import shlex
import sys
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Unpack

from edge.config import resolver
from edge.config.phase import Offload
from edge.config.schema import DEFAULT_MODEL, LoadKeywords, RequestedSettings, check
from edge.engines.native import NativeEngine
from edge.errors import EdgeError, ModelError, SettingsError, UnsupportedError
from edge.formats.source import Source
from edge.generation.prefix_cache.cache import PrefixCache
from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.protocol.limits import MAX_SEQUENCES
from edge.runtime.model import Model
from edge.runtime.offloading import Offloading
from edge.store.fit import check_fit
from edge.store.locate import fetched, locate
from edge.store.prepare import prepare
from edge.text.tokenizers.tokenizer import Tokenizer
from edge.util.paths import cache_dir

log = logging.getLogger(__name__)

REQUIREMENT = "llama-cpp-python>=0.3.38"  # what the extra `llamacpp` holds


def load(source: str | os.PathLike[str] = DEFAULT_MODEL, **keywords: Unpack[LoadKeywords]) -> Model:
    """Load a model's file, its folder or a hub name. The board's profile fills in what is left out."""
    wanted = check(keywords)
    engine = wanted.general.get("engine")
    if engine == "llamacpp":
        return _load_llamacpp(source, wanted, "")
    try:
        return _load_native(source, wanted)
    except UnsupportedError as error:
        if engine == "native":
            raise
        cause = str(error)
    return _load_llamacpp(source, replace(wanted, general=wanted.general | {"engine": "llamacpp"}), cause)


def _check_fit(source: str | os.PathLike[str], wanted: RequestedSettings, engine: str) -> int | None:
    """Each engine makes its own check, since their caches differ in size."""
    kv = wanted.general.get("kv", resolver.LLAMACPP_KV if engine == "llamacpp" else None)
    asked = {key: wanted.general.get(key) for key in ("tokenizer", "context")}
    measured = wanted.general.get("profile", True)
    return check_fit(source, quant=wanted.quant, kv=kv, engine=engine, measured=measured, **asked)


def _load_native(source: str | os.PathLike[str], wanted: RequestedSettings) -> Model:
    spare = _check_fit(source, wanted, "native")
    packed = prepare(source, wanted.quant, wanted.general.get("tokenizer"))
    wanted = resolver.with_profiles(wanted, packed)
    settings = resolver.resolve(wanted, packed, spare, endless=packed.architecture.startswith("rwkv"))
    assert settings.isa is not None
    tokenizer = Tokenizer(packed.text)
    engine = NativeEngine(
        packed,
        context=settings.context,
        kv=settings.kv,
        isa=settings.isa,
        snapshot_bytes=settings.cache_mb << 20,
    )
    each = engine.state_bytes + engine.cache_bytes_per_position * engine.context
    more = MAX_SEQUENCES if spare is None else max(0, spare - (settings.cache_mb << 20)) // each
    settings = replace(settings, sequences=min(1 + more, MAX_SEQUENCES))
    offloading = Offloading(engine)
    offloading.ask(settings, wanted.general.get("gpu_close", False))
    if offloading.close:  # its states must never be taken for the CPU's
        settings = replace(settings, disk_cache_mb=0)
    prefixes = None
    if settings.cache_mb:
        snapshots, cap = engine.snapshots(), settings.disk_cache_mb << 20
        shelf = DiskCache(cache_dir() / "prefixes", engine.fingerprint, cap, snapshots) if cap else None
        prefixes = PrefixCache(snapshots, shelf)
    return Model(packed, tokenizer, engine, wanted, settings, prefixes, offloading)


def _load_llamacpp(source: str | os.PathLike[str], wanted: RequestedSettings, cause: str) -> Model:
    """`cause` is why the native engine can't run it, if it was tried."""
    found = locate(source, wanted.quant)
    is_gguf = found.format == "gguf" if isinstance(found, Source) else found.choice.file is not None
    if not is_gguf:
        raise _refusal(cause, f"the llamacpp engine reads only GGUF files, and {found.name} isn't one")
    if find_spec("llama_cpp") is None:
        install = f"{shlex.quote(sys.executable)} -m pip install '{REQUIREMENT}'"
        raise _refusal(
            cause,
            "the llamacpp engine needs Edge's extra `llamacpp`, which is not installed."
            f" This compiles it, in some minutes: {install}",
        )
    for key in ("isa", "tokenizer"):
        if key in wanted.general:
            raise SettingsError(f"{key} doesn't apply to {found.name}, which runs on the llamacpp engine")
    _check_fit(source, wanted, "llamacpp")
    try:
        import_module("edge.engines.llamacpp.library")  # loads llama.cpp, and looks up its functions
    except Exception as error:  # it turns the loader's errors into several kinds
        raise _refusal(cause, f"the extra `llamacpp` is installed, but doesn't start: {error}") from error
    try:
        return _start_llamacpp(fetched(found), wanted)
    except ModelError as error:
        if not cause:
            raise
        raise ModelError(f"{cause}. And {error}") from error


def _start_llamacpp(source: Source, wanted: RequestedSettings) -> Model:
    from edge.engines.llamacpp import library
    from edge.engines.llamacpp.engine import LlamaCppEngine
    from edge.engines.llamacpp.offload import choose_offload
    from edge.engines.llamacpp.trial import tried
    from edge.engines.llamacpp.weights import Weights
    from edge.text.tokenizers.llamacpp import LlamaCppTokenizer

    library.start()
    info = tried(source, Offload())
    if source.quant not in (None, info.quant):
        raise SettingsError(
            f"the llamacpp engine runs {source.name} as it is stored, in {info.quant}, not in {source.quant}"
        )
    wanted = resolver.with_profiles(wanted, info)
    offload = choose_offload(*resolver.gpu_request(wanted, info), info.config["layers"], library.gpus())
    if offload.layers:
        try:
            info = tried(source, offload)
        except ModelError as error:
            log.warning("the %s back end fails, so the model runs on the CPU. %s", offload.gpu, error)
            offload = Offload()
    wanted = resolver.placed(wanted, offload)
    settings = resolver.resolve(wanted, info)
    if settings.kv not in info.caches:
        raise SettingsError(
            f"llama.cpp can't give {source.name} a {settings.kv} cache; use kv {info.caches[0]}"
        )
    # A measured profile goes by the file's hash, so the first check couldn't see it.
    check_fit(source.path, context=settings.context, kv=settings.kv, engine="llamacpp")

    facts = f"{library.build()} {info.weights_hash} {settings.kv} {offload}"
    fingerprint = hashlib.sha256(facts.encode()).hexdigest()[:32]
    weights = Weights(source.path, offload)
    engine = LlamaCppEngine(weights, context=settings.context, kv=settings.kv, fingerprint=fingerprint)
    return Model(info, LlamaCppTokenizer(info.text, weights.vocabulary), engine, wanted, settings)


def _refusal(cause: str, reason: str) -> EdgeError:
    return UnsupportedError(f"{cause}. T{reason[1:]}") if cause else SettingsError(reason)

"""Starts a model on llama.cpp, which is imported only then, since it may not be installed."""

import hashlib
import logging
import shlex
import sys
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

from edge.config import resolver
from edge.config.phase import Offload
from edge.config.schema import OFF, RequestedSettings
from edge.errors import ModelError, SettingsError
from edge.runtime.model import Model
from edge.store.drop import keep_for_llamacpp
from edge.store.engine_choice import refusal
from edge.store.locate import ModelFiles
from edge.store.verdict import check_fit

log = logging.getLogger(__name__)

REQUIREMENT = "llama-cpp-python>=0.3.38"  # the same as the extra `llamacpp` in pyproject.toml


def start_llamacpp(files: ModelFiles, requested: RequestedSettings, cause: str) -> Model:
    """`cause` is why the native engine can't run the model, or "" if it wasn't tried."""
    if find_spec("llama_cpp") is None:
        install = f"{shlex.quote(sys.executable)} -m pip install '{REQUIREMENT}'"
        raise refusal(
            cause,
            "the llamacpp engine needs Edge's extra `llamacpp`, which is not installed."
            f" This compiles it, in some minutes: {install}",
        )
    for key in ("isa", "tokenizer", "draft"):
        if requested.general.get(key, OFF) != OFF:
            raise SettingsError(
                f"{key} doesn't apply to {files.found.name}, which runs on the llamacpp engine"
            )
    check_fit(files, requested.with_general(kv=requested.general.get("kv", resolver.LLAMACPP_KV)))
    try:
        import_module("edge.engines.llamacpp.library")  # loads llama.cpp, and looks up its functions
    except Exception as error:  # llama-cpp-python raises several types when its library won't load
        raise refusal(cause, f"the extra `llamacpp` is installed, but doesn't start: {error}") from error
    try:
        return _start(files, requested)
    except ModelError as error:
        if not cause:
            raise
        raise ModelError(f"{cause}. And {error}") from error


def _start(files: ModelFiles, requested: RequestedSettings) -> Model:
    from edge.engines.llamacpp import library
    from edge.engines.llamacpp.engine import LlamaCppEngine
    from edge.engines.llamacpp.offload import choose_offload
    from edge.engines.llamacpp.trial import trial_run
    from edge.engines.llamacpp.weights import Weights
    from edge.text.tokenizers.llamacpp import LlamaCppTokenizer

    library.start()
    keep_for_llamacpp(files)
    source = files.source
    info = trial_run(source, Offload())
    if source.quant not in (None, info.quant):
        raise SettingsError(
            f"the llamacpp engine runs {source.name} as it is stored, in {info.quant}, not in {source.quant}"
        )
    requested = resolver.with_profiles(requested, info)
    offload = choose_offload(*resolver.gpu_request(requested, info), info.config["layers"], library.gpus())
    if offload.layers:
        try:
            info = trial_run(source, offload)
        except ModelError as error:
            log.warning("the %s back end fails, so the model runs on the CPU. %s", offload.gpu, error)
            offload = Offload()
    requested = resolver.with_offload(requested, offload)
    settings = resolver.resolve(requested, info)
    if settings.kv not in info.caches:
        raise SettingsError(
            f"llama.cpp can't give {source.name} a {settings.kv} cache; use kv {info.caches[0]}"
        )
    # A measured profile may set the context or kv. The first check couldn't find it without the file's hash.
    verdict = check_fit(files, requested.with_general(context=settings.context, kv=settings.kv))
    settings = replace(settings, spare_memory=verdict.spare)

    facts = f"{library.build()} {info.weights_hash} {settings.kv} {offload}"
    fingerprint = hashlib.sha256(facts.encode()).hexdigest()[:32]
    weights = Weights(source.path, offload)
    engine = LlamaCppEngine(weights, context=settings.context, kv=settings.kv, fingerprint=fingerprint)
    return Model(info, LlamaCppTokenizer(info.text, weights.vocabulary), engine, requested, settings)

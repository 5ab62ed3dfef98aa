"""Tries a file in a child process before it is loaded, since a bad file can make llama.cpp abort."""

import hashlib
import os
import signal
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llama_cpp as llama
import msgspec

from edge.config.phase import Offload, Phase
from edge.engines.llamacpp import library
from edge.engines.llamacpp.engine import LlamaCppEngine
from edge.engines.llamacpp.weights import Weights
from edge.engines.protocol import Run
from edge.errors import EdgeError, ModelError
from edge.formats.file_names import gguf_parts
from edge.formats.plan import stored_type
from edge.formats.source import Source
from edge.formats.text_spec import TextSpec
from edge.text.tokenizers.llamacpp import LlamaCppTokenizer, read_spec
from edge.text.tokenizers.pre_tokenizers import UNNAMED
from edge.util.child import Child, ChildError
from edge.util.paths import cache_dir
from edge.util.records import read_record, write_record

VERSION = 1  # raise this when a trial does or reports something new, so that cached results are not reused

_ERROR = 4  # GGML_LOG_LEVEL_ERROR
# Holds every byte of UTF-8, because llama.cpp aborts on a byte that its vocabulary has no token for.
_SAMPLE = "".join(map(chr, [*range(0x801), *range(0x1000, 0x110000, 0x1000)]))


class Findings(msgspec.Struct, frozen=True):
    """What the child reports."""

    config: dict[str, Any]  # "context" (as trained), "vocabulary", "layers" and "recurrent"
    source_bytes: int
    text: TextSpec
    caches: tuple[str, ...]  # the values of `kv` that work


class TriedModel(Findings, frozen=True):
    """The `ModelInfo` of a model that runs on llama.cpp."""

    name: str
    quant: str
    weights_hash: str


def trial_run(source: Source, offload: Offload) -> TriedModel:
    """The result is kept on disk, until the file or the build of llama.cpp changes."""
    facts = (VERSION, source.stamp, source.name, library.build(), offload)
    path = cache_dir() / "llamacpp" / f"{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}.json"
    if tried := read_record(path, TriedModel):
        return tried
    checkpoint = source.checkpoint  # read here first, since our errors for a damaged file are clearer
    metadata = checkpoint.metadata
    if metadata.get("tokenizer.ggml.model") == "gpt2" and not metadata.get("tokenizer.ggml.pre"):
        raise ModelError(f"{source.path}: {UNNAMED}")  # llama.cpp would guess
    model = TriedModel(
        **msgspec.structs.asdict(_run_child(source, offload)),
        name=os.fsencode(source.name).decode(errors="replace"),
        quant=stored_type(checkpoint, checkpoint.tensors.values()),
        weights_hash=_hash(source),
    )
    try:
        write_record(path, model)
    except OSError as error:
        raise EdgeError(f"can't write in {path.parent}: {error.strerror}") from error
    return model


def _hash(source: Source) -> str:
    digest = hashlib.sha256(b"llamacpp")  # so that it never shares a measured profile with the native engine
    for part in gguf_parts(source.path):
        with part.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _run_child(source: Source, offload: Offload) -> Findings:
    with Child() as child:
        try:
            findings = child.call(None, _try_in_child, source.path, offload, "f16")
        except ChildError as error:
            causes = [line.strip()[:300] for line in error.output.splitlines()][-3:]
            if error.status < 0:
                causes.append(f"it was ended by a signal ({signal.strsignal(-error.status)})")
            raise ModelError(
                f"llama.cpp can't run {source.path}: {'; '.join(filter(None, causes))}"
            ) from None
        with suppress(ChildError):  # some models can't have a q8 cache
            child.call(None, _try_in_child, source.path, offload, "q8")
            return msgspec.structs.replace(findings, caches=("f16", "q8"))
    return findings


def _try_in_child(path: Path, offload: Offload, kv: str) -> Findings:
    try:
        return _run_steps(*_open(path, offload), kv)
    except EdgeError as error:
        sys.exit(str(error))  # so that the parent gets it together with the errors that llama.cpp has logged


def _log_errors(level: int, text: bytes, _: object) -> None:
    if level == _ERROR:
        os.write(2, text.partition(b": ")[2] or text)  # without the name of the function that logs it


_LOG = llama.llama_log_callback(_log_errors)  # a global, since it must outlive every call into llama.cpp


@cache
def _open(path: Path, offload: Offload) -> tuple[Weights, TextSpec]:
    os.environ["GGML_NO_BACKTRACE"] = "1"  # a backtrace would bury the cause of an abort
    llama.llama_log_set(_LOG, None)
    llama.llama_backend_init()
    weights = Weights(path, offload)
    if llama.llama_model_has_encoder(weights.pointer) or llama.llama_model_is_diffusion(weights.pointer):
        raise ModelError("it is not a model that continues a text token by token")
    text = read_spec(weights.vocabulary, llama.llama_model_chat_template(weights.pointer, None))
    LlamaCppTokenizer(text, weights.vocabulary).encode(_SAMPLE)
    return weights, text


def _run_steps(weights: Weights, text: TextSpec, kv: str) -> Findings:
    model = weights.pointer
    if (context := llama.llama_model_n_ctx_train(model)) < 3:
        raise ModelError(f"it claims a context of {context} tokens")
    engine = LlamaCppEngine(weights, context=3, kv=kv, fingerprint="")
    if not engine.cache.memory:
        raise ModelError("it makes embeddings, not text")
    sequence, phase = engine.open(), Phase(1, tuple(os.sched_getaffinity(0)), 2)
    for tokens in ([0, engine.vocabulary - 1], [0]):  # prefill and decode take different paths
        engine.step([Run(sequence, tokens, 1)], phase)
    config = {
        "context": context,
        "vocabulary": engine.vocabulary,
        "layers": llama.llama_model_n_layer(model),
        "recurrent": llama.llama_model_is_recurrent(model),
    }
    return Findings(config, llama.llama_model_size(model), text, (kv,))

"""Tries a file in a child process, once, since llama.cpp aborts on much that it doesn't like."""

import hashlib
import os
import signal
import subprocess
import sys
from typing import Any

import msgspec

from edge.config.phase import Offload
from edge.engines.llamacpp import library
from edge.errors import EdgeError, ModelError
from edge.formats.file_names import gguf_parts
from edge.formats.plan import stored_type
from edge.formats.source import Source
from edge.formats.text_spec import TextSpec
from edge.text.tokenizers.pre_tokenizers import UNNAMED
from edge.util.paths import cache_dir, replacing

VERSION = 1  # of what a trial does and finds


class Findings(msgspec.Struct, frozen=True):
    """What the child reports."""

    config: dict[str, Any]  # "context" (as trained), "vocabulary", "layers" and "recurrent"
    source_bytes: int
    text: TextSpec
    caches: tuple[str, ...]  # the values of `kv` that work


class TriedModel(Findings, frozen=True):
    """A `ModelInfo`."""

    name: str
    quant: str
    weights_hash: str


def tried(source: Source, offload: Offload) -> TriedModel:
    facts = (VERSION, source.stamp, source.name, library.build(), offload)
    path = cache_dir() / "llamacpp" / f"{hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]}.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=TriedModel)
    except (OSError, ValueError):
        pass
    checkpoint = source.read()  # our reader names damage better than llama.cpp's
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
        with replacing(path) as file:
            file.write(msgspec.json.encode(model))
    except OSError as error:
        raise EdgeError(f"can't write in {path.parent}: {error.strerror}") from error
    return model


def _hash(source: Source) -> str:
    digest = hashlib.sha256(b"llamacpp")  # keeps this engine's profiles apart
    for part in gguf_parts(source.path):
        with part.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _run_child(source: Source, offload: Offload) -> Findings:
    child = subprocess.run(
        [sys.executable, "-P", "-m", f"{__package__}.child", source.path, offload.gpu, str(offload.layers)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "GGML_NO_BACKTRACE": "1"},
    )
    # It reports after each cache format, so a crash with the second leaves the first.
    if reports := [line for line in child.stdout.splitlines() if line.startswith(b'{"config"')]:
        return msgspec.json.decode(reports[-1], type=Findings)
    causes = [line.strip()[:300] for line in child.stderr.decode(errors="replace").splitlines()][-3:]
    if child.returncode < 0:
        causes.append(f"it was ended by a signal ({signal.strsignal(-child.returncode)})")
    raise ModelError(f"llama.cpp can't run {source.path}: {'; '.join(filter(None, causes))}")

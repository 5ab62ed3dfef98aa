"""`edge.load`: chooses an engine for a model, and starts it."""

import os
from typing import Unpack

from edge import settings as resolver
from edge.api import Model
from edge.engines.native import NativeEngine
from edge.prepare import DEFAULT_MODEL, prepare
from edge.settings import RunKeywords
from edge.text.tokenizer import Tokenizer


class LoadKeywords(RunKeywords, total=False):
    context: int | None
    quant: str | None
    kv: str | None
    engine: str | None
    tokenizer: str | os.PathLike[str] | None
    isa: str | None
    speculate: bool | None
    cache: bool | None


def load(source: str | os.PathLike[str] = DEFAULT_MODEL, **keywords: Unpack[LoadKeywords]) -> Model:
    """Load a GGUF file, a safetensors folder or a hub name. The board's profile fills in what is left out."""
    wanted = resolver.check(keywords)
    packed = prepare(source, wanted.quant)
    settings = resolver.resolve(wanted, packed)
    tokenizer = Tokenizer(packed.text)
    engine = NativeEngine(packed, context=settings.context, kv=settings.kv, isa=settings.isa)
    return Model(packed, tokenizer, engine, wanted, settings)

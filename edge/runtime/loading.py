"""`edge.load`: finds a model, and starts it on the engine that can run it."""

import os
from typing import Unpack

from edge.config.schema import DEFAULT_MODEL, LoadKeywords, check
from edge.runtime.model import Model
from edge.runtime.start_llamacpp import start_llamacpp
from edge.runtime.start_native import start_native
from edge.store.engine_choice import with_engine
from edge.store.locate import locate_for


def load(source: str | os.PathLike[str] = DEFAULT_MODEL, **keywords: Unpack[LoadKeywords]) -> Model:
    """Load a model's file, its folder or a hub name. The board's profile fills in what is left out."""
    requested = check(keywords)
    files = locate_for(source, requested)
    return with_engine(
        files,
        requested.general.get("engine"),
        lambda: start_native(files, requested),
        lambda cause: start_llamacpp(files, requested.with_general(engine="llamacpp"), cause),
    )

"""Decides which engine runs a model: the one that was asked for, or else the native one, then llama.cpp."""

from collections.abc import Callable
from typing import TypeVar

from edge.errors import EdgeError, SettingsError, UnsupportedError
from edge.store.locate import ModelFiles

Result = TypeVar("Result")


def with_engine(
    files: ModelFiles, engine: str | None, native: Callable[[], Result], llamacpp: Callable[[str], Result]
) -> Result:
    """Call `native` or `llamacpp`, whichever belongs to the engine that runs the model.

    Only trying tells whether the native engine can, since the architecture, a tensor's type and the tokenizer
    can each be unsupported. `llamacpp` is given the reason why it can't, or "" if it wasn't tried.
    """
    cause = ""
    if engine != "llamacpp":
        try:
            return native()
        except UnsupportedError as error:
            if engine == "native":
                raise
            cause = str(error)
    if not files.is_gguf:
        raise refusal(cause, f"the llamacpp engine reads only GGUF files, and {files.found.name} isn't one")
    if not files.hub and files.source.in_ollamas_dialect:
        raise refusal(
            cause, f"the llamacpp engine can't read {files.source.name}, which is in Ollama's own layout"
        )
    if files.adapter:
        raise refusal(cause, f"the llamacpp engine applies no adapter, so it can't use {files.adapter.path}")
    return llamacpp(cause)


def refusal(cause: str, reason: str) -> EdgeError:
    """The error when llama.cpp can't be used. `reason` starts with "the"; `cause` is the native engine's."""
    return UnsupportedError(f"{cause}. T{reason[1:]}") if cause else SettingsError(reason)

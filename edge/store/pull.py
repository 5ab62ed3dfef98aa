"""Downloads and packs a model, so that it later loads at once and without a network."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from edge.board.memory import show_size
from edge.config.schema import RequestedSettings, check
from edge.errors import ModelError, SettingsError, UnsupportedError
from edge.formats.packed import Packed
from edge.models.adapters import pack_adapter
from edge.models.cache_group import PAGE
from edge.store.catalogue import entry_for
from edge.store.drafts import pack_draft
from edge.store.drop import drop_download, keep_for_llamacpp
from edge.store.engine_choice import with_engine
from edge.store.estimate import cached_estimate
from edge.store.locate import ModelFiles, locate_for
from edge.store.prepare import pack
from edge.store.towers import pack_tower
from edge.store.verdict import check_fit
from edge.util.download import Listener, reporting_to


@dataclass
class Report:
    """Sentences for the user."""

    results: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def pull(name: str, progress: Listener | None = None, **keywords: Any) -> Report:
    """Takes `edge.load`'s keywords. Where a status has no size, `progress` gets 0 of 0 bytes."""
    requested, report = check(keywords), Report()
    tell = progress or (lambda status, done, total: None)
    with reporting_to(progress):
        tell("pulling manifest", 0, 0)
        files = locate_for(name, requested)
        # The context is chosen at load, so refuse only a model that doesn't fit with the smallest KV cache.
        verdict = check_fit(files, requested.with_general(context=PAGE, kv="q8"))
        tell("packing", 0, 0)
        with_engine(
            files,
            "llamacpp" if verdict.estimate.engine == "llamacpp" else requested.general.get("engine"),
            lambda: _for_native(files, requested, report),
            lambda _: _for_llamacpp(files, requested, report),
        )
    if verdict.experts_mb:
        report.notes.append("Its experts don't fit in memory, so they will be read from that file.")
    if files.ollama:
        report.notes.append("It was read from Ollama's store, and must stay there.")
    if (entry := entry_for(name)) and entry.draft and not files.draft:
        report.notes.append(f"It may decode faster with --draft {entry.draft}")
    return report


def _for_native(files: ModelFiles, requested: RequestedSettings, report: Report) -> None:
    asked, say = requested.general.get, report.results.append
    packed = pack(files, asked("tokenizer"))
    if files.adapter:
        pack_adapter(files.adapter, packed)  # refuses one that is for another model
    say(f"{packed.name} ({packed.quant}, {show_size(packed.path.stat().st_size)}) is in {packed.path}")
    if files.draft:
        draft = pack_draft(files.draft, packed, asked("drop_download"))
        say(f"Its draft, {draft.name} ({draft.quant}), is in {draft.path}")
    try:
        if isinstance(tower := pack_tower(files, packed, asked("mmproj"), True), Packed):
            say(
                f"Its vision tower ({tower.quant}, {show_size(tower.path.stat().st_size)}) is in {tower.path}"
            )
    except ModelError as error:  # as it stands, an UnsupportedError would send the model to llama.cpp
        if asked("mmproj"):
            raise ModelError(f"mmproj: {error}") from error
        if not isinstance(error, UnsupportedError):
            raise ModelError(
                f"{packed.name} is ready for text, but its vision tower isn't: {error}."
                " Pull it again, or with --mmproj off"
            ) from error
        report.notes.append(f"It will run without its vision tower: {error}")
    if freed := drop_download(files, packed, asked("drop_download")):
        say(f"Its download ({show_size(freed)}) was dropped")
    elif asked("drop_download") and not files.hub:
        report.notes.append(f"{files.source.path} is kept, since only a hub download is ever dropped")


def _for_llamacpp(files: ModelFiles, requested: RequestedSettings, report: Report) -> None:
    estimate, source = cached_estimate(files, "q8", "llamacpp"), files.source
    if source.quant not in (None, estimate.quant):
        raise SettingsError(
            f"{source.name} runs on llama.cpp, as it is stored, so it can't become {source.quant}"
        )
    keep_for_llamacpp(files)
    if requested.general.get("drop_download"):
        report.notes.append(f"{source.name} is kept, since the llamacpp engine runs from it")
    size = show_size(estimate.size)
    report.results.append(
        f"{source.name} ({estimate.quant}, {size}) is in {source.path}, for the llamacpp engine"
    )
    if find_spec("llama_cpp") is None:
        report.notes.append("That engine needs Edge's extra `llamacpp`, which is not installed.")

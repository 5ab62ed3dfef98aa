"""Measures, loads and warms the worker's models."""

import logging
from contextlib import suppress
from typing import Any

from edge.board.memory import show_size
from edge.config.schema import check
from edge.daemon.requests import conversation
from edge.daemon.worker.messages import Size
from edge.engines.native import NativeEngine
from edge.errors import RequestError, SettingsError
from edge.generation.conversations.storage import check_name
from edge.models.cache_group import PAGE
from edge.protocol.status import ModelStatus
from edge.runtime.loading import load
from edge.runtime.model import Model
from edge.store.locate import locate_for
from edge.store.verdict import Verdict, check_fit

log = logging.getLogger(__name__)


class Loader:
    def measure(self, source: str, keywords: dict[str, Any], budget: int | None = None) -> Size:
        """Downloads the model if need be, unless it is too large for this board."""
        requested = check(keywords)
        files = locate_for(source, requested)
        if files.to_download:
            check_fit(files, requested)
        return size_of(Verdict(files, requested, share=budget))

    def load(self, source: str, keywords: dict[str, Any]) -> Model:
        """The weights are mapped in and the template compiled, so that no request waits for either."""
        model = load(source, **keywords)
        if model.encodes:
            return model
        model.logits([0])
        with suppress(RequestError):  # it may have no template
            model.encode(conversation("Hello"))
        return model

    def close(self, model: Model) -> None:
        model.close()


def size_of(verdict: Verdict) -> Size:
    estimate = verdict.estimate
    full, *sliding = estimate.cache_groups
    per_token = -(-full.page_bytes // PAGE)
    size = Size(
        estimate.total(0),
        per_token,
        verdict.context,
        estimate.trained,
        estimate.parameters,
        verdict.experts_mb,
    )
    for group in sliding:
        size = size._replace(
            per_window_token=group.page_bytes // PAGE, window_tokens=group.most_positions or 0
        )
    return size


def with_copies(size: Size, model: Model, budget: int | None) -> Size:
    """Count what the model's GPU layers hold twice. If that is over the budget, they move to the CPU."""
    copies = model.engine.copies.total if isinstance(model.engine, NativeEngine) else 0
    if (
        copies
        and budget is not None
        and size.at(size.context) + (model.settings["cache_mb"] << 20) + copies > budget
    ):
        log.warning(
            "%s runs on the CPU: its GPU layers would hold %s twice, which limits.memory_mb doesn't allow",
            *(model.name, show_size(copies)),
        )
        model.configure(gpu="off", gpu_layers=0)
        return size
    return size._replace(copies=copies)


def with_tower(size: Size, model: Model, budget: int | None) -> Size:
    """Count the model's vision tower, and hold its images to what the model leaves of the budget."""
    if (vision := model.vision) is None:
        return size
    limits = [
        vision.spare_memory,
        None if budget is None else max(0, budget - size.at(size.context) - size.copies),
    ]
    vision.spare_memory = spare = min((each for each in limits if each is not None), default=None)
    return size._replace(tower=vision.usual_memory if spare is None else min(vision.usual_memory, spare))


def describe(model: Model) -> ModelStatus:
    info = model.packed
    return ModelStatus(
        name=model.name,
        engine=model.engine.name,
        fingerprint=model.fingerprint,
        context=model.context,
        trained_context=info.config["context"],
        quant=info.quant,
        architecture=getattr(info, "architecture", None),
        reasons=model.reasons,
        encodes=model.encodes or None,
        sees=model.sees or None,
        bytes=info.source_bytes,
        settings=model.settings,
    )


def check_options(model: Model, sections: dict[str, dict[str, Any]]) -> None:
    """Refuse to start if the config has a grammar or conversation name that would fail every request."""
    for where, options in sections.items():
        try:
            check_name(options.pop("conversation", "none"))
            if not model.encodes:  # its requests are then for other models
                model.stream([0], **options).close()
        except RequestError as error:
            raise SettingsError(f"{where} in the config: {error}") from None

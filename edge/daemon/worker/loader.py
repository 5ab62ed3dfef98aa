"""Measures, loads and warms the worker's models."""

from contextlib import suppress
from typing import Any

from edge.daemon.requests import conversation
from edge.daemon.worker.messages import Size
from edge.errors import RequestError, SettingsError
from edge.generation.conversations.storage import check_name
from edge.protocol.status import ModelStatus
from edge.runtime.loading import load
from edge.runtime.model import Model
from edge.store.estimate import PAGE, needs_of
from edge.store.fit import check_fit, fill_in
from edge.store.hub import HubModel
from edge.store.locate import fetched, locate


class Loader:
    def measure(self, source: str, keywords: dict[str, Any]) -> Size:
        """It downloads the model, unless that could never fit."""
        found = locate(source, keywords.get("quant"))
        if isinstance(found, HubModel):
            check_fits(source, keywords)
        here = fetched(found)
        asked = keywords.get("tokenizer"), keywords.get("context"), keywords.get("kv")
        context, kv = fill_in(here, *asked, keywords.get("profile", True))
        needs = needs_of(here, kv, keywords.get("engine"))
        context = min(context, needs.trained)
        return Size(needs.total(0), -(-needs.page // PAGE), context, needs.trained, needs.parameters)

    def load(self, source: str, keywords: dict[str, Any]) -> Model:
        """The weights are mapped in and the template compiled, so that no request waits for either."""
        model = load(source, **keywords)
        model.logits([0])
        with suppress(RequestError):  # it may have no template
            model.encode(conversation("Hello"))
        return model

    def close(self, model: Model) -> None:
        model.close()


def check_fits(source: str, keywords: dict[str, Any]) -> None:
    asked = {key: keywords.get(key) for key in ("quant", "tokenizer", "context", "kv", "engine")}
    check_fit(source, measured=keywords.get("profile", True), **asked)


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
        bytes=info.source_bytes,
        settings=model.settings,
    )


def check_options(model: Model, sections: dict[str, dict[str, Any]]) -> None:
    """A form or a name that would fail every request stops the start instead."""
    for where, options in sections.items():
        try:
            check_name(options.pop("conversation", "none"))
            model.stream([0], **options).close()
        except RequestError as error:
            raise SettingsError(f"{where} in the config: {error}") from None

"""The models that are served: which are loaded, how much memory each takes, and which to evict."""

import itertools
from bisect import bisect_right
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from edge.board.memory import board_memory, show_size
from edge.config.resolver import usual_cache_mb
from edge.config.schema import MOST_CACHE_MB, PHASES, check
from edge.daemon.config import Config, NamedModel
from edge.daemon.worker.messages import Loaded, Size
from edge.errors import SettingsError
from edge.formats.file_names import files_of, split_path, stamp_of
from edge.protocol.status import ModelStatus, model_key
from edge.store.catalogue import on_hub, resolve
from edge.store.pulled import pulled
from edge.util.paths import state_dir

_numbers = itertools.count()
_FOR_ONE_MODEL = (
    "quant",
    "tokenizer",
    "adapter",
    "draft",
    "mmproj",
)  # keywords that a pulled model doesn't take


class ModelSpec(NamedTuple):
    """Everything that a load depends on. If a reload changes any of it, the model is loaded again."""

    name: str | None  # None if the config gives it no name, and the model's own is used
    source: str
    stamp: str | None  # changes when the model's files do; None for a hub name
    keywords: dict[str, Any]
    step_down: bool
    budget: int | None  # bytes, for all models together
    sharers: int  # how many models divide the budget; 0 if `edge.load` can be left to fit the board
    profiles: tuple[tuple[str, int], ...]  # each measured profile's path and mtime
    plain: bool = True  # it has no `load` or `defaults` of its own, so its source is a name for it too
    pulled: bool = False  # it is served only because it is on disk


@dataclass(eq=False)
class ServedModel:
    """The service's record of one model, loaded or not. Commands name it by `number`."""

    spec: ModelSpec
    number: int = field(default_factory=_numbers.__next__)
    size: Size | None = None
    about: ModelStatus | None = None  # as the worker last reported it; None until the first load
    loaded: bool = False
    sequences: int = 1
    grown: int = 0  # the enlarged context that a request asked for, or 0
    used: float = 0.0
    crashes: int = 0  # how many workers in a row have died while loading it
    expires: bool = False  # a client asked that it be unloaded once it is idle

    @property
    def name(self) -> str:
        source = self.spec.source
        return self.spec.name or (self.about.name if self.about and not on_hub(source) else source)

    @property
    def may_use_gpu(self) -> bool:
        """Before its first load, assume that it may: the board's profile could choose a GPU."""
        if self.about is None or self.about.settings is None:
            return self.spec.keywords.get("gpu") not in ("off", False)
        return any(self.about.settings[phase]["gpu_layers"] for phase in PHASES)

    @property
    def memory(self) -> int:
        """Bytes for the model with one full context, its prefix cache, vision tower and GPU copies."""
        if self.size is None:
            return 0
        size = self.size
        return size.at(self.grown or size.context) + (self._cache_mb() << 20) + size.tower + size.copies

    def context_for(self, asked: int | None) -> int:
        """The context that a request gets: what it asked for, capped by training and by the memory budget."""
        assert self.size
        size, budget = self.size, self.spec.budget
        most = min(size.trained, asked or size.context)
        if budget is not None and size.at(1) > size.fixed:
            room = budget - (self._cache_mb() << 20) - size.tower - size.copies
            most = bisect_right(range(1, most + 1), room, key=size.at)
        return min(asked or size.context, max(most, size.context))

    def serves(self, asked: int | None) -> bool:
        if not (self.loaded and self.size):
            return False
        return self.context_for(asked) <= (self.grown or self.size.context)

    def keywords(self, gpu: bool) -> dict[str, Any]:
        keywords = dict(self.spec.keywords)
        if self.grown:
            keywords["context"] = self.grown
        elif self.spec.pulled and self.size and "context" in keywords:
            keywords["context"] = self.size.context  # the config's, cut to what this model was trained on
        if self.spec.sharers and self.size:
            keywords["cache_mb"] = self._cache_mb()
            if self.size.experts_mb:
                keywords["experts_mb"] = self.size.experts_mb
        if not gpu:
            off = {"gpu": "off", "gpu_layers": 0}
            keywords |= off | {phase: (keywords.get(phase) or {}) | off for phase in PHASES}
        return keywords

    def over_budget(self) -> SettingsError | None:
        if self.spec.budget is None or self.memory <= self.spec.budget:
            return None
        return SettingsError(
            f"{self.name} needs {show_size(self.memory)} of memory, but the models may have only"
            f" {show_size(self.spec.budget)} (limits.memory_mb); lower its context or its cache_mb"
        )

    def set_loaded(self, report: Loaded) -> None:
        own = self.size.context if self.size and self.grown else report.size.context
        self.size, self.about = report.size._replace(context=own), report.about
        self.loaded, self.sequences, self.crashes = True, report.sequences, 0

    def status(self, default: bool) -> ModelStatus:
        about = replace(
            self.about or ModelStatus(name=""), name=self.name, default=default, loaded=self.loaded
        )
        if self.about is None or self.size is None:
            return about
        return replace(about, context=self.size.context, parameters=self.size.parameters, memory=self.memory)

    def _cache_mb(self) -> int:
        spec = self.spec
        if spec.keywords.get("cache") is False or (self.about and self.about.encodes):
            return 0
        if (given := spec.keywords.get("cache_mb")) is not None:
            return int(given)
        if self.size is None or spec.budget is None:
            return MOST_CACHE_MB
        spare = max(0, spec.budget - self.size.at(self.size.context))
        return usual_cache_mb(spare // max(1, spec.sharers), streamed=self.size.experts_mb > 0)


def specs_of(config: Config) -> list[ModelSpec]:
    """A spec for each configured model, the default first. This reads the disk."""
    given, models = config.limits.memory_mb, config.named_models()
    budget = board_memory().limit if given is None else given << 20
    sharers = len(models) if given or len(models) > 1 else 0
    files = sorted((state_dir() / "profiles").rglob("*.yaml"))
    profiles = tuple((str(file), file.stat().st_mtime_ns) for file in files if file.exists())
    return [
        ModelSpec(
            name,
            each.model,
            _stamp(each.model, *map(check(each.load).general.get, ("adapter", "draft", "mmproj"))),
            each.load | check(each.load).general,
            config.step_down,
            budget,
            sharers,
            profiles,
            plain=not isinstance(config.models.get(name or ""), NamedModel),
        )
        for name, each in models.items()
    ]


def pulled_specs(config: Config, default: ModelSpec) -> list[ModelSpec]:
    """A spec for each pulled model, if the config serves those. This reads the disk."""
    if not config.serve_pulled:
        return []
    load = config.load | check(config.load).general
    shared = default._replace(
        keywords={key: value for key, value in load.items() if key not in _FOR_ONE_MODEL},
        sharers=len(config.named_models()) + 1,
        plain=True,
        pulled=True,
    )
    return [
        shared._replace(name=each.name, source=each.source, stamp=_stamp(each.source)) for each in pulled()
    ]


def _source_key(name: str) -> str:
    return model_key(on_hub(name) or name)


def _stamp(*sources: str | None) -> str | None:
    with suppress(OSError, ValueError):  # loading the model will report the error
        names = map(resolve, filter(None, sources))
        return stamp_of([file for name in names for file in files_of(split_path(name)[0])])
    return None


class Catalogue:
    def __init__(self, specs: list[ModelSpec]) -> None:
        self.configured = [ServedModel(spec) for spec in specs]  # the default first
        self.pulled: list[ServedModel] = []
        self._known = {model.number: model for model in self.configured}  # with old ones still in use

    def __getitem__(self, number: int) -> ServedModel:
        return self._known[number]

    @property
    def default(self) -> ServedModel:
        return self.configured[0]

    @property
    def current(self) -> list[ServedModel]:
        return self.configured + self.pulled

    def named(self, name: str) -> ServedModel | None:
        """The closest match wins, and the config's models come before the pulled ones."""
        key, source = model_key(name), _source_key(name)
        for models in (self.configured, self.pulled):
            matches = itertools.chain(
                (each for each in models if each.name == name),
                (each for each in models if model_key(each.name) == key),
                (each for each in models if each.spec.plain and _source_key(each.spec.source) == source),
            )
            if model := next(matches, None):
                return model
        return None

    def set_pulled(self, specs: list[ModelSpec]) -> None:
        taken = {model_key(model.name) for model in self.configured}
        self.pulled = self._reusing(self.pulled, [s for s in specs if model_key(s.name or "") not in taken])

    def loaded(self) -> list[ServedModel]:
        return [model for model in self._known.values() if model.loaded]

    def models_for(self, specs: list[ModelSpec], renew: bool) -> list[ServedModel]:
        """The models for a new config. An unchanged one is reused and stays loaded, unless `renew`."""
        return self._reusing([] if renew else self.configured, specs)

    def _reusing(self, kept: list[ServedModel], specs: list[ModelSpec]) -> list[ServedModel]:
        models = [
            next((old for old in kept if old.spec == spec), None) or ServedModel(spec) for spec in specs
        ]
        self._known |= {model.number: model for model in models}
        return models

    def retire(self, in_use: Collection[ServedModel]) -> list[ServedModel]:
        """Remove and return the models that neither the current config nor `in_use` has."""
        staying = {*self.current, *in_use}
        gone = [model for model in self._known.values() if model not in staying]
        for model in gone:
            del self._known[model.number]
        return gone

    def evictions_for(
        self, model: ServedModel, memory: int, busy: Collection[ServedModel]
    ) -> list[ServedModel] | None:
        """The models to unload, least recently used first, so that `model` can have `memory` bytes.

        Returns None if it must wait for a busy model.
        """
        if model.loaded and model in busy:
            return None
        leaving, fits = self.room_for(model, memory, busy)
        return [model] * model.loaded + leaving if fits else None

    def room_for(
        self, model: ServedModel, memory: int, busy: Collection[ServedModel]
    ) -> tuple[list[ServedModel], bool]:
        """The other models to unload for that, of those that are idle, and whether they are enough."""
        leaving: list[ServedModel] = []
        staying = sorted((each for each in self.loaded() if each is not model), key=lambda each: each.used)
        budget = model.spec.budget
        while staying and budget is not None and memory + sum(each.memory for each in staying) > budget:
            if (idle := next((each for each in staying if each not in busy), None)) is None:
                return leaving, False
            staying.remove(idle)
            leaving.append(idle)
        return leaving, True

    def capacity(self, model: ServedModel) -> int:
        """How many replies the model can generate at once, each with a full context."""
        size, budget, loaded = model.size, model.spec.budget, self.loaded()
        shares = model.spec.sharers or any(each.spec.pulled for each in loaded)
        if not (model.loaded and shares and size and size.per_token and budget):
            return model.sequences
        free = max(0, budget - sum(each.memory for each in loaded)) // len(loaded)
        return min(model.sequences, 1 + free // (size.per_token * (model.grown or size.context)))

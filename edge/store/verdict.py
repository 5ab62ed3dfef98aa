"""Decides whether a model fits in this board's memory, and refuses one that doesn't."""

import logging
from dataclasses import replace
from functools import cached_property

from edge.board.memory import board_memory, show_size
from edge.config.schema import RequestedSettings
from edge.errors import ModelError, SettingsError, UnsupportedError
from edge.models.adapters import packed_size
from edge.store.advice import advice
from edge.store.drafts import draft_memory
from edge.store.estimate import PYTHON, MemoryEstimate, cached_estimate, estimate_memory
from edge.store.locate import ModelFiles
from edge.store.preview import preview
from edge.store.profiled import from_profiles

log = logging.getLogger(__name__)

# Of the memory that streamed experts could have, one share is left to further sequences, and as a margin:
# unlike mapped weights, the experts' cache can't be reclaimed by the kernel. Another is left to the prefix
# cache, unless the settings give its size. That matters here, since each step of a prefill reads the disk.
_LEFT_OVER = 1 / 8


class Verdict:
    """The memory that a model needs with the requested settings, beside what this board allows.

    The estimate is made on first use, so a model that can't be estimated still loads when there is no limit.
    """

    def __init__(
        self,
        files: ModelFiles,
        requested: RequestedSettings,
        use_cache: bool = True,
        share: int | None = None,
    ) -> None:
        """`share` is the bytes that a daemon gives its models. It bounds only the cache of experts."""
        self.memory = board_memory()
        self._requested = requested
        self._asked, self._share = requested.general, share
        self._files, self._engine, self._use_cache = files, requested.general.get("engine"), use_cache
        self._context, self.kv = from_profiles(files.source, self._asked, "context", "kv")

    @cached_property
    def mapped(self) -> MemoryEstimate:
        """With all the experts in memory."""
        files = self._files
        base = (cached_estimate if self._use_cache else estimate_memory)(files, self.kv, self._engine)
        if files.adapter:
            base = replace(base, weights=base.weights + packed_size(files.adapter))
        if files.draft and base.engine == "native":
            weights, working = draft_memory(files.draft)
            base = replace(base, weights=base.weights + weights, working=base.working + working)
        return base

    @cached_property
    def estimate(self) -> MemoryEstimate:
        """As the model will run."""
        return self.mapped.streamed(self.experts_mb << 20) if self.experts_mb else self.mapped

    @property
    def smallest(self) -> MemoryEstimate:
        """With as few experts in memory as the settings allow."""
        return self.mapped.streamed() if self._asked_experts_mb is None else self.estimate

    @cached_property
    def experts_mb(self) -> int:
        """The budget of the cache of experts, or 0 if they are not read from disk."""
        sizes, asked = self.mapped.experts, self._asked_experts_mb
        least = -(-sizes.least >> 20)
        if asked is not None:
            if 0 < asked < least:
                raise SettingsError(
                    f"experts_mb is {asked}, but {self._files.source.name} needs at least {least}"
                )
            return asked
        limit, available, _ = self.memory
        # Python is running already, so its share is missing from `available`.
        free = None if limit is None or available is None else available + PYTHON
        usable = min((each for each in (limit, free, self._share) if each is not None), default=None)
        if usable is None or sizes.total <= sizes.least or self.mapped.total(self.context) <= usable:
            return 0
        room = usable - self.smallest.total(self.context) - (self._asked.get("cache_mb", 0) << 20)
        shares = 2 if self._asked.get("cache", True) and "cache_mb" not in self._asked else 1
        return max(least, sizes.least + sizes.borrowed + int(max(0, room) * (1 - shares * _LEFT_OVER)) >> 20)

    @cached_property
    def _asked_experts_mb(self) -> int | None:
        asked: int | None = (
            from_profiles(self._files.source, self._asked, "experts_mb")[0]
            if self.mapped.experts.total
            else 0
        )
        return asked

    @property
    def context(self) -> int:
        return min(self._context, self.mapped.trained)

    @property
    def total(self) -> int:
        return self.estimate.total(self.context)

    @property
    def spare(self) -> int | None:
        """The bytes that the model leaves over: negative if it doesn't fit, and None if there is no limit."""
        return None if self.memory.limit is None else self.memory.limit - self.total

    def without_draft(self) -> "Verdict":
        return Verdict(replace(self._files, draft=None), self._requested, self._use_cache, self._share)

    def enforce(self) -> None:
        if (limit := self.memory.limit) is not None and self.total > limit:
            if draft := self._files.draft:
                self.without_draft().enforce()
                raise SettingsError(
                    f"{self._files.source.name} with the draft {draft.source.name} needs"
                    f" {show_size(self.total)} of memory at a context of {self.context}, but"
                    f" {self.memory.cause} allows {show_size(limit)}. It would fit with draft off."
                )
            estimate = self.estimate
            about = "" if estimate.engine == "native" else "about "
            streamed = " with its experts on disk" if self.experts_mb else ""
            ways = advice(self._files, self.mapped, self.context, self.kv, limit, self._asked_experts_mb)
            raise SettingsError(
                f"{self._files.source.name} ({estimate.quant}) needs {about}{show_size(self.total)} of memory"
                f" at a context of {self.context}{streamed}, but {self.memory.cause} allows"
                f" {show_size(limit)}. {ways}. To load it anyway, set EDGE_MEMORY=unlimited."
            )


def check_fit(files: ModelFiles, requested: RequestedSettings) -> Verdict:
    """Refuse a model that doesn't fit. A hub model is downloaded, unless its headers already rule it out."""
    limit, remote = board_memory().limit, files.to_download
    # A download of less than half the memory fits at some context, so it is not worth a preview.
    if limit is not None and remote and (remote.size or limit) > limit / 2:
        try:
            with preview(remote) as headers:
                Verdict(headers, requested, use_cache=False).enforce()
        except UnsupportedError:
            raise
        except (ModelError, OSError, ArithmeticError):
            log.debug("the headers don't tell whether it fits; the whole files will", exc_info=True)
    verdict = Verdict(files, requested)
    if files.draft and "draft" not in requested.general and (verdict.spare or 0) < 0:
        log.warning("the profile's draft, %s, is left out, since it doesn't fit", files.draft.source.name)
        verdict, files.draft = verdict.without_draft(), None
    verdict.enforce()
    available = verdict.memory.available
    # Python and its libraries are running already, so their share is missing from `available`.
    if limit is not None and available is not None and verdict.total > available + verdict.estimate.program:
        log.warning(
            "%s needs up to %s of memory, but other programs leave only %s, so it may run very slowly",
            *(files.source.name, show_size(verdict.total), show_size(available)),
        )
    return verdict

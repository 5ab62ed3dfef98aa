"""The service's counters and speeds, and the log's lines about each request."""

import logging
from collections import Counter

from edge.daemon.service.job_queue import QueuedJob
from edge.errors import EdgeError
from edge.protocol.reply import Piece, Vectors
from edge.protocol.status import Counters

log = logging.getLogger(__name__)

_MIN_TIMED_TOKENS = 8  # a shorter prefill measures overhead more than speed


class Metrics:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.restarts = 0
        self.prefill_speed: float | None = None
        self.decode_speed: float | None = None
        self._prompt = self._cached = self._completion = self._drafted = self._accepted = 0

    def record(self, entry: QueuedJob, last: Piece | EdgeError, now: float, logged: bool) -> None:
        outcome, sizes = last.code if isinstance(last, EdgeError) else str(last.finish_reason), ""
        self.outcomes[outcome] += 1
        if isinstance(last, Piece) and (usage := last.usage):
            self._prompt += usage.prompt_tokens
            self._cached += usage.cached_tokens
            self._completion += usage.completion_tokens
            self._drafted += usage.drafted_tokens
            self._accepted += usage.accepted_tokens
            sizes = (
                f", {usage.prompt_tokens} + {usage.completion_tokens} tokens, {usage.cached_tokens} cached"
            )
            if last.focus:
                sizes += f", focus: {last.focus.reason} {last.focus.tools}"
            first = now if not (entry.sent_tokens or entry.job.request.sent) else entry.first_token
            if first and entry.started and outcome != "cancelled":
                prefilled = usage.prompt_tokens - usage.cached_tokens
                if prefilled >= _MIN_TIMED_TOKENS and first > entry.started:
                    self.prefill_speed = prefilled / (first - entry.started)
                if usage.completion_tokens > 1 and now > first:
                    self.decode_speed = (usage.completion_tokens - 1) / (now - first)
        client, seconds = entry.job.client, now - entry.accepted
        for warning in last.warnings if isinstance(last, Piece) else entry.job.request.warnings:
            log.warning("%r asked %s: %s", client, entry.model.name, warning)
        if isinstance(last, Vectors) and last.truncated:
            log.warning("%r asked %s: %d texts were cut", client, entry.model.name, len(last.truncated))
        if logged:
            log.info("%r asked %s: %s%s, %.2f s", client, entry.model.name, outcome, sizes, seconds)

    def counters(self) -> Counters:
        return Counters(
            requests=dict(self.outcomes),
            prompt_tokens=self._prompt,
            cached_tokens=self._cached,
            completion_tokens=self._completion,
            drafted_tokens=self._drafted,
            accepted_tokens=self._accepted,
            worker_restarts=self.restarts,
        )

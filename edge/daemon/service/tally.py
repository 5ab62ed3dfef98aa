"""Counts what the service has done."""

import logging
from collections import Counter

from edge.daemon.service.tickets import Ticket
from edge.errors import EdgeError
from edge.protocol.reply import Piece
from edge.protocol.status import Counters

log = logging.getLogger(__name__)

_TIMED = 8  # fewer tokens say more of the overhead than of the speed


class Tally:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.restarts = 0
        self.prefill_speed: float | None = None
        self.decode_speed: float | None = None
        self._prompt = self._cached = self._completion = 0

    def ended(self, ticket: Ticket, last: Piece | EdgeError, now: float, logged: bool) -> None:
        outcome, sizes = last.code if isinstance(last, EdgeError) else str(last.finish_reason), ""
        self.outcomes[outcome] += 1
        if isinstance(last, Piece) and (usage := last.usage):
            self._prompt += usage.prompt_tokens
            self._cached += usage.cached_tokens
            self._completion += usage.completion_tokens
            sizes = f", {usage.prompt_tokens} + {usage.completion_tokens} tokens"
            first = now if not (ticket.told or ticket.job.request.sent) else ticket.first_token
            if first and ticket.started and outcome != "cancelled":
                if (read := usage.prompt_tokens - usage.cached_tokens) >= _TIMED and first > ticket.started:
                    self.prefill_speed = read / (first - ticket.started)
                if usage.completion_tokens > 1 and now > first:
                    self.decode_speed = (usage.completion_tokens - 1) / (now - first)
        if logged:
            client, seconds = ticket.job.client, now - ticket.accepted
            log.info("%r asked %s: %s%s, %.2f s", client, ticket.slot.name, outcome, sizes, seconds)

    def counters(self) -> Counters:
        return Counters(
            requests=dict(self.outcomes),
            prompt_tokens=self._prompt,
            cached_tokens=self._cached,
            completion_tokens=self._completion,
            worker_restarts=self.restarts,
        )

"""Decides what the worker loads and runs, and what its reports and deaths mean. No threads, and no I/O."""

import itertools
import logging
import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from edge.daemon.config import Config
from edge.daemon.requests import Event, Job, Pinned, Progress
from edge.daemon.service.catalogue import Catalogue, Slot
from edge.daemon.service.tally import Tally
from edge.daemon.service.tickets import Ticket, Tickets
from edge.daemon.worker import messages as m
from edge.errors import EdgeError, ModelError
from edge.protocol.errors import CrashError, UnavailableError, WrongModelError
from edge.protocol.reply import Piece, Usage

log = logging.getLogger(__name__)

PARALLEL = 4  # replies in a step; four rows cost little more than one
STREAM_INTERVAL, WHOLE_INTERVAL = 0.05, 0.25  # seconds for which the worker gathers a reply's pieces
SUSPECT = 2  # deaths after which a job runs alone, so that the next is known to be its own
RETRY = 10.0  # seconds between attempts at a default model that no longer loads


@dataclass
class Trial:
    """A config that takes effect once its default model has loaded, and has accepted its options."""

    config: Config
    slots: list[Slot]
    options: dict[str, dict[str, Any]]
    outcome: Future[None] = field(default_factory=Future)


class Dispatcher:
    def __init__(self, config: Config, catalogue: Catalogue) -> None:
        self.config, self.catalogue = config, catalogue
        self.tickets = Tickets()
        self.tally = Tally()
        self.trial: Trial | None = None
        self.unready: str | None = "the daemon is still loading its model"
        self.chore: m.Chore | None = None
        self.gpu = True
        self.step_down = 0
        self.events: list[tuple[Job, Event]] = []  # for the caller to deliver, in order
        self._retry_at = math.inf  # until a first trial has passed
        self._numbers = itertools.count()
        self._open: dict[int, Ticket] = {}
        self._orders: list[m.Order] = []

    @property
    def parallel(self) -> int:
        places = sum(map(self.catalogue.places, self.catalogue.current))
        return self.config.limits.parallel or min(PARALLEL, places)

    def is_open(self, number: int) -> bool:
        return number in self._open

    def advance(self, now: float, send: Callable[[m.Order], None] | None) -> None:
        """Do whatever has become possible. `send` is None while there is no worker."""
        self._cancel(now)
        before = None
        while before != len(self.tickets):  # a job that is refused leaves its place to the next
            before = len(self.tickets)
            self.tickets.fill(self.parallel)
            if send:
                self._work(now)
        if send and self.chore:  # a load may take an hour, and its jobs' places are lent out meanwhile
            self.tickets.fill(self.parallel, lambda ticket: ticket.slot.serves(ticket.job.request.context))
            self._work(now)
        orders, self._orders = self._orders, []
        if send:
            for order in orders:
                send(order)

    def end(self, ticket: Ticket, last: Piece | EdgeError, now: float) -> None:
        self.tally.ended(ticket, last, now, self.config.log_requests)
        self._withdraw(ticket)
        self.tickets.remove(ticket)
        self.events.append((ticket.job, last))

    def receive(self, report: m.Report, now: float) -> None:
        match report:
            case m.Told(number, event) if ticket := self._open.get(number):
                self._told(ticket, event, now)
            case m.Opened(number) if ticket := self._open.get(number):
                ticket.opening = None
            case m.Pulse(models, level):
                self.step_down = level
                for slot in self.catalogue.loaded():
                    slot.about = models.get(slot.number, slot.about)
            case m.Measured() | m.Loaded() | m.Checked() | m.Failed():
                self._answered(self.catalogue[report.slot], report, now)

    def lose(self, how: str, now: float) -> None:
        """The worker is gone. Nobody knows which job was the cause, so all that were at work are blamed."""
        opening = [ticket for ticket in self._open.values() if ticket.opening is not None]
        blamed = [ticket for ticket in self._open.values() if ticket.started is not None] + opening[:1]
        chore, self.chore, self.step_down = self.chore, None, 0
        self._open.clear()
        for ticket in self.tickets:
            ticket.forget_worker()
            ticket.deaths += ticket in blamed
        for slot in self.catalogue.loaded():
            slot.loaded = False
        loading = self.catalogue[chore.slot] if chore else None
        if loading:
            loading.deaths += 1
        self._give_up(how, loading, now)
        self._orders.clear()

    def abort(self, error: EdgeError, now: float) -> None:
        for ticket in self.tickets:
            self.end(ticket, error, now)
        if self.trial:
            self._end_trial(error)

    def pardon(self) -> None:
        """The deaths so far had another cause."""
        for each in (*self.tickets, *self.catalogue.current, *(self.trial.slots if self.trial else ())):
            each.deaths = 0

    def _give_up(self, how: str, slot: Slot | None, now: float) -> None:
        times = f"{SUSPECT + 1} times in a row; the last time it {how}"
        for ticket in self.tickets:
            if ticket.deaths > SUSPECT:
                self.end(ticket, CrashError(f"the engine failed on this request {times}"), now)
        if slot and slot.deaths > SUSPECT:
            self._fail(slot, ModelError(f"the engine failed while loading {slot.name} {times}"), now)

    def _cancel(self, now: float) -> None:
        for ticket in self.tickets:
            if not ticket.job.cancelled.is_set() or ticket.cancelling:
                continue
            if ticket.started is not None and ticket.number is not None:
                ticket.cancelling = True
                self._orders.append(m.Cancel(ticket.number))
            else:
                about = ticket.slot.about or self.catalogue.default.about
                usage = Usage(prompt_tokens=0, cached_tokens=0, completion_tokens=len(ticket.told))
                self.end(
                    ticket, Piece("", [], "cancelled", usage, engine=about.engine if about else None), now
                )

    def _work(self, now: float) -> None:
        in_use = [ticket.slot for ticket in self.tickets] + (self.trial.slots if self.trial else [])
        for slot in self.catalogue.retire(in_use + ([self.catalogue[self.chore.slot]] if self.chore else [])):
            self._unload(slot)
        if suspect := next((ticket for ticket in self.tickets if ticket.deaths >= SUSPECT), None):
            for other in list(self._open.values()):
                if other is not suspect:
                    self._withdraw(other)
            self._run(suspect, now)
            return
        if self._bring_up(now):
            for ticket in self.tickets.placed[:]:
                if not self._run(ticket, now):
                    break  # later jobs would keep the memory that this one waits for
        for ticket in self.tickets:
            # A wrong request is refused without waiting. A conversation's prompt is known only at its turn.
            waits = ticket.number is None and ticket.conversation is None
            if waits and ticket.slot.serves(ticket.job.request.context):
                self._begin(ticket, now)
        missing = self.unready or not self.catalogue.loaded()
        if missing and not self.trial and now >= self._retry_at:
            self._prepare(self.catalogue.default, None, now)

    def _bring_up(self, now: float) -> bool:
        """Returns False while a trial waits for jobs to end."""
        if self.trial is None or self.chore:
            return True
        slot = self.trial.slots[0]
        if not slot.loaded:
            return self._prepare(slot, None, now)
        self._ask(m.Check(slot.number, self.trial.options))
        return True

    def _run(self, ticket: Ticket, now: float) -> bool:
        """Returns False if it waits for other jobs to end, to free memory."""
        slot, context = ticket.slot, ticket.job.request.context
        if ticket.started is not None or ticket not in self.tickets:
            return True
        if not slot.serves(context):
            return self._prepare(slot, context, now)
        running = [each.slot for each in self._open.values() if each.started is not None]
        fits = self.config.limits.parallel or running.count(slot) < self.catalogue.places(slot)
        if fits and len(running) < self.parallel:
            if ticket.number is None:
                self._begin(ticket, now)
            if ticket.number is not None:
                ticket.started = slot.used = now
                self._orders.append(m.Start(ticket.number))
        return True

    def _prepare(self, slot: Slot, context: int | None, now: float) -> bool:
        """Take the next step towards having a model loaded. Returns False if that must wait for jobs."""
        if self.chore:
            return True
        if slot.size is None and (slot.spec.sharers or self.catalogue.loaded()):
            self._ask(m.Measure(slot.number, slot.spec.source, slot.keywords(self.gpu)))
            return True
        grown, memory = slot.grown, slot.memory
        if slot.size and (wanted := slot.context_for(context)) > (grown or slot.size.context):
            grown, memory = wanted, memory + slot.size.per_token * (wanted - (grown or slot.size.context))
        busy = [ticket.slot for ticket in self._open.values() if ticket.started is not None]
        leaving = self.catalogue.making_way(slot, memory, busy)
        if leaving is None:
            return False
        for each in leaving:
            self._unload(each)
        slot.grown = grown
        self._ask(m.Load(slot.number, slot.spec.source, slot.keywords(self.gpu), slot.spec.step_down))
        return True

    def _ask(self, chore: m.Chore) -> None:
        self.chore = chore
        self._orders.append(chore)

    def _unload(self, slot: Slot) -> None:
        for ticket in list(self._open.values()):
            if ticket.slot is slot:
                self._withdraw(ticket)
        if slot.loaded:
            log.info("unloading %s", slot.name)
            self._orders.append(m.Unload(slot.number))
        slot.loaded, slot.grown = False, 0

    def _begin(self, ticket: Ticket, now: float) -> None:
        job, slot, request = ticket.job, ticket.slot, ticket.job.request
        assert slot.about and slot.about.engine and slot.about.fingerprint
        engine, fingerprint = slot.about.engine, slot.about.fingerprint
        if request.fingerprint not in (None, fingerprint):
            self.end(ticket, WrongModelError(f"{slot.name} has the fingerprint {fingerprint} here"), now)
            return
        if job.pinned and ticket.told and job.pinned.fingerprint != fingerprint:
            self.end(ticket, UnavailableError("the engine restarted with a changed model; ask again"), now)
            return
        context = slot.context_for(request.context)
        job.pinned = Pinned(
            slot.name, engine, fingerprint, context, ticket.seed, ticket.date, ticket.reasoning
        )
        ticket.number, ticket.opening = next(self._numbers), now
        self._open[ticket.number] = ticket
        options = {"seed": ticket.seed, "date": ticket.date, "context": context, "truncate": request.truncate}
        options["sent"] = [*request.sent, *ticket.told]
        interval = STREAM_INTERVAL if request.stream else WHOLE_INTERVAL
        progress = request.progress and not ticket.told
        self._orders.append(m.Open(ticket.number, slot.number, ticket.request, options, progress, interval))

    def _withdraw(self, ticket: Ticket) -> None:
        if ticket.number is not None:
            del self._open[ticket.number]
            self._orders.append(m.Cancel(ticket.number))
        ticket.forget_worker()

    def _told(self, ticket: Ticket, event: Event, now: float) -> None:
        if isinstance(event, EdgeError) or (isinstance(event, Piece) and event.finish_reason):
            assert ticket.number is not None
            del self._open[ticket.number]
            ticket.number, ticket.slot.used = None, now
            self.end(ticket, event, now)
            return
        if not isinstance(event, Progress):
            if not ticket.told and not ticket.job.request.sent:
                ticket.first_token = now
            ticket.told += event.tokens
            ticket.deaths = 0
        self.events.append((ticket.job, event))

    def _answered(self, slot: Slot, report: m.Measured | m.Loaded | m.Checked | m.Failed, now: float) -> None:
        chore, self.chore = self.chore, None
        if isinstance(report, m.Failed) and isinstance(chore, m.Check):
            self._end_trial(report.error)
        elif isinstance(report, m.Failed):
            self._fail(slot, report.error, now)
        elif isinstance(report, m.Checked):
            self._end_trial(None)
        elif isinstance(report, m.Measured):
            slot.size = report.size
            if slot.spec.sharers and (error := slot.over_budget()):
                slot.size = None
                self._fail(slot, error, now)
        else:
            slot.take(report)
            slot.used = now
            if not (self.trial and slot is self.trial.slots[0]):
                log.info("loaded %s, with a context of %d tokens", slot.name, report.about.context)
                if slot is self.catalogue.default:
                    self.unready = None

    def _end_trial(self, error: EdgeError | None) -> None:
        trial, self.trial = self.trial, None
        assert trial
        if error:
            trial.outcome.set_exception(error)
        else:
            self.config, self.catalogue.current = trial.config, trial.slots
            self.unready, self._retry_at = None, 0.0
            trial.outcome.set_result(None)

    def _fail(self, slot: Slot, error: EdgeError, now: float) -> None:
        """If it was a larger context that failed, only the jobs that need one do."""
        grown, slot.grown, slot.deaths = slot.grown, 0, 0
        for ticket in self.tickets:
            larger = slot.size and slot.context_for(ticket.job.request.context) > slot.size.context
            if ticket.slot is slot and (larger or not grown):
                self.end(ticket, error, now)
        if self.trial and slot is self.trial.slots[0]:
            self._end_trial(error)
            return
        log.error("%s can't be loaded: %s", slot.name, error)
        if slot is self.catalogue.default and not grown:
            self.unready, self._retry_at = f"the daemon can't load its model: {error}", now + RETRY

"""The queue of accepted jobs, which is fair between clients."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from edge.daemon.requests import Job
from edge.daemon.service.catalogue import ServedModel


@dataclass(eq=False)
class QueuedJob:
    """An accepted job, with all that a new worker needs to resume its reply after a crash."""

    job: Job
    model: ServedModel
    request: bytes  # its prompt and options, pickled
    seed: int
    date: str
    reasoning: bool | None
    focus: bool
    conversation: str | None
    accepted: float
    image_bytes: int = 0
    sent_tokens: list[int] = field(default_factory=list)  # already passed to the listener
    crashes: int = 0  # how many workers have died while running it, since its last token

    # Its state in the current worker.
    number: int | None = None
    opening: float | None = None  # when `Open` was sent, until the worker answers
    started: float | None = None
    first_token: float | None = None
    cancelling: bool = False

    @property
    def encodes(self) -> bool:
        return self.job.request.encodes

    def reset_worker_state(self) -> None:
        self.number = self.opening = self.started = self.first_token = None
        self.cancelling = False


class JobQueue:
    """Serves clients round robin. Each client's jobs start in order, as do a conversation's turns."""

    def __init__(self) -> None:
        self.running: list[QueuedJob] = []  # in the order they got a place
        self._all: dict[QueuedJob, None] = {}  # oldest first
        self._clients: dict[str, int] = {}  # each client's number of jobs, in round-robin order

    def __iter__(self) -> Iterator[QueuedJob]:
        return iter(list(self._all))

    def __contains__(self, entry: QueuedJob) -> bool:
        return entry in self._all

    def __len__(self) -> int:
        return len(self._all)

    def add(self, entry: QueuedJob) -> None:
        self._all[entry] = None
        self._clients[entry.job.client] = self._clients.get(entry.job.client, 0) + 1

    def remove(self, entry: QueuedJob) -> None:
        client = entry.job.client
        del self._all[entry]
        self._clients[client] -= 1
        if entry in self.running:
            self.running.remove(entry)
            self._move_to_back(client)
        if not self._clients[client]:
            del self._clients[client]

    def fill(self, capacity: int, counts: Callable[[QueuedJob], bool] = lambda entry: True) -> None:
        """Let waiting jobs run, up to `capacity`, starting with the client that has the fewest running.

        Jobs for which `counts` is false are not started, and don't count against the capacity.
        """
        while sum(map(counts, self.running)) < capacity and (heads := self._heads(counts)):
            held = Counter(entry.job.client for entry in self.running)
            client = min((each for each in self._clients if each in heads), key=held.__getitem__)
            self.running.append(heads[client])
            self._move_to_back(client)

    def evictable_for(self, client: str, encodes: bool) -> QueuedJob | None:
        """The job to drop from a full queue to make room for `client`, if any.

        Of the jobs of its kind, it is the newest waiting one of the client with the most, provided that is at
        least two more.
        """
        alike = [entry for entry in reversed(self._all) if entry.encodes == encodes]
        counts = Counter(entry.job.client for entry in alike)
        waiting = [entry for entry in alike if entry not in self.running]
        entry = max(waiting, key=lambda each: counts[each.job.client], default=None)
        enough = entry and counts[entry.job.client] >= counts[client] + 2
        return entry if enough else None

    def _heads(self, counts: Callable[[QueuedJob], bool]) -> dict[str, QueuedJob]:
        heads: dict[str, QueuedJob] = {}
        taken = set()
        for entry in self._all:
            if entry not in self.running and entry.conversation not in taken and counts(entry):
                heads.setdefault(entry.job.client, entry)
            if entry.conversation is not None:
                taken.add(entry.conversation)
        return heads

    def _move_to_back(self, client: str) -> None:
        self._clients[client] = self._clients.pop(client)

"""The accepted jobs, and whose turn it is."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from edge.daemon.requests import Job
from edge.daemon.service.catalogue import ServedModel


@dataclass(eq=False)
class QueuedJob:
    """All that is needed to make a job's reply again, in another worker."""

    job: Job
    model: ServedModel
    request: bytes  # its prompt and options, pickled
    seed: int
    date: str
    reasoning: bool | None
    conversation: str | None
    accepted: float
    sent_tokens: list[int] = field(default_factory=list)  # the tokens that the listener has heard
    crashes: int = 0  # of workers that it was at work in, since its last token

    # In the present worker.
    number: int | None = None
    opening: float | None = None  # since when the worker has been asked to check it
    started: float | None = None
    first_token: float | None = None
    cancelling: bool = False

    def reset_worker_state(self) -> None:
        self.number = self.opening = self.started = self.first_token = None
        self.cancelling = False


class JobQueue:
    """Clients take turns, and each client's jobs start in order. So do the turns of a conversation."""

    def __init__(self) -> None:
        self.running: list[
            QueuedJob
        ] = []  # those that have one of the places at work, in the order they got it
        self._all: dict[QueuedJob, None] = {}  # oldest first
        self._clients: dict[str, int] = {}  # how many each has; the one whose turn is next comes first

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
        """A free place goes to the client that has the fewest. Only jobs that count take or get one."""
        while sum(map(counts, self.running)) < capacity and (heads := self._heads(counts)):
            held = Counter(entry.job.client for entry in self.running)
            client = min((each for each in self._clients if each in heads), key=held.__getitem__)
            self.running.append(heads[client])
            self._move_to_back(client)

    def evictable_for(self, client: str) -> QueuedJob | None:
        """In a full queue, the newest waiting job of a client that has at least two more than this one."""
        waiting = [entry for entry in reversed(self._all) if entry not in self.running]
        entry = max(waiting, key=lambda each: self._clients[each.job.client], default=None)
        enough = entry and self._clients[entry.job.client] >= self._clients.get(client, 0) + 2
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

"""The accepted jobs, and whose turn it is."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from edge.daemon.requests import Job
from edge.daemon.service.catalogue import Slot


@dataclass(eq=False)
class Ticket:
    """All that is needed to make a job's reply again, in another worker."""

    job: Job
    slot: Slot
    request: bytes  # its prompt and options, pickled
    seed: int
    date: str
    reasoning: bool | None
    conversation: str | None
    accepted: float
    told: list[int] = field(default_factory=list)  # the tokens that the listener has heard
    deaths: int = 0  # of workers that it was at work in, since its last token

    # In the present worker.
    number: int | None = None
    opening: float | None = None  # since when the worker has been asked to check it
    started: float | None = None
    first_token: float | None = None
    cancelling: bool = False

    def forget_worker(self) -> None:
        self.number = self.opening = self.started = self.first_token = None
        self.cancelling = False


class Tickets:
    """Clients take turns, and each client's jobs start in order. So do the turns of a conversation."""

    def __init__(self) -> None:
        self.placed: list[Ticket] = []  # those that have one of the places at work, in the order they got it
        self._all: dict[Ticket, None] = {}  # oldest first
        self._clients: dict[str, int] = {}  # how many each has; the one whose turn is next comes first

    def __iter__(self) -> Iterator[Ticket]:
        return iter(list(self._all))

    def __contains__(self, ticket: Ticket) -> bool:
        return ticket in self._all

    def __len__(self) -> int:
        return len(self._all)

    def add(self, ticket: Ticket) -> None:
        self._all[ticket] = None
        self._clients[ticket.job.client] = self._clients.get(ticket.job.client, 0) + 1

    def remove(self, ticket: Ticket) -> None:
        client = ticket.job.client
        del self._all[ticket]
        self._clients[client] -= 1
        if ticket in self.placed:
            self.placed.remove(ticket)
            self._send_back(client)
        if not self._clients[client]:
            del self._clients[client]

    def fill(self, places: int, counts: Callable[[Ticket], bool] = lambda ticket: True) -> None:
        """A free place goes to the client that has the fewest. Only jobs that count take or get one."""
        while sum(map(counts, self.placed)) < places and (heads := self._heads(counts)):
            held = Counter(ticket.job.client for ticket in self.placed)
            client = min((each for each in self._clients if each in heads), key=held.__getitem__)
            self.placed.append(heads[client])
            self._send_back(client)

    def yielding_to(self, client: str) -> Ticket | None:
        """In a full queue, the newest waiting job of a client that has at least two more than this one."""
        waiting = [ticket for ticket in reversed(self._all) if ticket not in self.placed]
        ticket = max(waiting, key=lambda each: self._clients[each.job.client], default=None)
        enough = ticket and self._clients[ticket.job.client] >= self._clients.get(client, 0) + 2
        return ticket if enough else None

    def _heads(self, counts: Callable[[Ticket], bool]) -> dict[str, Ticket]:
        heads: dict[str, Ticket] = {}
        taken = set()
        for ticket in self._all:
            if ticket not in self.placed and ticket.conversation not in taken and counts(ticket):
                heads.setdefault(ticket.job.client, ticket)
            if ticket.conversation is not None:
                taken.add(ticket.conversation)
        return heads

    def _send_back(self, client: str) -> None:
        self._clients[client] = self._clients.pop(client)

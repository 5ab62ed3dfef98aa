"""What generation needs from an engine."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase

Mask = NDArray[np.uint32]  # a bit for each token, set if it is allowed


class Run(NamedTuple):
    """Tokens to append to one sequence."""

    sequence: int
    tokens: Sequence[int]
    logits: int  # how many of the last tokens want logits
    # The native engine alone takes the rest.
    hidden_states: int = 0  # how many of the last tokens want the output head's input
    # In place of embeddings: some, by their index in `tokens`, or an array with a row for every token.
    vectors: Mapping[int, NDArray[np.float32]] | NDArray[np.float32] | None = None
    causal: bool = True  # if not, each of these tokens attends to all the others too
    tentative: int = 0  # how many of the sequence's last positions `truncate` may take back afterwards
    # For each token, what each axis of a rope adds to its position.
    rope_shifts: Sequence[Sequence[int]] | NDArray[np.int64] = ()


class Engine(Protocol):
    """Holds weights and the state of sequences. One thread at a time may call it."""

    name: str
    isa: str
    kv: str
    context: int  # the most tokens in one sequence
    vocabulary: int
    fingerprint: str
    recurrent: bool  # its sequences can't be cut back, except by a run's `tentative` positions
    endless: bool  # it has no cache, so a longer sequence costs no memory
    losses: int  # how often every sequence has been emptied, because a GPU was lost

    def open(self) -> int:
        """Start an empty sequence. Raises `RequestError` if none is free."""

    def room(self) -> int:
        """How many more sequences can be opened and filled to the context."""

    def fork(self, sequence: int) -> int:
        """Start a sequence that shares this one's state so far."""

    def truncate(self, sequence: int, length: int) -> None:
        """Forget all but the first `length` tokens.

        A recurrent model may refuse to keep only some, and one with sliding windows to go back by more than
        MAX_BATCH tokens.
        """

    def release(self, sequence: int) -> None: ...

    def step(self, runs: Sequence[Run], phase: Phase) -> NDArray[np.float32]:
        """Run at most MAX_BATCH tokens, from distinct sequences.

        Returns the wanted logits in order, [rows, vocabulary], in memory that the next step reuses.
        After a `DeviceError`, every sequence is empty, and the engine runs on the CPU.
        """

    def close(self) -> None: ...

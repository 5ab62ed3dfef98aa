"""What each part of a decode step costs, by its rows, and on which threads it runs soonest."""

from collections.abc import Sequence

from edge._core import lib
from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.sketch import Sketch
from edge.generation.speculation.costs import Case, Costs

MAX_ROWS: int = lib.EDGE_MAX_TENTATIVE  # in a step with draft tokens, and in a pass that confirms tokens
_ASSUMED_BANDWIDTH = 10e9  # bytes a second, until something has been timed
_HOPED_ROW = 0.05  # what a further row is first taken to add, on decode's threads
_HOPED_THREADS = 1.06  # and what prefill's threads are first taken to cost, for one row


def decode_phases(prefill: Phase, decode: Phase) -> tuple[Phase, ...]:
    """A board often decodes fastest on fewer threads than it prefills on, but several rows need them all."""
    more_threads = prefill.threads > decode.threads and not (prefill.gpu_layers or decode.gpu_layers)
    return (decode, prefill) if more_threads else (decode,)


class StepCosts:
    def __init__(
        self,
        engine: NativeEngine,
        sketch: Sketch | None,
        prefill: Phase,
        decode: Phase,
        row_costs: Sequence[Sequence[float]] = (),
    ) -> None:
        """`row_costs` are measured ones for each of the `decode_phases`, to start from."""
        self.settings, self.phases = (prefill, decode), decode_phases(prefill, decode)
        factors = {
            (index, rows): _HOPED_THREADS**index + _HOPED_ROW * (rows - 1) * decode.threads / phase.threads
            for index, phase in enumerate(self.phases)
            for rows in range(1, MAX_ROWS + 1)
        }
        head = engine.head_bytes
        self.layers = Costs((engine.bytes_per_token - head) / _ASSUMED_BANDWIDTH, factors)
        if len(row_costs) >= len(self.phases):
            self.layers.start_from({(index, rows): row_costs[index][rows - 1] for index, rows in factors})
        self.head = Costs(head / _ASSUMED_BANDWIDTH, factors)
        self.sketch = Costs((sketch.bytes_per_token if sketch else head) / _ASSUMED_BANDWIDTH, factors)

    @property
    def further_head_row(self) -> float:
        return (self.head[0, MAX_ROWS] - self.head[0, 1]) / (MAX_ROWS - 1)

    def best_case(self, rows: int) -> Case:
        """One row always runs on decode's threads, and so do more rows than a step with drafts can have."""
        if len(self.phases) == 1 or not 1 < rows <= MAX_ROWS:
            return 0, rows
        return min((0, rows), (1, rows), key=self.layers.__getitem__)

    def seconds(self, rows: int) -> float:
        """Of a whole step, with the real head."""
        case = self.best_case(rows)
        return self.layers[case] + self.head[case]

"""Decides when a step's tokens are picked with the sketch, and the real output head is put off."""

from edge.generation.speculation.acceptance import Rate
from edge.generation.speculation.step_costs import StepCosts

LONGEST_PAUSE = 4.8  # plain steps that a stream is planned to wait, at most, for its next tokens
MISSES_KEPT = 0.995  # of the earlier tokens' weight in the share of misses, at each new one
_HOPED_MISSES = 0.01  # the share of the sketch's tokens that are wrong, before any has been checked


class Deferral:
    """For greedy replies or for sampled ones, since the sketch misses at different rates in them."""

    def __init__(self) -> None:
        self.misses = Rate(MISSES_KEPT)

    def pays(self, costs: StepCosts, rows: int, unconfirmed: int, waited: float) -> bool:
        """It saves most of a pass of the head. But after a wrong token, the next step is wasted.

        The step has `rows` rows, and the stream has `waited` so many seconds for a token.
        """
        case = costs.best_case(rows)
        pause = waited + costs.sketch[case] + costs.seconds(unconfirmed + rows + 1)
        if pause > LONGEST_PAUSE * costs.seconds(1):
            return False
        saved = costs.head[case] - costs.sketch[case] - costs.further_head_row
        if saved > self.misses.estimate(_HOPED_MISSES) * (1 + unconfirmed) * costs.layers[case]:
            return True
        if not unconfirmed:  # so that the sketch is tried again in time
            self.misses.fade(0.99)
            costs.sketch.discount(0.999)
        return False

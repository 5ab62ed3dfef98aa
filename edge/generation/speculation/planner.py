"""Chooses a step's draft tokens: whose guess to take, and how many are worth their rows."""

from collections.abc import Sequence
from typing import NamedTuple

from edge.generation.speculation.acceptance import Acceptance
from edge.generation.speculation.drafter import Drafter, Guess
from edge.generation.speculation.step_costs import StepCosts

_HOPED_RATE = 0.65  # of a drafter that costs time, before it has been tried
_FADE = 0.999  # of its record, each time that it isn't worth asking for a first token
_HOPELESS = 0.02  # a token that is less likely to be accepted ends the search
_UNSURE = 0.08  # a step whose cost is known less well than this calls for a plain one, to compare it with
_PROBE_INTERVAL = 12  # the fewest steps between such plain ones
_PRICE_KEPT = 0.95  # of the earlier steps' weight in the price of a token


class Draft(NamedTuple):
    tokens: list[int]
    guesses: list[list[tuple[str, Guess]]]  # all that the drafters offered at each place, used or not
    seconds: float = 0.0  # that the drafters expected to take


class Planner:
    """A draft token is worth its chance of acceptance, times what a token has recently cost in seconds."""

    def __init__(self, vocabulary: int) -> None:
        self._vocabulary = vocabulary  # a draft model's may have more padding
        self._acceptance = {False: Acceptance(), True: Acceptance()}  # by whether the reply is sampled
        self._steps = self._tokens = 1.0  # recent time, in plain steps, and the tokens that it gave
        self._since_plain = 0  # steps

    def draft(
        self,
        context: Sequence[int],
        forced: Sequence[int],
        drafters: Sequence[Drafter],
        sampled: bool,
        costs: StepCosts,
        rows: range,
    ) -> Draft:
        """`rows` are the sizes that the step may have, smallest first. Free drafters must come first."""
        acceptance, plain = self._acceptance[sampled], costs.seconds(rows[0])
        price = min(plain / rows[0], costs.seconds(1) * self._steps / self._tokens)
        extended, guesses = [*context, *forced], [list[tuple[str, Guess]]() for _ in forced]
        length, chance, gain, best_gain, spent = len(forced), 1.0, 0.0, 0.0, 0.0
        for size in rows[1 + len(forced) :]:
            row_cost, offered, likeliest, token = costs.seconds(size) - costs.seconds(size - 1), [], 0.0, 0
            for drafter in drafters:
                if seconds := drafter.cost(extended):
                    record = acceptance.overall[drafter.name]
                    rate = record.estimate(_HOPED_RATE)
                    if chance * (rate - likeliest * rate) * price < seconds or (
                        chance * rate * price < seconds + row_cost
                    ):
                        record.fade(1.0 if guesses else _FADE)
                        continue
                    spent += seconds
                if (guess := drafter.guess(extended)) and guess.token < self._vocabulary:
                    offered.append((drafter.name, guess))
                    if (own := acceptance.chance(drafter.name, guess)) > likeliest:
                        likeliest, token = own, guess.token
            guesses.append(offered)
            if (chance := chance * likeliest) < _HOPELESS:
                break
            extended.append(token)
            if (gain := gain + chance * price - row_cost) > best_gain:
                length, best_gain = len(guesses), gain
        self._since_plain = self._since_plain + 1 if rows[length] > 1 else 0
        unsure = costs.layers.uncertainty(costs.best_case(rows[length])) > _UNSURE
        if unsure and self._since_plain >= _PROBE_INTERVAL and rows[0] == 1 and not forced:
            length = self._since_plain = 0
        return Draft(extended[len(context) :][:length], guesses, spent)

    def learn(self, draft: Draft, actual: Sequence[int], sampled: bool) -> None:
        """`actual` are the tokens that the step gave. A guess is judged even if it got no row."""
        for offered, token in zip(draft.guesses, actual, strict=False):
            for name, guess in offered:
                self._acceptance[sampled].record(name, guess, token)

    def record_step(self, plain_steps: float, tokens: int) -> None:
        self._steps = self._steps * _PRICE_KEPT + plain_steps
        self._tokens = self._tokens * _PRICE_KEPT + tokens

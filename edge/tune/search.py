"""Races candidates against each other within a deadline. It knows nothing of models or real clocks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median, stdev

from edge.engines.protocol import Phase
from edge.errors import EdgeError

MIN_ROUNDS = 3  # before any candidate is dropped
MAX_ROUNDS = 21
CLEAR_LOSS = 0.8  # a candidate whose best is under this share of the leader's median is dropped
NOISE = (0.02, 0.05)  # the least and the most speed that is given up for a cheaper candidate

# Runs a candidate once. Returns its tokens per second and the hash of its logits, or "" if they may differ.
Trial = Callable[[Phase], tuple[float, str]]


@dataclass
class Race:
    """The candidates for one phase, and their speeds round by round."""

    trial: Trial
    candidates: Sequence[Phase]  # the cheapest first
    speeds: dict[Phase, list[float]] = field(default_factory=dict)
    logits_hash: str = ""
    rounds: int = 0

    def running(self) -> list[Phase]:
        """The candidates that have run in every round."""
        return [phase for phase in self.candidates if len(self.speeds.get(phase, ())) == self.rounds]

    def contenders(self) -> list[Phase]:
        """Who runs in the next round: nobody, once the race is decided."""
        running = self.running()
        if self.rounds < MIN_ROUNDS:
            return running
        lead = max(median(self.speeds[phase]) for phase in running)
        running = [phase for phase in running if max(self.speeds[phase]) >= CLEAR_LOSS * lead]
        return running if len(running) > 1 and self.rounds < MAX_ROUNDS else []

    def run_round(self) -> None:
        # The order flips each round, so that a board that is warming up favours nobody.
        for phase in self.contenders()[:: -1 if self.rounds % 2 else 1]:
            speed, logits_hash = self.trial(phase)
            self.logits_hash = self.logits_hash or logits_hash
            if logits_hash != self.logits_hash:
                raise EdgeError(
                    f"{phase.threads} threads on CPUs {list(phase.cpus)} gave the logits hash {logits_hash}, "
                    f"not {self.logits_hash}: either this board is unstable or Edge has a bug"
                )
            self.speeds.setdefault(phase, []).append(speed)
        self.rounds += 1

    def winner(self) -> Phase:
        """The cheapest candidate that the fastest doesn't beat by more than noise."""
        running = self.running()
        # Speeds are compared within a round, which cancels the machine's drift.
        round_bests = [max(speeds) for speeds in zip(*(self.speeds[phase] for phase in running), strict=True)]
        fastest = max(running, key=lambda phase: median(_ratios(self.speeds[phase], round_bests)))
        return next(
            phase for phase in running if _keeps_up(_ratios(self.speeds[phase], self.speeds[fastest]))
        )


def search(
    races: Mapping[str, Race], deadline: float, clock: Callable[[], float], progress: Callable[[str], None]
) -> None:
    """Run the races' rounds in turn. After a race's first, a round starts only if it should end in time."""
    took = dict.fromkeys(races, 0.0)
    while took:
        for name in list(took):
            race, start = races[name], clock()
            if not race.contenders() or (race.rounds and start + took[name] > deadline):
                del took[name]
                continue
            race.run_round()
            took[name] = clock() - start
            latest = ", ".join(f"{phase.threads}: {race.speeds[phase][-1]:.1f}" for phase in race.running())
            progress(f"{name}, round {race.rounds}, tokens/s by threads: {latest}")


def _ratios(speeds: Sequence[float], others: Sequence[float]) -> list[float]:
    return [speed / other for speed, other in zip(speeds, others, strict=True)]


def _keeps_up(ratios: Sequence[float]) -> bool:
    uncertainty: float = 2 * stdev(ratios) / len(ratios) ** 0.5 if len(ratios) > 1 else 0
    return median(ratios) >= 1 - min(max(uncertainty, NOISE[0]), NOISE[1])

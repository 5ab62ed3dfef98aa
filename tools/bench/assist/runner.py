"""Say each case's sentence to Home Assistant, and count the tokens that it cost the daemon."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tools.bench.assist.cases import Case
from tools.bench.assist.relay import relay
from tools.bench.assist.scoring import Verdict, judge
from tools.fixtures.home_assistant import Json, Outcome, home_assistant
from tools.fixtures.temp_daemon import TempDaemon

MAX_TOKENS = 200  # of one reply: room for about five calls
CONTEXT = 8192  # Home Assistant's default


@dataclass(frozen=True)
class Cost:
    """Summed over all the requests of one command."""

    requests: int
    cut_short: int  # replies that reached the limit on tokens
    prompt_tokens: int
    new_tokens: int  # prompt tokens that the prefix cache did not supply
    completion_tokens: int


@dataclass(frozen=True)
class Result:
    case: Case
    outcome: Outcome
    verdict: Verdict
    cost: Cost


def daemon_config(model: str, *, focus: bool, threads: int, context: int = CONTEXT) -> Json:
    load = {"context": context, "threads": threads, "gpu": "off"}
    return {"model": model, "load": load, "reasoning": False, "focus": focus}


@contextmanager
def assistant(
    daemon: TempDaemon, integration: str, max_tokens: int = MAX_TOKENS, seed: int = 0
) -> Iterator[Callable[[Case], Result]]:
    """Yields a function that runs one case."""
    model = daemon.get("/v1/models")["data"][0]["id"]
    with relay(daemon.port, max_tokens, seed) as url, home_assistant(integration, url, model) as home:

        def run(case: Case) -> Result:
            earlier = _counters(daemon)
            outcome = home.say(case.sentence, case.inventory, case.device)
            return Result(case, outcome, judge(case, outcome), _cost(_counters(daemon) - earlier))

        yield run


def _counters(daemon: TempDaemon) -> Counter[str]:
    samples = (line.rpartition(" ") for line in daemon.fetch("/metrics").decode().splitlines())
    return Counter(
        {name: int(float(n)) for name, _, n in samples if name.startswith("edge_") and "_total" in name}
    )


def _cost(counts: Counter[str]) -> Cost:
    return Cost(
        requests=sum(n for name, n in counts.items() if name.startswith("edge_requests_total")),
        cut_short=counts['edge_requests_total{outcome="length"}'],
        prompt_tokens=counts["edge_prompt_tokens_total"],
        new_tokens=counts["edge_prompt_tokens_total"] - counts["edge_cached_tokens_total"],
        completion_tokens=counts["edge_completion_tokens_total"],
    )

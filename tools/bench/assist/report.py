"""The table of results, and the transcript of a command."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from statistics import mean, median

from tools.bench.assist.runner import Result
from tools.fixtures.home_assistant import Json

WARM_UP = 20  # commands
HEADING = (
    "set",
    "integration",
    "right",
    "wrong device",
    "errors",
    "cut short",
    "requests",
    "new tokens",
    "reply tokens",
    "warm: new",
    "warm: reply",
)
LEGEND = f"""\
errors: commands that Home Assistant ended with an error. cut short: replies that reached --max-tokens.
requests and tokens: the mean of a command. New tokens are prompt tokens that were not in the cache.
warm: the median of the commands that ask for a change, are new, and follow {WARM_UP} others in their home."""


def row(name: str, integration: str, results: Sequence[Result]) -> list[str]:
    def share(count: int) -> str:
        return f"{count / len(results):.1%} ({count}/{len(results)})"

    costs, warm_costs = [each.cost for each in results], [each.cost for each in warm(results)]
    return [
        name,
        integration,
        share(sum(each.verdict.right for each in results)),
        share(sum(bool(each.verdict.wrong_devices) for each in results)),
        str(sum(each.outcome.failed for each in results)),
        str(sum(cost.cut_short for cost in costs)),
        f"{mean(cost.requests for cost in costs):.1f}",
        f"{mean(cost.new_tokens for cost in costs):.0f}",
        f"{mean(cost.completion_tokens for cost in costs):.0f}",
        f"{median(cost.new_tokens for cost in warm_costs):.0f} (of {len(warm_costs)})" if warm_costs else "",
        f"{median(cost.completion_tokens for cost in warm_costs):.0f}" if warm_costs else "",
    ]


def warm(results: Sequence[Result]) -> list[Result]:
    """Requests that should change nothing are left out, since they take one round and would flatter."""
    heard: dict[str, set[str]] = defaultdict(set)
    chosen = []
    for result in results:
        case, earlier = result.case, heard[result.case.home]
        if case.expected and len(earlier) >= WARM_UP and case.sentence not in earlier:
            chosen.append(result)
        earlier.add(case.sentence)
    return chosen


def transcript(name: str, integration: str, result: Result) -> Json:
    case, outcome = result.case, result.outcome
    return {
        "set": name,
        "integration": integration,
        "home": case.home,
        "category": case.category,
        "device": case.device,
        "sentence": case.sentence,
        "calls": outcome.calls,
        "speech": outcome.speech,
        "failed": outcome.failed,
        **asdict(result.verdict),
        **asdict(result.cost),
    }

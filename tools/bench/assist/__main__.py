"""Give voice commands to real Home Assistant, with Edge as its model, and score the states that result."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from typing import TextIO

from edge.errors import EdgeError
from edge.util.table import table
from tools.bench.assist import report
from tools.bench.assist.cases import Case
from tools.bench.assist.runner import CONTEXT, MAX_TOKENS, assistant, daemon_config
from tools.bench.assist.sets import SETS
from tools.bench.options import benchmark_parser
from tools.fixtures.home_assistant import INTEGRATIONS
from tools.fixtures.temp_daemon import TOOL_MODEL, temp_daemon


def arguments() -> argparse.Namespace:
    parser = benchmark_parser(__doc__)
    parser.set_defaults(model=TOOL_MODEL)
    parser.add_argument("--focus", choices=("on", "off"), default="on")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--integrations", nargs="+", choices=INTEGRATIONS, default=INTEGRATIONS)
    parser.add_argument("--limit", type=int, help="run only the first so many commands of each set")
    parser.add_argument("--max-tokens", type=int, default=MAX_TOKENS, help="of one reply")
    parser.add_argument("--context", type=int, default=CONTEXT)
    parser.add_argument("--seed", type=int, default=0, help="for llama_cpp, whose temperature is 0.7")
    parser.add_argument(
        "--transcripts", default=os.devnull, help="a file to get a line of JSON for each command"
    )
    return parser.parse_args()


def rows(
    args: argparse.Namespace, sets: dict[str, list[Case]], integration: str, transcripts: TextIO
) -> Iterator[list[str]]:
    # Each integration gets a new daemon, or the second would find the first one's commands in the cache.
    config = daemon_config(args.model, focus=args.focus == "on", threads=args.threads, context=args.context)
    with (
        temp_daemon(config, cold=True) as daemon,
        assistant(daemon, integration, args.max_tokens, args.seed) as run,
    ):
        for name, cases in sets.items():
            print(f"{name} through {integration}: ", end="", file=sys.stderr, flush=True)
            results = []
            for case in cases:
                results.append(result := run(case))
                line = json.dumps(report.transcript(name, integration, result), ensure_ascii=False)
                print(line, file=transcripts, flush=True)
                print("." if result.verdict.right else "x", end="", file=sys.stderr, flush=True)
            print(file=sys.stderr)
            yield report.row(name, integration, results)
            if name == "assist":
                seen = {case.sentence.casefold() for case in SETS["assist-mini"]()}
                if unseen := [each for each in results if each.case.sentence.casefold() not in seen]:
                    yield report.row("assist, not in mini", integration, unseen)


def main() -> None:
    args = arguments()
    sets = {name: SETS[name]()[: args.limit] for name in args.sets}
    with open(args.transcripts, "w", encoding="utf-8") as transcripts:
        lines = [
            row for integration in args.integrations for row in rows(args, sets, integration, transcripts)
        ]
    print(f"{args.model}, focus {args.focus}, at most {args.max_tokens} tokens in a reply\n")
    print(table(report.HEADING, lines), report.LEGEND, sep="\n\n")


if __name__ == "__main__":
    try:
        main()
    except EdgeError as error:
        sys.exit(str(error))

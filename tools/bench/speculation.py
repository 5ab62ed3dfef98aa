"""What speculative decoding gains on real text, in bytes read and in speed, as a Markdown table.

python -m tools.bench.speculation [--rows 360M home ...] [--isa avx2]
"""

import argparse
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import edge
from edge.bench.prompts import EARLIER_PROSE, PROSE
from edge.bench.text import TextResult, as_prompt, measure_text
from edge.cli.main import guarded
from edge.util.table import table
from tools.fixtures.real_models import GRANITE, gemma_file
from tools.fixtures.workloads import HOME_TOOLS, home_commands

SMOLLM2 = "HuggingFaceTB/SmolLM2-{}-Instruct"
DRAFT = f"{SMOLLM2.format('135M')}:Q4_0"
COMMANDS = home_commands(random.Random(1))


class Work(NamedTuple):
    model: str | Callable[[], Path]
    draft: str = "off"
    options: Mapping[str, Any] = {}
    earlier: tuple[str, ...] = EARLIER_PROSE
    timed: tuple[str, ...] = PROSE


ROWS = {
    "1.7B": Work(f"{SMOLLM2.format('1.7B')}:Q4_K_M", DRAFT),
    "1.7B-sampled": Work(f"{SMOLLM2.format('1.7B')}:Q4_K_M", DRAFT, {"temperature": 0.7, "seed": 1}),
    "360M": Work(f"{SMOLLM2.format('360M')}:Q4_0"),
    "Granite": Work(f"{GRANITE}:Q8_0"),
    # This file is the base model, whose greedy replies loop without a penalty.
    "Gemma": Work(gemma_file, options={"repeat_penalty": 1.2}),
    "home": Work(f"{GRANITE}:Q8_0", "off", {"tools": HOME_TOOLS}, (*COMMANDS[:20],), (*COMMANDS[20:],)),
    # The least that can be gained: the quickest steps, and tokens that nothing can guess.
    "135M-hot": Work(DRAFT, options={"temperature": 1.5, "seed": 1}),
}


def results(work: Work, args: argparse.Namespace) -> Iterator[tuple[str, TextResult]]:
    source = work.model() if callable(work.model) else work.model
    settings: dict[str, Any] = {"threads": args.threads, "isa": args.isa, "profile": False}
    settings |= {"disk_cache_mb": 0, "decode": {"batch": args.step_rows}}
    options = {"max_tokens": args.tokens, **work.options}
    with edge.load(source, speculate=False, **settings) as plain:
        timed = [as_prompt(plain, question) for question in work.timed]
        for label, earlier in (("fresh", ()), (f"after {len(work.earlier)}", work.earlier)):
            with edge.load(source, draft=work.draft, **settings) as speculating:
                # In one batch, which is quicker. The memory of replies learns the same.
                speculating.generate_many([as_prompt(plain, question) for question in earlier], **options)
                yield label, measure_text(plain, speculating, timed, **options)


def run(args: argparse.Namespace) -> int:
    header = [
        "work",
        "memory",
        "replies",
        "bytes ÷ plain",
        "accepted",
        "tokens/s",
        "× plain",
        "longest pause",
    ]
    lines = []
    for name in args.rows:
        for label, result in results(ROWS[name], args):
            lines.append(
                [
                    *(name, label, str(result.replies)),
                    f"{result.bytes_per_token / result.plain_bytes_per_token:.3f}",
                    f"{result.accepted_tokens / result.tokens:.0%}",
                    f"{result.tokens_per_second:.1f}",
                    f"{result.speedup:.2f}",
                    f"{result.longest_pause:.1f}",
                ]
            )
            print(" | ".join(lines[-1]), file=sys.stderr)
    print(table(header, lines))
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--threads", type=int, default=2)
    add("--isa", help="the instruction set (default: this CPU's best)")
    add("--tokens", type=int, default=200, help="the longest reply")
    add("--step-rows", type=int, default=4, help="the most rows in a step")
    sys.exit(guarded(lambda: run(parser.parse_args())))

"""Score a model's tool calls on the Berkeley Function Calling Leaderboard's questions."""

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean

import edge
from edge.util.table import table
from tools.bench.bfcl_questions import CATEGORIES, Question, as_tool, read_questions, with_extra_tools
from tools.bench.bfcl_scoring import Call, is_right
from tools.bench.options import benchmark_parser
from tools.fixtures.temp_daemon import TOOL_MODEL

DATA = Path(__file__).parents[3] / "shared" / "data" / "bfcl"
# The leaderboard's percentages, on twice as many questions.
PUBLISHED = {TOOL_MODEL: dict(zip(CATEGORIES, (83.0, 84.5, 70.0, 76.7), strict=True))}
MAX_TOKENS = 512  # room for the eight calls of the longest answer
CONTEXT = 8192


@dataclass(frozen=True)
class Result:
    id: str
    category: str
    right: bool
    calls: list[Call]
    text: str
    error: str | None = None
    prompt_tokens: int = 0


def ask(model: edge.Model, question: Question, focus: bool) -> Result:
    tools = [as_tool(function) for function in question.functions]
    try:
        reply = model.generate(
            question.messages, tools=tools, focus=focus, temperature=0, reasoning=False, max_tokens=MAX_TOKENS
        )
    except edge.EdgeError as error:
        return Result(question.id, question.category, False, [], "", str(error))
    calls = [
        (each["function"]["name"], json.loads(each["function"]["arguments"])) for each in reply.tool_calls
    ]
    right = is_right(calls, question.answers, question.functions)
    return Result(question.id, question.category, right, calls, reply.text, None, reply.usage.prompt_tokens)


def report(results: list[Result], published: dict[str, float]) -> str:
    rows, scores = [], []
    for category in CATEGORIES:
        own = [each for each in results if each.category == category]
        scores.append(100 * mean(each.right for each in own))
        beside = f"{published[category]:.1f}" if published else ""
        refused = sum(each.error is not None for each in own)
        tokens = mean(each.prompt_tokens for each in own)
        rows.append([category, str(len(own)), f"{scores[-1]:.1f}", beside, str(refused), f"{tokens:.0f}"])
    beside = f"{mean(published.values()):.1f}" if published else ""
    rows.append(["average", "", f"{mean(scores):.1f}", beside, "", ""])
    return table(["category", "questions", "right, %", "published", "errors", "prompt tokens"], rows)


def arguments() -> argparse.Namespace:
    parser = benchmark_parser(__doc__)
    parser.set_defaults(model=TOOL_MODEL)
    parser.add_argument("--focus", choices=("on", "off"), default="off")
    parser.add_argument("--extra-tools", type=int, default=0, help="unrelated tools to add to each question")
    parser.add_argument("--seed", type=int, default=0, help="chooses the extra tools")
    parser.add_argument("--limit", type=int, help="ask only the first so many questions of each category")
    parser.add_argument("--parallel", type=int, default=4, help="questions that are answered in one batch")
    parser.add_argument(
        "--transcripts", default=os.devnull, help="a file to get a line of JSON for each question"
    )
    return parser.parse_args()


def main() -> None:
    args = arguments()
    if not DATA.is_dir():
        sys.exit(f"{DATA} is missing. It holds files of bfcl_eval/data in ShishirPatil/gorilla.")
    every = read_questions(DATA)
    questions = [
        q for name in CATEGORIES for q in [each for each in every if each.category == name][: args.limit]
    ]
    if args.extra_tools:
        questions = [with_extra_tools(each, every, args.extra_tools, args.seed) for each in questions]
    results = []
    with (
        open(args.transcripts, "w", encoding="utf-8") as transcripts,
        edge.load(args.model, context=CONTEXT, threads=args.threads, gpu="off") as model,
        ThreadPoolExecutor(args.parallel) as pool,
    ):
        for result in pool.map(lambda question: ask(model, question, args.focus == "on"), questions):
            results.append(result)
            print(json.dumps(asdict(result), ensure_ascii=False), file=transcripts, flush=True)
            print("." if result.right else "x", end="", file=sys.stderr, flush=True)
    print(f"\n{args.model}, focus {args.focus}, {args.extra_tools} extra tools\n")
    print(report(results, PUBLISHED.get(args.model.partition(":")[0], {})))


if __name__ == "__main__":
    main()

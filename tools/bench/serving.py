"""What the caches, batching, speculation and grammars gain and cost, as a Markdown table.

python -m tools.bench.serving [--rows reuse clients ...]
"""

import argparse
import json
import os
import random
import shutil
import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from pydoc_data.topics import topics
from time import perf_counter
from typing import Any

import jsonschema

import edge
from edge.bench.prompts import PROSE
from edge.bench.stats import Stats
from edge.cli.main import guarded
from edge.store.folders import prefixes_dir
from edge.util.table import table
from tools.bench.options import benchmark_parser
from tools.fixtures import llamacpp
from tools.fixtures.temp_daemon import temp_daemon
from tools.fixtures.timed_models import model_file
from tools.fixtures.workloads import schema_request

Messages = list[dict[str, Any]]
Row = tuple[str, str]

RWKV = "RWKV-7-0.4B-Q4_0"
PROMPT_TOKENS = 1500
TEXT = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "naming")).split())


def user(text: str) -> Messages:
    return [{"role": "user", "content": text}]


@contextmanager
def serving(file: Path, threads: int) -> Iterator[edge.Client]:
    with temp_daemon({"model": str(file), "load": {"threads": threads}}) as daemon:
        yield edge.Client(daemon.socket)


def first_token(client: edge.Client, messages: Messages) -> float:
    start = perf_counter()
    with closing(client.stream(messages, max_tokens=1, ignore_eos=True)) as pieces:
        next(pieces)
        return perf_counter() - start


def reuse(args: argparse.Namespace) -> Iterator[Row]:
    for name in (args.quant, RWKV):
        file = model_file(args.model, name)
        with edge.load(file, cache=False) as model:
            text = model.detokenize(model.tokenize(TEXT)[: PROMPT_TOKENS - 60])
        ratios: dict[str, list[float]] = {"the next turn": [], "an edit": [], "a turn after a restart": []}
        asked: list[tuple[float, Messages]] = []
        shutil.rmtree(prefixes_dir(), ignore_errors=True)  # earlier runs may have spent the write budget
        with serving(file, args.threads) as client:
            first_token(client, user("Hello"))
            for _ in range(args.repeats):
                system = [{"role": "system", "content": f"{uuid.uuid4().hex} {text}"}]
                chat = system + user("What is a block?")
                cold = first_token(client, chat)
                answer = (
                    client.generate(chat, max_tokens=24).text if name != RWKV else "A piece of a program."
                )
                chat += [{"role": "assistant", "content": answer}]
                ratios["the next turn"].append(
                    cold / first_token(client, chat + user("And what is a scope?"))
                )
                ratios["an edit"].append(cold / first_token(client, chat + user("No, what is a binding?")))
                asked.append((cold, chat + user("And what is a name?")))
        for cold, chat in asked:
            with serving(file, args.threads) as client:
                ratios["a turn after a restart"].append(cold / first_token(client, chat))
        for what, values in ratios.items():
            yield f"{name}: first token of {what}, times sooner than cold", f"{Stats.of(values):.1f}"


def window(args: argparse.Namespace) -> Iterator[Row]:
    choose, read, said, answered, turns = random.Random(0), 0, 0, 0, 0
    file = model_file(args.model, args.quant)
    # No disk cache: every run has the same turns, so it would find those of the run before.
    with edge.load(file, threads=args.threads, context=2048, disk_cache_mb=0) as model:
        chat = model.conversation(uuid.uuid4().hex)
        system = [{"role": "system", "content": TEXT[:1000]}]
        while turns < 50:
            start = choose.randrange(len(TEXT) - 200)
            message = user(f"Explain this: {TEXT[start : start + 200]}")
            reply = chat.generate(system + message, max_tokens=40)
            if reply.dropped_messages:
                turns += 1
                read += reply.usage.prompt_tokens - reply.usage.cached_tokens
                said += len(model.encode(system + message)) - len(model.encode(system))
                answered += reply.usage.completion_tokens
        chat.delete()
    yield "50 turns past the context: tokens prefilled over new tokens", f"{read / (said + answered):.2f}"
    yield "the same, over the new tokens of the user's messages alone", f"{read / said:.2f}"


def clients(args: argparse.Namespace) -> Iterator[Row]:
    file = model_file(args.model, args.quant)
    with serving(file, args.threads) as client, ThreadPoolExecutor() as pool:

        def tokens(question: str) -> int:
            options = {"max_tokens": 128, "ignore_eos": True, "temperature": 0.8, "seed": 1}
            return len(client.generate(user(question), **options).tokens)

        def speed(count: int) -> float:
            start = perf_counter()
            return sum(pool.map(tokens, PROSE[:count])) / (perf_counter() - start)

        ratios = [speed(4) / speed(1) for _ in range(args.repeats + 1)][1:]
    yield "four clients' tokens/s over one's", f"{Stats.of(ratios):.2f}"


def interleaved_seconds(*streams: Iterator[edge.Piece]) -> list[float]:
    """The seconds that each stream takes after its first piece. Interleaving them evens out any drift."""
    seconds = [0.0] * len(streams)
    live = {index: stream for index, stream in enumerate(streams) if not next(stream).finish_reason}
    while live:
        for index, stream in list(live.items()):
            start = perf_counter()
            if next(stream).finish_reason:
                del live[index]
            seconds[index] += perf_counter() - start
    return seconds


def speculation(args: argparse.Namespace) -> Iterator[Row]:
    file = model_file(args.model, args.quant)
    starts = range(0, 700 * args.repeats, 700)
    copying = [f"Repeat this text word for word:\n\n{TEXT[start : start + 700]}" for start in starts]
    with (
        edge.load(file, threads=args.threads, speculate=False) as plain,
        edge.load(file, threads=args.threads) as speculating,
    ):
        for what, questions in (("copying from the prompt", copying), ("free prose", PROSE)):
            ratios = []
            for question in questions:
                without, using = interleaved_seconds(
                    *(each.stream(user(question), max_tokens=150) for each in (plain, speculating))
                )
                ratios.append(without / using)
            yield f"{what}: decode speed with speculation over without", f"{Stats.of(ratios):.2f}"


def schemas(args: argparse.Namespace) -> Iterator[Row]:
    """Runs with and without speculation. The second shows what the token masks alone cost."""
    for speculate, count in ((True, 200), (False, 50)):
        choose, valid, constrained, free = random.Random(1), 0, 0.0, 0.0
        with edge.load(
            model_file(args.model, args.quant), threads=args.threads, speculate=speculate
        ) as model:
            model.generate(user("Hello"), choices=["Hi"])
            for seed in range(count):
                prompt, schema = schema_request(choose)
                options: dict[str, Any] = {"temperature": seed % 2 * 0.8, "seed": seed}
                model.generate(prompt, max_tokens=1)
                start = perf_counter()
                reply = model.generate(prompt, schema=schema, max_tokens=None, **options)
                middle = perf_counter()
                model.generate(prompt, max_tokens=len(reply.tokens), ignore_eos=True, **options)
                constrained, free = constrained + middle - start, free + perf_counter() - middle
                checker = jsonschema.Draft202012Validator(schema)
                valid += reply.finish_reason == "stop" and checker.is_valid(json.loads(reply.text))
        what = f"{count} schemas, speculation {'on' if speculate else 'off'}"
        yield f"{what}: valid replies; speed over unconstrained", f"{valid}; {free / constrained:.2f}"


ROWS: dict[str, Callable[[argparse.Namespace], Iterator[Row]]] = {
    each.__name__: each for each in (reuse, window, clients, speculation, schemas)
}


def run(args: argparse.Namespace) -> int:
    model_file(args.model, args.quant)  # its download belongs in the usual cache
    os.environ["EDGE_HOME"] = str(llamacpp.FOLDER.with_name("serving-home"))
    rows = []
    for name in args.rows:
        for row in ROWS[name](args):
            print(*row, sep=": ", file=sys.stderr)
            rows.append(list(row))
    print(f"{args.model} at {args.quant} on {args.threads} threads.\n\n{table(['what', 'figure'], rows)}")
    return 0


if __name__ == "__main__":
    parser = benchmark_parser(__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    add("--quant", default="Q8_0", help="as llama-quantize names it")
    add("--repeats", type=int, default=5)
    sys.exit(guarded(lambda: run(parser.parse_args())))

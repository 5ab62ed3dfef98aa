"""Edge's speed beside llama.cpp's and any other llama-bench's, as Markdown tables.

python -m tools.bench.compare [--rows Q4_0 depth ...] [--vs LLAMA_BENCH ...]
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from time import perf_counter

import edge
from edge.bench.peer import Peer
from edge.bench.stats import Stats
from edge.bench.suite import Result, measure
from edge.bench.timing import append, native_engine, open_sequence, phase_of, time_decode, timer
from edge.bench.workload import DEEP, Workload, dummy_tokens, plan
from edge.cli.main import guarded
from edge.engines.protocol import Run
from edge.runtime.model import Model
from edge.util.table import table
from tools.bench.options import benchmark_parser
from tools.fixtures import llamacpp
from tools.fixtures.rwkv_cpp import RwkvCpp
from tools.fixtures.timed_models import MIXTURE, QUANTS, RWKV_7, model_file

FAMILIES = ("Qwen3-0.6B", "Qwen3.5-0.8B", "Qwen3.5-2B", "Gemma-3-1B", "Gemma-4-E2B", MIXTURE)
SPEED_ROWS = (*QUANTS, "depth", "1.5B", *FAMILIES, *RWKV_7)
COST_ROWS = ("bytes", "batch", "sampling")
RWKV_4 = "RWKV-4-169M"
ROWS = (*SPEED_ROWS, RWKV_4, *COST_ROWS)
RWKV_4_PROMPT = 1500
COST_PAIRS = 25


def progress(line: str) -> None:
    print(line, file=sys.stderr)


def load(file: Path, args: argparse.Namespace) -> Model:
    return edge.load(file, threads=args.threads, isa=args.isa, cache=False, speculate=False)


def speed_tables(rows: Sequence[str], args: argparse.Namespace) -> list[str]:
    binaries = {"llama.cpp": str(llamacpp.binary("llama-bench"))} | {binary: binary for binary in args.vs}
    speeds, flags = [], []
    for row in rows:
        name, depth = ("Q4_0", args.depth) if row == "depth" else (row, 0)
        file = model_file(args.model, name)
        peers = [Peer(binary, file) for binary in binaries.values()]
        with load(file, args) as model:
            workloads = plan(model.context, args.prefill, args.decode, [depth])
            for result in measure(model, workloads, args.repeats, peers, True, progress).results:
                label = f"{name}, {result.work}"
                speeds.append([label, *speed_cells(result)])
                flags.append([label, *(f"`{peer.flags}`" for peer in result.peers)])
                progress(" | ".join(speeds[-1]))
    peer_columns = [column for name in binaries for column in (f"{name}, tokens/s", f"× {name}")]
    return [
        table(["work", "Edge, tokens/s", "share of bandwidth", *peer_columns], speeds),
        table(["best flags", *binaries], flags),
    ]


def speed_cells(result: Result) -> list[str]:
    share = ""
    if traffic := result.traffic:
        share = f"{traffic.weights_share.median:.0%} of {traffic.bandwidth_gb_s.median:.1f} GB/s"
        if result.work.depth:
            share += f", {traffic.with_cache_share.median:.0%} with the cache"
    cells = [f"{result.tokens_per_second.median:.1f}", share]
    for peer in result.peers:
        cells += [f"{peer.tokens_per_second.median:.1f}" + " (derived)" * peer.derived, f"{peer.ratio:.2f}"]
    return cells


def rwkv_cpp_table(args: argparse.Namespace) -> str:
    file = model_file(args.model, RWKV_4)
    work = Workload("prefill", RWKV_4_PROMPT)
    # Prompts are token ids, so any tokenizer will do.
    with (
        edge.load(file, threads=args.threads, cache=False, speculate=False, tokenizer="bytes") as model,
        closing(RwkvCpp(file, args.threads)) as peer,
        timer(model, work) as time_edge,
    ):
        prompt, pairs = dummy_tokens(work.tokens, model.engine.vocabulary), []
        peer.read(prompt[:32])
        for _ in range(args.repeats):
            start = perf_counter()
            peer.read(prompt)
            theirs = work.tokens / (perf_counter() - start)
            pairs.append((time_edge().tokens_per_second, theirs))
    speeds = [f"{Stats.of(column).median:.1f}" for column in zip(*pairs, strict=True)]
    ratio = Stats.of(ours / theirs for ours, theirs in pairs)
    header = ["work", "Edge, tokens/s", "rwkv-cpp, tokens/s", "× rwkv-cpp"]
    return table(header, [[f"{RWKV_4}, {work}", *speeds, f"{ratio:.2f}"]])


def cost_table(rows: Sequence[str], args: argparse.Namespace) -> str:
    lines = []
    if "bytes" in rows:
        for name in (*QUANTS, "1.5B"):
            with load(model_file(args.model, name), args) as model:
                ratio = native_engine(model).bytes_per_token / model.packed.source_bytes
            lines.append([f"{name}, bytes read for a token over the file's", f"{ratio:.3f}"])
    if "batch" in rows:
        for name in QUANTS:
            with load(model_file(args.model, name), args) as model:
                lines.append([f"{name}, time of four tokens in a step over one", f"{batch_cost(model):.2f}"])
    if "sampling" in rows:
        with load(model_file(args.model, "0.5B"), args) as model:
            lines.append(["0.5B, decode speed with top-p 0.95 over greedy", f"{sampling_share(model):.3f}"])
    return table(["cost", "ratio"], lines)


def paired(first: Callable[[], float], second: Callable[[], float]) -> Stats:
    """The ratio of `first` to `second`, run alternately, after one pair that warms up."""
    ratios = [first() / second() for _ in range(COST_PAIRS + 1)]
    return Stats.of(ratios[1:])


def batch_cost(model: Model) -> Stats:
    """Every token gets logits, as when draft tokens are verified or several replies share a step."""
    depth, engine, phase = 64, model.engine, phase_of(model, "decode")
    with open_sequence(engine) as sequence:
        append(engine, sequence, dummy_tokens(depth, engine.vocabulary), phase)

        def seconds(count: int) -> float:
            engine.truncate(sequence, depth)
            run = Run(sequence, dummy_tokens(count, engine.vocabulary), logits=count)
            start = perf_counter()
            for _ in range(4):
                engine.step([run], phase)
            return perf_counter() - start

        return paired(lambda: seconds(4), lambda: seconds(1))


def sampling_share(model: Model) -> Stats:
    work = Workload("decode", 16)
    return paired(
        lambda: time_decode(model, work, temperature=0.8, top_p=0.95, seed=1).tokens_per_second,
        lambda: time_decode(model, work).tokens_per_second,
    )


def run(args: argparse.Namespace) -> int:
    print(
        f"{args.model} on {args.threads} threads. Ratios are the median (lowest to highest) of paired runs."
    )
    if rows := [row for row in SPEED_ROWS if row in args.rows]:
        print("", *speed_tables(rows, args), sep="\n\n", flush=True)
    if RWKV_4 in args.rows:
        print("", rwkv_cpp_table(args), sep="\n", flush=True)
    if rows := [row for row in COST_ROWS if row in args.rows]:
        print("", cost_table(rows, args), sep="\n")
    return 0


if __name__ == "__main__":
    parser = benchmark_parser(__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS)
    add("--vs", action="extend", nargs="+", default=[], metavar="LLAMA_BENCH", help="peers besides llama.cpp")
    add("--isa", help="Edge's instruction set (default: this CPU's best)")
    add("--repeats", type=int, default=5)
    add("--prefill", type=int, default=512, help="tokens; 0 leaves prefill out")
    add("--decode", type=int, default=128, help="tokens; 0 leaves decode out")
    add("--depth", type=int, default=DEEP, help="of the depth row")
    sys.exit(guarded(lambda: run(parser.parse_args())))

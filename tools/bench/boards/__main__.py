"""Prints estimated decode speeds on boards, and how well the method predicts llama.cpp's published ones."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from edge.bench.text import as_prompt
from edge.bench.timing import native_engine
from edge.cli.main import guarded
from edge.models import record
from edge.models.graph import Graph
from edge.store.estimate import planned_weights
from edge.store.locate import locate
from edge.util.table import table
from tools.bench.boards.simulated_clock import simulated_clock
from tools.bench.boards.timing import BOARDS, Timing
from tools.bench.speculation import ROWS, Work
from tools.fixtures.random_model import write_hollow
from tools.fixtures.shapes import SHAPES

DEPTH = 512
# llama.cpp's tokens/s in prefill and decode, as its users have published them.
PUBLISHED = (
    ("Pi 5", "Qwen2.5-0.5B, Q4_0", SHAPES["0.5B"], 290, 33.8),
    ("Pi 5", "Gemma 4 E2B, Q4_K_M", SHAPES["Gemma-4-E2B"], 30, 6.35),
    ("RK3588", "Qwen2.5-1.5B, Q4_0", replace(SHAPES["1.5B"], quant="Q4_0"), 108, 22.3),
)


def llamacpp_graph(path: Path) -> Graph:
    """With llama.cpp's f16 cache. The weights aren't packed."""
    files = locate(path)
    description, weights = files.description, planned_weights(files, None)[0]
    return record(description.architecture, description.config, weights, "f16", 4096)


def plain_speed(timing: Timing, graph: Graph, depth: int) -> float:
    return 1 / (timing.layers(graph, 1, depth) + timing.head(graph, 1))


def span(values: list[float], form: str) -> str:
    return f"{min(values):{form}} to {max(values):{form}}"


def check_rows(boards: list[str]) -> Iterator[list[str]]:
    """llama-bench's usual work is a prompt of 512 tokens, and a reply of 128 from an empty cache."""
    for board, name, shape, *published in PUBLISHED:
        if board in boards:
            with tempfile.TemporaryDirectory() as folder:
                write_hollow(path := Path(folder, "shape.gguf"), shape)
                graph = llamacpp_graph(path)
            timings = [Timing(BOARDS[board], True, overlap) for overlap in (True, False)]
            prefill = [512 / each.layers(graph, 512, 256) for each in timings]
            decode = [plain_speed(each, graph, 64) for each in timings]
            for phase, speeds, real in zip(("prefill", "decode"), (prefill, decode), published, strict=True):
                errors = span([speed / real - 1 for speed in speeds], "+.0%")
                yield [board, f"{name}, {phase}", str(real), span(speeds, ".1f"), errors]


def speeds(work: Work, board: str, overlap: bool, tokens: int) -> tuple[float, float, float]:
    """Tokens a second: llama.cpp's, Edge's without speculation, and with it."""
    ours, options = Timing(BOARDS[board], False, overlap), {"max_tokens": tokens, **work.options}
    with work.load(True, threads=1) as model:
        engine, packed, made, seconds = native_engine(model), native_engine(model).packed, 0, 0.0
        with simulated_clock(ours, engine, DEPTH) as clock:
            model.generate_many([as_prompt(model, question) for question in work.earlier], **options)
            for question in work.timed:
                stream = model.stream(as_prompt(model, question), **options)
                next(stream)
                started = clock.seconds
                made += sum(len(piece.tokens) for piece in stream)
                seconds += clock.seconds - started
        graph = record(packed.architecture, packed.config, packed.weights, "f16", engine.context)
        theirs = plain_speed(Timing(BOARDS[board], True, overlap), graph, DEPTH)
        return theirs, plain_speed(ours, engine.graph, DEPTH), made / seconds


def run(args: argparse.Namespace) -> int:
    if checks := list(check_rows(args.boards)):
        print(table(["board", "llama.cpp", "published", "predicted", "error"], checks), end="\n\n")
    lines = []
    for board in args.boards:
        for name in args.rows:
            ends = [speeds(ROWS[name], board, overlap, args.tokens) for overlap in (True, False)]
            cells = [span(list(column), ".1f") for column in zip(*ends, strict=True)]
            lines.append([board, name, *cells, span([fast / theirs for theirs, _, fast in ends], ".2f")])
            print(" | ".join(lines[-1]), file=sys.stderr)
    header = ["board", "model", "llama.cpp", "Edge, plain", "Edge", "× llama.cpp"]
    print(table(header, lines))
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tools.bench.boards", description=__doc__)
    parser.add_argument("--boards", nargs="+", choices=BOARDS, default=list(BOARDS))
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=["1.7B", "360M"])
    parser.add_argument("--tokens", type=int, default=128, help="the longest reply")
    sys.exit(guarded(lambda: run(parser.parse_args())))

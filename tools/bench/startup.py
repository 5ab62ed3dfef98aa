"""Warm start to first token and peak memory, for Edge and llama-cpp-python in fresh processes.

python -m tools.bench.startup [--quants Q4_0 Q8_0 ...] [--file MODEL.gguf]
"""

import argparse
import subprocess
import sys
from pathlib import Path
from time import perf_counter

from edge.bench.stats import Stats
from edge.board.memory import peak_memory
from edge.cli.main import guarded
from edge.errors import EdgeError
from edge.util.table import table
from tools.bench.options import benchmark_parser
from tools.fixtures import llamacpp

# Each program imports nothing but its engine. It prints a line at the first piece of the reply and
# another at the end, and then waits while its memory is read.
PROGRAM = """
import sys
file, context, threads, prompt = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
{start}
next(pieces)
print("first", flush=True)
list(pieces)
print("last", flush=True)
sys.stdin.read()
"""

STARTS = {
    "Edge": """
import edge
model = edge.load(file, context=context, threads=threads)
pieces = iter(model.stream(prompt, max_tokens=32, temperature=0))
""",
    "llama-cpp-python": """
from llama_cpp import Llama
model = Llama(file, n_ctx=context, n_threads=threads, n_threads_batch=threads, verbose=False)
pieces = model(prompt, max_tokens=32, temperature=0, stream=True)
""",
}


def launch(engine: str, file: Path, args: argparse.Namespace) -> tuple[float, float]:
    """Seconds from starting Python to the first token, and peak resident megabytes."""
    program = PROGRAM.format(start=STARTS[engine])
    command = [sys.executable, "-c", program, str(file), str(args.context), str(args.threads), args.prompt]
    start = perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout
        child.stdout.readline()
        seconds = perf_counter() - start
        if child.stdout.readline() != b"last\n":
            raise EdgeError(f"{engine} didn't finish its reply")
        return seconds, peak_memory(child.pid) / 1e6


def run(args: argparse.Namespace) -> int:
    llamacpp.use_tuned_library()
    rows = []
    files = {args.file.name: args.file} if args.file else {}
    for label, file in (
        files or {each: llamacpp.gguf_file(args.model, each) for each in args.quants}
    ).items():
        # The first round packs the weights and fills the page cache.
        rounds = [[launch(engine, file, args) for engine in STARTS] for _ in range(args.repeats + 1)][1:]
        for index, (figure, spec) in enumerate([("first token, s", ".2f"), ("peak memory, MB", ".0f")]):
            pairs = [(ours[index], theirs[index]) for ours, theirs in rounds]
            figures = [format(Stats.of(column), spec) for column in zip(*pairs, strict=True)]
            rows.append([label, figure, *figures, f"{Stats.of(ours / theirs for ours, theirs in pairs):.2f}"])
    model = args.file or args.model
    print(f"{model}, context {args.context}, {args.threads} threads: median (lowest to highest)\n")
    print(table(["file", "figure", *STARTS, "ratio"], rows))
    return 0


if __name__ == "__main__":
    parser = benchmark_parser(__doc__)
    add = parser.add_argument
    add("--quants", nargs="+", default=["Q4_0", "Q4_K_M", "Q8_0"], help="llama-quantize's names")
    add("--file", type=Path, help="a GGUF file, in place of --model and --quants")
    add("--prompt", default="The three things that a small computer needs in order to run all year are")
    add("--context", type=int, default=4096)
    add("--repeats", type=int, default=7)
    sys.exit(guarded(lambda: run(parser.parse_args())))

"""Run the core's threads under ThreadSanitizer: made-up jobs, then real steps of small models.

The thread count and the CPUs keep changing, and the workers fall asleep and are woken. `make races` builds
the programs first.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from random import Random

import numpy as np

import edge
from edge.engines.rows import Row
from tools.fixtures import random_model
from tools.fixtures.replay import replay
from tools.fixtures.shapes import SMALL_MIXTURE
from tools.stress.mutants.originals import quantised_and_recurrent

BUILD = Path(__file__).parents[2] / "build"
SEQUENCES = 3
STREAMED = "streamed.gguf"  # its experts are read from disk, into a cache that holds a third of them


def command(build: str, program: str) -> list[str]:
    """It exits with 66 at the first race. GCC 12's sanitizer needs addresses that aren't randomised."""
    options = "TSAN_OPTIONS=halt_on_error=1:exitcode=66"
    return ["env", options, "setarch", "-R", f"{BUILD}/{build}/tsan-{program}"]


def finds_a_deliberate_race(build: str) -> bool:
    result = subprocess.run([*command(build, "threads"), "2000", "--race"], capture_output=True, text=True)
    return result.returncode == 66 and "data race" in result.stderr and "run_tasks" in result.stderr


def stress(build: str, jobs: int) -> str:
    return subprocess.check_output([*command(build, "threads"), str(jobs)], text=True).strip()


def steps(count: int) -> list[list[Row]]:
    """Prefills, decodes and batches of both. The first takes one sequence past a span of attention."""
    random, lengths, made = Random(0), [0] * SEQUENCES, []
    for step in range(count + 2):
        rows: list[Row] = []
        for sequence in random.sample(range(SEQUENCES), random.randint(1, SEQUENCES)) if step > 1 else [0]:
            start = lengths[sequence]
            lengths[sequence] = end = start + (random.choice((1, 1, 1, 2, 5, 21)) if step > 1 else 260)
            rows += [(sequence, at, random.randrange(256), at == end - 1) for at in range(start, end)]
        made.append(rows)
    return made


def same_with_changing_threads(build: str, path: Path, isa: str, count: int, experts_mb: int = 0) -> bool:
    """Whether ever-changing threads give the bits of one thread. A race raises CalledProcessError."""
    tokenizer = "bytes" if path.suffix == ".bin" else None
    with edge.load(
        path, tokenizer=tokenizer, gpu="off", context=4096, cache_mb=0, experts_mb=experts_mb
    ) as model:
        expected = replay([str(BUILD / "native" / "edge-replay")], model, edge.isas()[-1], 1, steps(count))
        actual = replay(command(build, "replay"), model, isa, 0, steps(count))
    return expected.size > 0 and np.array_equal(actual.view(np.uint32), expected.view(np.uint32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--steps", type=int, default=200, choices=range(1, 501), metavar="STEPS")
    args = parser.parse_args()
    if not finds_a_deliberate_race("tsan"):
        raise SystemExit("ThreadSanitizer missed a deliberate race between tasks")
    print("ThreadSanitizer reports a deliberate race between tasks")
    print(f"{stress('tsan', args.jobs)}: no race", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        quantised_and_recurrent(Path(folder))
        random_model.write(Path(folder, STREAMED), SMALL_MIXTURE)
        for path in sorted(Path(folder).iterdir()):
            for isa in edge.isas():
                if not same_with_changing_threads("tsan", path, isa, args.steps, 2 * (path.name == STREAMED)):
                    raise SystemExit(f"{path.name} on {isa}: the logits differ from one thread's")
                print(f"{path.name} on {isa}, {args.steps} steps: no race, and the same bits", flush=True)


if __name__ == "__main__":
    main()

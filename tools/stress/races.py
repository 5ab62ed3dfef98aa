"""Run the core's threads under ThreadSanitizer: made-up jobs, then real steps of small models.

The thread count and the CPUs keep changing, and the workers fall asleep and are woken. `make races` builds
the programs first.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import edge
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.engines.rows import ROW, Rows, fill_rows
from tools.fixtures.replay import replay_steps
from tools.stress import lineup, small_models

BUILD = Path(__file__).parents[2] / "build"
SEQUENCES = 3
_MORE = (  # beside the line-up, for their block types and their recurrences
    *(f"{name}.gguf" for name in ("q4_0", "q4_k_m", "q4_experts", "q4_delta_net")),
    *(f"rwkv{version}.bin" for version in (4, 5, 6, 7)),
)


def command(build: str, program: str) -> list[str]:
    """It exits with 66 at the first race. GCC 12's sanitizer needs addresses that aren't randomised."""
    options = "TSAN_OPTIONS=halt_on_error=1:exitcode=66"
    return ["env", options, "setarch", "-R", f"{BUILD}/{build}/tsan-{program}"]


def finds_a_deliberate_race(build: str) -> bool:
    result = subprocess.run([*command(build, "threads"), "2000", "--race"], capture_output=True, text=True)
    return result.returncode == 66 and "data race" in result.stderr and "run_tasks" in result.stderr


def stress(build: str, jobs: int) -> str:
    return subprocess.check_output([*command(build, "threads"), str(jobs)], text=True).strip()


def steps(engine: NativeEngine, count: int) -> list[Rows]:
    """Prefills, decodes and batches of both, with images' rows and draft tokens among them.

    The first two take one sequence past a span of attention, if the context allows. An encoder's steps have
    whole texts, and a tower's whole tiles.
    """
    random, lengths, logged, made = Random(0), [0] * SEQUENCES, [0] * SEQUENCES, []
    whole, graph = engine.graph.whole_sequences, engine.graph
    for step in range(count + 2):
        parts = []
        for sequence in random.sample(range(SEQUENCES), random.randint(1, SEQUENCES)) if step > 1 else [0]:
            size = (
                random.choice((1, 1, 1, 2, 5, 21)) if step > 1 else min(260, engine.context, graph.max_rows)
            )
            if whole or lengths[sequence] + size > engine.context:
                lengths[sequence] = logged[sequence] = 0
            is_image = size > 5 and random.random() < 0.5
            tokens = [random.randrange(min(256, engine.vocabulary)) for _ in range(size)]
            causal = random.random() < 0.25 if whole else not is_image  # as Qwen3-Embedding is
            run = Run(sequence, tokens, int(not whole), size * whole, causal=causal)
            fill_rows(rows := np.zeros(size, ROW), run, lengths[sequence])
            if whole or is_image:
                rows["vector"] = np.arange(size) + 1
                rows["rope_shift"] = np.reshape(
                    random.choices(range(9), k=rows["rope_shift"].size), (size, -1)
                )
            rows["logged"][0] = logged[sequence]
            if engine.recurrent and size == 2:  # the second is a draft token
                rows["tentative"][1] = 1
            lengths[sequence], logged[sequence] = lengths[sequence] + size, rows["tentative"][-1]
            parts.append(rows)
        made.append(np.concatenate(parts))
    return made


def check(build: str, model: edge.Model, isas: Sequence[str], count: int) -> Iterator[tuple[str, bool]]:
    """For each of the model's programs on each of `isas`: whether changing threads give the bits of one.

    A race raises CalledProcessError.
    """
    engines = {"": model.engine} | ({"its tower ": model.vision.tower.engine} if model.vision else {})
    for part, engine in engines.items():
        assert isinstance(engine, NativeEngine)
        vectors = engine.program.vectors[:260]
        vectors[:] = np.random.default_rng(0).standard_normal(vectors.shape, np.float32)
        made = steps(engine, count)
        expected = replay_steps([str(BUILD / "native" / "edge-replay")], engine, edge.isas()[-1], 1, made)
        assert expected.any() and np.isfinite(expected).all()
        for isa in isas:
            actual = replay_steps(command(build, "replay"), engine, isa, 0, made)
            yield f"{part}on {isa}", np.array_equal(actual.view(np.uint32), expected.view(np.uint32))


def load(model: str | Path, **keywords: Any) -> edge.Model:
    tokenizer = "bytes" if Path(model).suffix == ".bin" else None
    return edge.load(model, tokenizer=tokenizer, gpu="off", cache_mb=0, **keywords)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50_000)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--models", default="", help="a regular expression, to run only some")
    args = parser.parse_args()
    if not finds_a_deliberate_race("tsan"):
        raise SystemExit("ThreadSanitizer missed a deliberate race between tasks")
    print("ThreadSanitizer reports a deliberate race between tasks")
    print(f"{stress('tsan', args.jobs)}: no race", flush=True)
    small_models.make()
    models: dict[str, Any] = lineup.MODELS | {
        name: {"model": small_models.FOLDER / name, "load": {"context": 4096}} for name in _MORE
    }
    for name in filter(re.compile(args.models).search, models):
        with load(models[name]["model"], **models[name]["load"]) as model:
            for where, same in check("tsan", model, edge.isas(), args.steps):
                if not same:
                    raise SystemExit(f"{name}, {where}: the outputs differ from one thread's")
                print(f"{name}, {where}, {args.steps} steps: no race, and the same bits", flush=True)


if __name__ == "__main__":
    main()

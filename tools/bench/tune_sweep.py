"""Compares what edge-tune picks with an exhaustive sweep, and checks that it declines a software GPU.

The sweep shares no timing code with the tuner: it prefills real prompts into a real KV cache. Every setting
runs once. The tuner's picks and the sweep's leaders are then timed again, many times, so that one lucky run
can't decide. The user's profile isn't touched.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import edge
from edge.bench.timing import append, open_sequence, phase_of
from edge.bench.workload import dummy_tokens
from edge.board.detect import detect
from edge.board.sysfs import show_cpus
from edge.config.phase import Phase
from edge.config.schema import PHASES
from edge.protocol.limits import MAX_BATCH
from edge.tune.search_space import BATCHES
from edge.util.paths import cache_dir
from edge.util.table import table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0"
DECODE_TOKENS = 32
LEADERS = 3
GOAL, OVERRUN = 0.95, 1.1


class Choice(NamedTuple):
    isa: str
    threads: int
    cpus: tuple[int, ...]
    batch: int

    def __str__(self) -> str:
        return f"{self.isa}, threads {self.threads}, cpus {show_cpus(self.cpus)}, batch {self.batch}"


class Bench(ExitStack):
    """A model for each instruction set, with a sequence prefilled to each depth."""

    def __init__(self, source: str, depths: list[int]) -> None:
        super().__init__()
        self._loads = {}
        for isa in edge.isas()[1:] or edge.isas():
            model = self.enter_context(edge.load(source, isa=isa, profile=False, cache=False))
            engine, usual = model.engine, phase_of(model, "prefill")
            parents = [engine.open() for _ in depths]
            for parent, depth in zip(parents, depths, strict=True):
                append(engine, parent, dummy_tokens(depth, engine.vocabulary), usual)
            self._loads[isa] = engine, parents

    def choices(self, phase: str) -> list[Choice]:
        """Each thread count, both on all the CPUs and pinned to that many of the fastest."""
        ranked = [cpu for cluster in detect().usable for cpu in cluster.cpus]
        counts = range(1, len(ranked) + 1)
        places = {(count, tuple(sorted(cpus))) for count in counts for cpus in (ranked, ranked[:count])}
        batches = BATCHES if phase == "prefill" else [1]
        return [Choice(isa, *at, batch) for isa, at, batch in product(self._loads, sorted(places), batches)]

    def speed(self, phase: str, choice: Choice) -> float:
        """Tokens a second, over the depths."""
        (engine, parents), how, seconds = self._loads[choice.isa], Phase(*choice[1:]), []
        first, *tokens = dummy_tokens(
            1 + (MAX_BATCH if phase == "prefill" else DECODE_TOKENS), engine.vocabulary
        )
        for parent in parents:
            with open_sequence(engine, parent) as sequence:
                append(engine, sequence, [first], how)
                start = time.perf_counter()
                for step in [tokens] if phase == "prefill" else [[token] for token in tokens]:
                    append(engine, sequence, step, how)
                seconds.append(time.perf_counter() - start)
        return len(tokens) / fmean(seconds)


def tuned(source: str, budget: float, gpu: str) -> tuple[dict[str, Any], float]:
    """The command's JSON and its seconds, on a first run: no profile, no verdicts and no compiled kernels."""
    with tempfile.TemporaryDirectory() as home:
        (cache := Path(home, "cache")).mkdir()
        for each in cache_dir().iterdir():
            if each.name != "gpu":
                (cache / each.name).symlink_to(each)
        folders = dict.fromkeys(["EDGE_HOME", "POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR"], home)
        command = ["-m", "edge.cli.tune", source, f"--budget={budget}", f"--gpu={gpu}", "--json"]
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, *command], env=os.environ | folders)
        return json.loads(output), time.perf_counter() - start


def pick(result: dict[str, Any], phase: str) -> Choice:
    won = result[phase]
    return Choice(
        result["isa"], won["threads"], tuple(won["cpus"]), won["batch"] if phase == "prefill" else 1
    )


def race(bench: Bench, phase: str, picks: list[Choice], rounds: int) -> dict[Choice, float]:
    """The share of the best speed that each finalist has. Speeds are compared within a round."""
    once = {choice: bench.speed(phase, choice) for choice in bench.choices(phase)}
    ranked = sorted(once, key=once.__getitem__, reverse=True)
    finalists = list(dict.fromkeys([*picks, *ranked[:LEADERS]]))
    speeds = [
        {choice: bench.speed(phase, choice) for choice in finalists[:: -1 if turn % 2 else 1]}
        for turn in range(rounds)
    ]
    merits = {choice: median(each[choice] / fmean(each.values()) for each in speeds) for choice in finalists}
    shares = {choice: merit / max(merits.values()) for choice, merit in merits.items()}
    finals = {each: f"{median(turn[each] for turn in speeds):.1f}, {shares[each]:.1%}" for each in shares}
    rows = [[str(choice), f"{once[choice]:.1f}", finals.get(choice, "")] for choice in ranked]
    print(table([f"{phase}: {len(rows)} settings", "tokens/s", "in the final"], rows), end="\n\n", flush=True)
    return shares


def gpu_faults(result: dict[str, Any]) -> list[str]:
    faults = []
    for phase in PHASES:
        print(result["reasons"][phase])
        if not any(each["gpu_layers"] for each in result["measurements"][phase]):
            faults.append(f"the GPU's {phase} wasn't measured")
        if result[phase]["gpu"] != "off":
            faults.append(f"the GPU was chosen for {phase}")
    return faults


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--rounds", type=int, default=41, help="of the final; single runs are noisy")
    parser.add_argument("--gpus", nargs="+", default=["off", "opencl"], help="one run for each")
    args = parser.parse_args()

    edge.load(args.model, profile=False).close()  # downloads and packs it
    runs = {gpu: tuned(args.model, args.budget, gpu) for gpu in args.gpus}
    results = [result for result, _ in runs.values()]
    with Bench(args.model, results[0]["depths"]) as bench:
        shares = {
            name: race(bench, name, [pick(each, name) for each in results], args.rounds) for name in PHASES
        }
    faults = []
    for gpu, (result, seconds) in runs.items():
        print(f"--gpu {gpu}: {seconds:.1f} s of {args.budget:g}")
        faults += [f"--gpu {gpu} overran"] * (seconds > OVERRUN * args.budget)
        for phase in PHASES:
            share = shares[phase][choice := pick(result, phase)]
            print(f"{phase}: {choice} has {share:.1%} of the best speed")
            faults += [f"--gpu {gpu} missed the best {phase}"] * (share < GOAL)
        faults += gpu_faults(result) if gpu != "off" else []
    return "; ".join(faults) or 0


if __name__ == "__main__":
    sys.exit(main())

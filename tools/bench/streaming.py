"""Decode a mixture of experts under a memory cap of half its file, with Edge and with llama.cpp in turn.

Each run is a new process in a control group, which counts the page cache, and starts with none of the model
in memory. It reads a passage, and then takes the rest of it a token at a time, so that both engines' routers
see the same text. Edge's logits must be those of a run with no cap. It needs root.
"""

import argparse
import hashlib
import json
import math
import os
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
CONTEXT = 512
PEER_SECONDS = 60  # llama.cpp's decode is cut short after these, since a token may take it half a minute
Result = dict[str, Any]


def timed(step: Callable[[int], object], tokens: list[int], limit: float = math.inf) -> Result:
    """Decode's tokens/s, and the MB that it read from disk for each token."""
    blocks, start = resource.getrusage(resource.RUSAGE_SELF).ru_inblock, time.perf_counter()
    count, seconds = 0, 0.0
    while count < len(tokens) and seconds < limit:
        step(tokens[count])
        count, seconds = count + 1, time.perf_counter() - start
    blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock - blocks
    return {"decode": count / seconds, "read": blocks * 512 / 1e6 / count}


# Each engine's process imports only that engine, since imports count against the cap.
def run_edge(file: str, threads: int, prompt: list[int], rest: list[int]) -> Result:
    import edge
    from edge.config.phase import Phase
    from edge.engines.protocol import Run

    start, digest = time.perf_counter(), hashlib.sha256()
    with edge.load(file, context=CONTEXT, threads=threads, speculate=False, gpu="off") as model:
        engine, phase = model.engine, Phase(threads, (), CONTEXT)
        sequence = engine.open()

        def step(*tokens: int) -> None:
            digest.update(engine.step([Run(sequence, tokens, 1)], phase).tobytes())

        step(*prompt)
        result, before = {"first": time.perf_counter() - start}, model.expert_stats
        result |= timed(step, rest)
        if before and (after := model.expert_stats):
            found, read = after.found - before.found, after.read - before.read
            result |= {"found": found / (found + read), "experts_mb": model.settings["experts_mb"]}
    return result | {"logits": digest.hexdigest()}


def run_llamacpp(file: str, threads: int, prompt: list[int], rest: list[int]) -> Result:
    """Its weights are only mapped: repacking would copy the experts into memory that can't be reclaimed."""
    import llama_cpp as lib

    start = time.perf_counter()
    quiet = lib.llama_log_callback(lambda *_: None)
    lib.llama_log_set(quiet, None)
    lib.llama_backend_init()
    weights, settings = lib.llama_model_default_params(), lib.llama_context_default_params()
    weights.use_extra_bufts = False
    settings.n_ctx, settings.n_threads, settings.n_threads_batch = CONTEXT, threads, threads
    model = lib.llama_model_load_from_file(os.fsencode(file), weights)
    context = model and lib.llama_init_from_model(model, settings)

    def step(*tokens: int) -> None:
        array = (lib.llama_token * len(tokens))(*tokens)
        if not context or lib.llama_decode(context, lib.llama_batch_get_one(array, len(tokens))):
            raise SystemExit(f"llama.cpp can't run {file}")

    step(*prompt)
    return {"first": time.perf_counter() - start} | timed(step, rest, PEER_SECONDS)


ENGINES = {"Edge": run_edge, "llama.cpp": run_llamacpp}


def compare(args: argparse.Namespace, file: Path) -> bool:
    from pydoc_data.topics import topics

    import edge
    from edge.store.prepare import prepare
    from tools.fixtures.memory_cap import evict, memory_cap, run_in

    cap = int(file.stat().st_size * args.share)
    print(f"{file.name} under {cap >> 20} MiB: {args.prompt} + {args.tokens} tokens, {args.threads} threads")
    with memory_cap(cap) as group:  # packing has to fit too
        run_in(group, sys.executable, "-m", "edge", "pull", file)
    with edge.load(file, context=CONTEXT) as model:
        tokens = model.tokenize(topics["execmodel"])[: args.prompt + args.tokens]
    work = (str(file), args.threads, tokens[: args.prompt], tokens[args.prompt :])
    expected, packed = run_edge(*work)["logits"], prepare(file).path

    results: dict[str, list[Result]] = {name: [] for name in ENGINES}
    for _ in range(args.rounds):
        for name, runs in results.items():
            evict(file)
            evict(packed)
            with memory_cap(cap) as group:
                printed = run_in(
                    group, sys.executable, "-m", __spec__.name, "--run", json.dumps([name, *work])
                )
            runs.append(json.loads(printed))
            print(f"  {name}: {describe(runs[-1:])}", flush=True)
    for name, runs in results.items():
        print(f"{name}, the median: {describe(runs)}")
    ratios = [ours["decode"] / theirs["decode"] for ours, theirs in zip(*results.values(), strict=True)]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"decode is {statistics.median(ratios):.2f} times llama.cpp's ({spread})")
    same = all(run["logits"] == expected for run in results["Edge"])
    print(f"Edge's logits {'have the same bits as' if same else 'DIFFER from'} those with no cap")
    return same


def describe(runs: list[Result]) -> str:
    forms = {
        "decode": "{:.3g} tokens/s",
        "read": "{:.0f} MB read for each",
        "first": "first token after {:.1f} s",
        "found": "{:.0%} of experts found in memory",
        "experts_mb": "a cache of {:.0f} MiB",
    }
    present = (key for key in forms if key in runs[0])
    return ", ".join(forms[key].format(statistics.median(run[key] for run in runs)) for key in present)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a hub name")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--share", type=float, default=0.5, help="the cap, as a share of the file's size")
    parser.add_argument("--prompt", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--run", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        print(json.dumps(ENGINES[args.run[0]](*args.run[1:])))
        return

    from tools.fixtures import llamacpp

    llamacpp.use_tuned_library()
    source = llamacpp.gguf_file(args.model, "Q4_K_M")
    # A copy, because pages that another process has mapped could not be evicted, and would escape the cap.
    with tempfile.TemporaryDirectory(dir=llamacpp.FOLDER) as folder:
        os.environ["EDGE_HOME"] = folder
        if not compare(args, Path(shutil.copy(source, folder))):
            raise SystemExit(1)


if __name__ == "__main__":
    main()

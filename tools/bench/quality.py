"""Mean KL divergence from the unquantised model, for Edge and llama.cpp on the same GGUF files.

python -m tools.bench.quality [--quants Q4_0 Q8_0 ...]
"""

import argparse
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

import edge
from edge.cli.main import guarded
from edge.errors import EdgeError
from edge.util.table import table
from tools.bench.options import benchmark_parser
from tools.fixtures import llamacpp

Logits = NDArray[np.float32]  # [positions, vocabulary]

# English prose with some code, which every Python installation has.
TOPICS = ("execmodel", "objects", "exceptions", "import", "truth", "debugger", "formatstrings", "types")


def mean_kl(references: Iterable[Logits], candidates: Iterable[Logits]) -> float:
    """In nats a token, over every position of every passage."""
    divergences = []
    for reference, candidate in zip(references, candidates, strict=True):
        for expected, got in zip(map(log_softmax, reference), map(log_softmax, candidate), strict=True):
            divergences.append(np.sum(np.exp(expected) * (expected - got)))
    return float(np.mean(divergences))


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    shifted: NDArray[np.float64] = logits.astype(np.float64) - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def read_passages(args: argparse.Namespace) -> list[list[int]]:
    from transformers import AutoTokenizer

    text = args.text.read_text(encoding="utf-8") if args.text else "\n".join(topics[name] for name in TOPICS)
    tokens = AutoTokenizer.from_pretrained(args.model)(text, verbose=False)["input_ids"]
    needed = args.passages * args.tokens
    if len(tokens) < needed:
        raise EdgeError(f"the text has {len(tokens)} tokens, and the passages need {needed}")
    return [tokens[start : start + args.tokens] for start in range(0, needed, args.tokens)]


def reference_logits(hub_name: str, passages: list[list[int]], threads: int) -> list[Logits]:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    model = AutoModelForCausalLM.from_pretrained(hub_name, dtype=torch.float32)
    with torch.no_grad():
        return [model(torch.tensor([passage])).logits[0].numpy() for passage in passages]


def edge_logits(file: Path, passages: list[list[int]], threads: int, kv: str) -> Iterator[Logits]:
    with edge.load(file, context=len(passages[0]), threads=threads, kv=kv) as model:
        yield from map(model.logits, passages)


def llamacpp_logits(file: Path, passages: list[list[int]], threads: int) -> Iterator[Logits]:
    from llama_cpp import Llama

    model = Llama(
        str(file),
        n_ctx=len(passages[0]),
        n_threads=threads,
        n_threads_batch=threads,
        logits_all=True,
        verbose=False,
    )
    for passage in passages:
        model.reset()
        model.eval(passage)
        yield model.scores[: len(passage)]
    model.close()


def run(args: argparse.Namespace) -> int:
    llamacpp.use_tuned_library()
    passages = read_passages(args)
    references = reference_logits(args.model, passages, args.threads)
    rows = []
    for quant in args.quants:
        file = llamacpp.gguf_file(args.model, quant)
        theirs = mean_kl(references, llamacpp_logits(file, passages, args.threads))
        row = [quant, f"{theirs:.5f}"]
        for kv in ("q8", "f16"):
            ours = mean_kl(references, edge_logits(file, passages, args.threads, kv))
            row.append(f"{ours:.5f} (× {ours / theirs:.2f}, {ours - theirs:+.5f})")
        print(" | ".join(row), file=sys.stderr)
        rows.append(row)
    print(f"{args.model}: mean KL divergence over {args.passages} passages of {args.tokens} tokens\n")
    print(table(["file", "llama.cpp, f16 cache", "Edge, q8 cache", "Edge, f16 cache"], rows))
    return 0


if __name__ == "__main__":
    parser = benchmark_parser(__doc__)
    add = parser.add_argument
    add("--quants", nargs="+", default=["Q4_0", "Q4_K_M", "Q8_0"], help="llama-quantize's names")
    add("--text", type=Path, help="a UTF-8 file (default: topics from Python's language reference)")
    add("--passages", type=int, default=4)
    add("--tokens", type=int, default=512, help="in each passage")
    sys.exit(guarded(lambda: run(parser.parse_args())))

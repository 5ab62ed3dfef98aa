"""Mean KL divergence from the unquantised model: of Edge and llama.cpp on the same GGUF files, and of the
weights that Edge quantises itself.

python -m tools.bench.quality [--model NAME ...] [--quants Q4_0 Q8_0 ...]
"""

import argparse
import hashlib
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import edge
from edge.cli.main import guarded
from edge.config.schema import DEFAULT_MODEL
from edge.errors import EdgeError
from edge.formats.plan import QUANTS
from edge.store.hub import hub_folder
from edge.util.paths import replacing
from edge.util.table import table
from tools.fixtures import llamacpp
from tools.fixtures.oracles import Logits, llamacpp_logits, mean_kl, transformers_logits
from tools.fixtures.real_models import GEMMA, GRANITE, GRANITE_MOE, SMOLLM3, gemma_file

MODELS = (DEFAULT_MODEL, GRANITE, GRANITE_MOE, GEMMA, SMOLLM3)
USUAL_QUANTS = ("Q4_0", "Q4_K_M", "Q8_0")
FEWER_QUANTS = {GEMMA: ("Q4_K_M",), SMOLLM3: ("Q4_K_M",)}
COLUMNS = ("model", "file", "llama.cpp", "Edge, q8 cache", "Edge, f16 cache", "Edge's own weights, q8 cache")

# English prose with some code, which every Python installation has.
TOPICS = ("execmodel", "objects", "exceptions", "import", "truth", "debugger", "formatstrings", "types")


def model_file(name: str, quant: str) -> Path:
    if name != GEMMA:
        return llamacpp.gguf_file(name, quant)
    if quant != "Q4_K_M":
        raise EdgeError(f"{GEMMA} comes only as Q4_K_M")
    return gemma_file()


def read_passages(file: Path, args: argparse.Namespace) -> list[list[int]]:
    """Each starts with BOS if the model wants one: Gemma's predictions are poor without it."""
    from llama_cpp import Llama

    text = args.text.read_text(encoding="utf-8") if args.text else "\n".join(topics[name] for name in TOPICS)
    with closing(Llama(str(file), vocab_only=True, verbose=False)) as model:
        bos, tokens = model.tokenize(b""), model.tokenize(text.encode(), add_bos=False)
    length = args.tokens - len(bos)
    if len(tokens) < (needed := args.passages * length):
        raise EdgeError(f"the text has {len(tokens)} tokens, and the passages need {needed}")
    return [bos + tokens[start : start + length] for start in range(0, needed, length)]


def reference_logits(name: str, passages: list[list[int]], threads: int) -> list[Logits]:
    """They are slow to compute and large, so they are kept on disk and mapped."""
    folder = llamacpp.FOLDER / "logits" / name
    paths = [folder / f"{hashlib.sha256(str(passage).encode()).hexdigest()[:16]}.npy" for passage in passages]
    if not all(path.exists() for path in paths):
        folder.mkdir(parents=True, exist_ok=True)
        for path, logits in zip(paths, unquantised_logits(name, passages, threads), strict=True):
            with replacing(path) as out:
                np.save(out, logits)
    return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]


def unquantised_logits(name: str, passages: list[list[int]], threads: int) -> Iterator[Logits]:
    if name == GEMMA:  # without the original, the reference is the file's own weights in float32
        file = gemma_file()
        wide = llamacpp.quantize(file, file.with_suffix(".F32.gguf"), "F32", "--allow-requantize")
        return llamacpp_logits(wide, passages, threads, kv="F32")
    import torch

    torch.set_num_threads(threads)
    return transformers_logits(hub_folder(name), passages)


def edge_logits(
    source: Path, passages: list[list[int]], threads: int, kv: str, quant: str | None = None
) -> Iterator[Logits]:
    context = len(passages[0])
    with edge.load(source, engine="native", context=context, threads=threads, kv=kv, quant=quant) as model:
        yield from map(model.logits, passages)


def measure(name: str, quant: str, args: argparse.Namespace) -> list[str]:
    file = model_file(name, quant)
    passages = read_passages(file, args)
    references = reference_logits(name, passages, args.threads)
    theirs = mean_kl(references, llamacpp_logits(file, passages, args.threads))
    ours = [mean_kl(references, edge_logits(file, passages, args.threads, kv)) for kv in ("q8", "f16")]
    own = ""
    if name != GEMMA and quant in QUANTS:  # against the file on the same engine, so only the weights differ
        kl = mean_kl(references, edge_logits(hub_folder(name), passages, args.threads, "q8", quant))
        own = _beside(kl, ours[0])
    return [name.rpartition("/")[2], quant, f"{theirs:.5f}", *(_beside(kl, theirs) for kl in ours), own]


def _beside(kl: float, other: float) -> str:
    return f"{kl:.5f} (× {kl / other:.2f}, {kl - other:+.5f})"


def run(args: argparse.Namespace) -> int:
    llamacpp.use_tuned_library()
    rows = []
    for name in args.model:
        for quant in args.quants or FEWER_QUANTS.get(name, USUAL_QUANTS):
            rows.append(measure(name, quant.upper(), args))
            print(" | ".join(rows[-1]), file=sys.stderr)
    print(f"Mean KL divergence over {args.passages} passages of {args.tokens} tokens\n")
    print(table(COLUMNS, rows))
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", nargs="+", default=MODELS, help=f"hub names, or {GEMMA}")
    add("--quants", nargs="+", help=f"llama-quantize's names (default: {' '.join(USUAL_QUANTS)}, or fewer)")
    add("--threads", type=int, default=2)
    add("--text", type=Path, help="a UTF-8 file (default: topics from Python's language reference)")
    add("--passages", type=int, default=4)
    add("--tokens", type=int, default=512, help="in each passage")
    sys.exit(guarded(lambda: run(parser.parse_args())))

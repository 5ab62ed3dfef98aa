"""MiniLM's speed and peak memory beside llama.cpp on the same Q8_0 file, and ONNX Runtime's int8 model."""

import argparse
import json
import os
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from time import perf_counter

from edge.bench.stats import Stats
from edge.util.table import table

TEXTS = 256
ONNX_REPOSITORY, ONNX_FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
ONNX_BATCHES = (1, 2, 4, 8, 16, 32)  # texts
LLAMACPP_BATCHES = (160, 256, 512)  # tokens; fewer would cut the longest text
SECONDS = 1.5  # a process goes through the texts again until this long has passed

Embed = Callable[[list[str]], object]


def texts() -> list[str]:
    """From 3 to 120 words of Python's language reference."""
    choose, words = random.Random(0), [word for word in topics["execmodel"].split() if word.isalpha()]
    starts = [choose.randrange(len(words) - 120) for _ in range(TEXTS)]
    return [" ".join(words[start : start + choose.randint(3, 120)]) for start in starts]


def with_edge(file: str, threads: int) -> Embed:
    import edge

    return edge.load(file, threads=threads).embed


def with_llamacpp(file: str, threads: int, batch: int, flash: bool) -> Embed:
    from llama_cpp import Llama

    sizes = {"n_threads": threads, "n_threads_batch": threads, "n_batch": batch, "n_ubatch": batch}
    embed: Embed = Llama(file, embedding=True, flash_attn=flash, verbose=False, **sizes).embed
    return embed


def with_onnx(file: str, threads: int, batch: int) -> Embed:
    """Texts are sorted by length, as sentence-transformers does, so that there is little padding."""
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options)
    tokenizer = Tokenizer.from_file(str(Path(file).parents[1] / "tokenizer.json"))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()

    def embed(texts: list[str]) -> object:
        ordered, vectors = sorted(texts, key=len), []
        for start in range(0, len(ordered), batch):
            encoded = tokenizer.encode_batch(ordered[start : start + batch])
            ids, mask = (
                np.array([each.ids for each in encoded]),
                np.array([each.attention_mask for each in encoded]),
            )
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            vectors.append((session.run(None, inputs)[0] * mask[..., None].astype(np.float32)).sum(1))
        return vectors

    return embed


ENGINES: dict[str, Callable[..., Embed]] = {
    "Edge": with_edge,
    "llama.cpp": with_llamacpp,
    "ONNX Runtime": with_onnx,
}


def measure(engine: str, *arguments: str | int) -> tuple[float, float]:
    """Texts a second and peak MiB, in a process of its own."""
    command = [sys.executable, "-m", __spec__.name, "--child", json.dumps([engine, *arguments])]
    speed, memory = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return speed, memory


def child(engine: str, *arguments: str | int) -> None:
    embed, work = ENGINES[engine](*arguments), texts()
    embed(work[:16])
    started, passes = perf_counter(), 0
    while (elapsed := perf_counter() - started) < SECONDS:
        embed(work)
        passes += 1
    status = Path("/proc/self/status").read_text()
    print(json.dumps([passes * TEXTS / elapsed, int(status.partition("VmHWM:")[2].split()[0]) / 1024]))


def compare(threads: int, repeats: int) -> str:
    from huggingface_hub import hf_hub_download

    from tools.fixtures import llamacpp
    from tools.fixtures.real_models import MINILM

    llamacpp.use_tuned_library()
    os.environ["RAYON_NUM_THREADS"] = str(threads)  # with which the tokenizers library takes a batch
    gguf, folder = str(llamacpp.gguf_file(MINILM, "Q8_0")), llamacpp.FOLDER.with_name("onnx")
    _, onnx = (
        hf_hub_download(ONNX_REPOSITORY, name, local_dir=folder) for name in ("tokenizer.json", ONNX_FILE)
    )
    choices: dict[str, list[tuple[str | int, ...]]] = {
        "llama.cpp": [(gguf, threads, size, flash) for size in LLAMACPP_BATCHES for flash in (False, True)],
        "ONNX Runtime": [(onnx, threads, size) for size in ONNX_BATCHES],
    }
    settings: dict[str, tuple[str | int, ...]] = {"Edge": (gguf, threads)}
    for name, options in choices.items():
        settings[name] = max((measure(name, *each)[0], each) for each in options)[1]
    notes = {
        "Edge": "",
        "llama.cpp": "{} tokens a batch, flash attention: {}".format(*settings["llama.cpp"][2:]),
        "ONNX Runtime": "{} texts a batch".format(*settings["ONNX Runtime"][2:]),
    }
    measure("Edge", gguf, threads)  # packs it
    rounds = [{name: measure(name, *each) for name, each in settings.items()} for _ in range(repeats)]
    rows = [
        [
            name,
            f"{Stats.of(each[name][0] for each in rounds).median:.0f}",
            f"{Stats.of(each['Edge'][0] / each[name][0] for each in rounds):.2f}",
            f"{Stats.of(each[name][1] for each in rounds).median:.0f}",
            notes[name],
        ]
        for name in settings
    ]
    return table(["engine", "texts/s", "Edge's speed over it", "peak MiB", "best settings"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        child(*args.child)
    else:
        print(compare(args.threads, args.repeats))

"""Print the memory that models need (docs/choosing.md), and how well they classify with `choices`."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import yaml

import edge
from edge.store.summary import summarise
from edge.util.table import table
from tools.fixtures.random_model import write_hollow
from tools.fixtures.shapes import SHAPES, Shape

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]
HUB_MODELS = [
    *(f"{model}:Q8_0" for model in MODELS[:2]),
    "ibm-granite/granite-4.0-350m:Q8_0",
    "ibm-granite/granite-3.1-1b-a400m-instruct:Q4_K_M",
    f"{MODELS[2]}:Q4_K_M",
    "HuggingFaceTB/SmolLM3-3B:Q4_K_M",
]
BY_SHAPE = {name: SHAPES[name] for name in ("Qwen3.5-0.8B", "Qwen3.5-2B", "Gemma-3-1B", "Gemma-4-E2B")} | {
    "Llama-3.2-1B": Shape(2048, 8192, 16, 32, 8, 128_256, "Q4_K_M"),
    "Qwen3-1.7B": Shape(2048, 6144, 28, 16, 8, 151_936, "Q4_K_M", "qwen3", head_size=128),
    "Qwen3.5-4B": Shape(2560, 9216, 32, 16, 4, 248_320, "Q4_K_M", "qwen35", 256, period=4, value_heads=32),
    "Gemma-4-E4B": Shape(2560, 10_240, 42, 8, 2, 262_144, "Q4_K_M", "gemma4", 256, 512, 6, 18),
    "Qwen3-30B-A3B": Shape(
        2048, 768, 48, 32, 4, 151_936, "Q4_K_M", "qwen3moe", 128, experts=128, chosen=8, tied=False
    ),
}
TASKS = Path(__file__).with_name("classification.yaml")


def memory_row(name: str, model: str) -> list[str]:
    facts = summarise(model, context=4096, kv="q8", experts_mb=0)
    sizes = (facts["size"], facts["read_per_token"], facts["memory"]["cache"], facts["memory"]["total"])
    return [name, facts["quant"], *(f"{round(size / 2**20):,}" for size in sizes)]


def memory_table() -> str:
    rows = [memory_row(model.partition("/")[2].partition(":")[0], model) for model in HUB_MODELS]
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in BY_SHAPE.items():
            write_hollow(path := Path(folder, "shape.gguf"), shape)
            rows.append(memory_row(name, str(path)))
    rows.sort(key=lambda row: int(row[-1].replace(",", "")))
    return table(["model", "type", "file", "read per token", "KV cache", "memory"], rows)


def right_choices(model: edge.Model, task: dict[str, Any]) -> tuple[int, int]:
    """How many of the task's texts the model labels rightly, and how many there are."""
    cases = [(text, label) for label, texts in task["texts"].items() for text in texts]
    chats = [[{"role": "user", "content": task["prompt"].format(text=text)}] for text, _ in cases]
    replies = model.generate_many(chats, choices=list(task["texts"]), temperature=0, reasoning=False)
    return sum(reply.text == label for reply, (_, label) in zip(replies, cases, strict=True)), len(cases)


def classification_table(models: list[str], threads: int) -> str:
    tasks = yaml.safe_load(TASKS.read_text(encoding="utf-8"))
    rows = []
    for name in models:
        with edge.load(name, threads=threads, gpu="off") as model:
            scores = [right_choices(model, task) for task in tasks.values()]
        overall = sum(right for right, _ in scores), sum(cases for _, cases in scores)
        rows.append([name, *(f"{right} of {cases}" for right, cases in [*scores, overall])])
    return table(["model", *tasks, "all"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=HUB_MODELS, help="the models that classify")
    parser.add_argument("--threads", type=int, default=2)
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--memory-only", action="store_true", help="download and run no model")
    only.add_argument("--classify-only", action="store_true", help="leave out the table of memory")
    args = parser.parse_args()
    if not args.classify_only:
        print(memory_table(), end="\n\n", flush=True)
    if not args.memory_only:
        print(classification_table(args.models, args.threads))


if __name__ == "__main__":
    main()

"""Print the memory that models need (docs/choosing.md), and how well they pick a tool (docs/speed.md)."""

import argparse
import json
import tempfile
from pathlib import Path

import edge
from edge.store.summary import summarise
from edge.util.table import table
from tools.fixtures.random_model import write_hollow
from tools.fixtures.shapes import SHAPES, Shape
from tools.fixtures.workloads import HOME_TOOLS, ROOMS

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
CASES: list[tuple[str, str, object]] = [
    case
    for room, minutes in zip(ROOMS, (5, 12, 40), strict=True)
    for case in [
        (f"Turn on the {room} light.", "set_light", {"room": room, "state": "on"}),
        (f"Lights off in the {room}, please.", "set_light", {"room": room, "state": "off"}),
        (f"What is the temperature in the {room}?", "get_temperature", {"room": room}),
        (f"Is it cold in the {room}?", "get_temperature", {"room": room}),
        (f"Set a timer for {minutes} minutes.", "start_timer", {"minutes": minutes}),
        (f"Remind me in {minutes} minutes.", "start_timer", {"minutes": minutes}),
    ]
]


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


def right_calls(model: edge.Model, choice: str) -> int:
    right = 0
    for question, name, arguments in CASES:
        messages = [{"role": "user", "content": question}]
        reply = model.generate(
            messages, tools=HOME_TOOLS, tool_choice=choice, parallel_tool_calls=False, max_tokens=48
        )
        calls = [
            (call["function"]["name"], json.loads(call["function"]["arguments"])) for call in reply.tool_calls
        ]
        right += calls == [(name, arguments)]
    return right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory-only", action="store_true", help="download and run no model")
    args = parser.parse_args()
    print(memory_table(), flush=True)
    if args.memory_only:
        return
    print(f"\nRight calls of {len(CASES)}, with tool_choice auto and required")
    for model in [*MODELS[:2], *HUB_MODELS[2:5]]:
        with edge.load(model, gpu="off") as loaded:
            print(
                f"| {model} | {right_calls(loaded, 'auto')} | {right_calls(loaded, 'required')} |", flush=True
            )


if __name__ == "__main__":
    main()

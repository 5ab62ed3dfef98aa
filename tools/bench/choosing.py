"""Print the memory that models need (docs/choosing.md), and how well they pick a tool (docs/speed.md)."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import edge
from edge.store.summary import summarise
from tools.fixtures.random_model import write_hollow
from tools.fixtures.shapes import SHAPES, Shape

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")]
OTHERS = {  # by their dimensions alone
    "Qwen2.5-0.5B": SHAPES["0.5B"],
    "Qwen3-0.6B": SHAPES["Qwen3-0.6B"],
    "Gemma-3-1B": SHAPES["Gemma-3-1B"],
    "Llama-3.2-1B": Shape(2048, 8192, 16, 32, 8, 128_256, "Q4_K_M"),
    "Qwen2.5-1.5B": SHAPES["1.5B"],
    "Qwen3-1.7B": Shape(2048, 6144, 28, 16, 8, 151_936, "Q4_K_M", "qwen3", head_size=128),
    "Llama-3.2-3B": Shape(3072, 8192, 28, 24, 8, 128_256, "Q4_K_M"),
    "Qwen3-4B": Shape(2560, 9728, 36, 32, 8, 151_936, "Q4_K_M", "qwen3", head_size=128),
}
ROOMS = ["kitchen", "bedroom", "garage"]


def _tool(name: str, description: str, **properties: Any) -> dict[str, Any]:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    _tool("set_light", "Turn a room's light on or off", room={"enum": ROOMS}, state={"enum": ["on", "off"]}),
    _tool("get_temperature", "Read a room's temperature", room={"enum": ROOMS}),
    _tool("start_timer", "Start a timer", minutes={"type": "integer"}),
]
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


def memory_row(name: str, model: str) -> str:
    facts = summarise(model, context=4096, kv="q8")
    sizes = (facts["size"], facts["memory"]["total"], facts["memory"]["cache"])
    return f"| {name} | {facts['quant']} | {' | '.join(f'{round(size / 2**20):,}' for size in sizes)} |"


def right_calls(model: edge.Model, choice: str) -> int:
    right = 0
    for question, name, arguments in CASES:
        messages = [{"role": "user", "content": question}]
        reply = model.generate(
            messages, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False, max_tokens=48
        )
        calls = [
            (call["function"]["name"], json.loads(call["function"]["arguments"])) for call in reply.tool_calls
        ]
        right += calls == [(name, arguments)]
    return right


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for model in MODELS:
        for quant in ("Q4_0", "Q8_0"):
            print(memory_row(model.partition("/")[2], f"{model}:{quant}"), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in OTHERS.items():
            write_hollow(path := Path(folder, "shape.gguf"), shape)
            print(memory_row(name, str(path)), flush=True)
    print(f"\nRight calls of {len(CASES)}, with tool_choice auto and required")
    for model in [*MODELS, f"{MODELS[-1]}:Q4_0"]:
        with edge.load(model, gpu="off") as loaded:
            print(
                f"| {model} | {right_calls(loaded, 'auto')} | {right_calls(loaded, 'required')} |", flush=True
            )


if __name__ == "__main__":
    main()

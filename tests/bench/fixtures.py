"""A tiny model, and a simulated llama-bench whose speeds follow a formula."""

import sys

from tools.fixtures import random_model
from tools.fixtures.shapes import Shape

TINY = Shape(width=256, ffn=512, layers=2, heads=4, kv_heads=2, vocabulary=1024, quant="Q4_K_M")

USAGES = {
    "mainline": "-p, --n-prompt <n>\n-d, --n-depth <n>\n-fa, --flash-attn <on|off|auto>\n--repack <0|1>",
    "fork": "-p, --n-prompt <n>\n-gp <pp,tg>\n-fa, --flash-attn <0|1>\n-rtr, --run-time-repack <0|1>",
    "old": "-p, --n-prompt <n>",
}

# A token takes 1 ms, and 1 µs more for each one before it. Repacking and a batch of 256 each halve the
# first part, flash attention halves the second, and a quantised value cache fails.
SIMULATOR = """
import json, os, sys
if sys.argv[1] == "--help":
    sys.exit(print(USAGE))
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
with open(sys.argv[0] + ".log", "a") as log:
    print(flags["-t"], sorted(os.sched_getaffinity(0)), file=log)
known = USAGE.replace(",", " ").split() + "-m -t -ngl -o -r -n -ub -ctk -ctv".split()
if set(flags) - set(known) or flags.get("-fa", "") not in USAGE or flags.get("-ctv") == "q8_0":
    sys.exit("failed to create context")
base = 1e6 / (1 + (flags.get("--repack", flags.get("-rtr")) == "1")) / (1 + (flags.get("-ub") == "256"))
slope = 1e3 / (1 + (flags.get("-fa") in ("on", "1")))
tests = [(int(flags.get("-d", 0)), int(count)) for count in [*flags["-p"].split(","), flags["-n"]]]
if "-gp" in flags:
    tests.append(tuple(map(int, flags["-gp"].split(","))))
times = [sum(base + slope * n for n in range(depth, depth + count)) for depth, count in tests if count]
print(json.dumps([{"samples_ns": [time] * int(flags["-r"])} for time in times]))
"""


def simulated_llama_bench(folder, kind):
    path = folder / f"{kind}-bench"
    path.write_text(f"#!{sys.executable} -S\nUSAGE = {USAGES[kind]!r}\n{SIMULATOR}")
    path.chmod(0o755)
    return str(path)


def tiny_model(folder, name="tiny.gguf"):
    random_model.write(folder / name, TINY)
    return str(folder / name)

"""What speculative decoding gains on real text, in bytes read and in speed, as a Markdown table.

python -m tools.bench.speculation [--rows 360M home ...] [--isa avx2]
"""

import argparse
import random
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import edge
from edge.bench.prompts import EARLIER_PROSE, PROSE
from edge.bench.stats import Stats
from edge.bench.text import TextResult, as_prompt, decode, measure_text
from edge.cli.main import guarded
from edge.runtime.model import Model
from edge.util.table import table
from tools.fixtures import llamacpp
from tools.fixtures.real_models import GRANITE, gemma_file
from tools.fixtures.workloads import HOME_TOOLS, home_commands

LARGE = partial(llamacpp.gguf_file, "HuggingFaceTB/SmolLM2-1.7B-Instruct", "Q4_K_M")
SMALL = partial(llamacpp.gguf_file, "HuggingFaceTB/SmolLM2-135M-Instruct", "Q4_0")
PEER = "llama.cpp"
COMMANDS = home_commands(random.Random(1))


class Work(NamedTuple):
    model: str | Callable[[], Path]
    draft: Callable[[], Path] | None = None
    options: Mapping[str, Any] = {}
    earlier: tuple[str, ...] = EARLIER_PROSE
    timed: tuple[str, ...] = PROSE

    def load(self, speculate: bool, **settings: Any) -> Model:
        """With nothing from the disk cache, and no profile."""
        source = self.model() if callable(self.model) else self.model
        draft = self.draft and self.draft()
        return edge.load(source, draft=draft, speculate=speculate, disk_cache_mb=0, profile=False, **settings)


ROWS = {
    "1.7B": Work(LARGE, SMALL),
    "1.7B-sampled": Work(LARGE, SMALL, {"temperature": 0.7, "seed": 1}),
    "360M": Work("HuggingFaceTB/SmolLM2-360M-Instruct:Q4_0"),
    "Granite": Work(f"{GRANITE}:Q8_0"),
    # This file is the base model, whose greedy replies loop without a penalty.
    "Gemma": Work(gemma_file, options={"repeat_penalty": 1.2}),
    "home": Work(f"{GRANITE}:Q8_0", None, {"tools": HOME_TOOLS}, (*COMMANDS[:20],), (*COMMANDS[20:],)),
    # Where least can be gained: the quickest steps, and tokens that are hard to guess.
    "135M-hot": Work(SMALL, options={"temperature": 1.5, "seed": 1}),
}


def results(work: Work, args: argparse.Namespace) -> Iterator[tuple[str, TextResult]]:
    settings = {"threads": args.threads, "isa": args.isa, "decode": {"batch": args.step_rows}}
    options = {"max_tokens": args.tokens, **work.options}
    with work.load(False, **settings) as plain:
        timed = [as_prompt(plain, question) for question in work.timed]
        for label, earlier in (("fresh", ()), (f"after {len(work.earlier)}", work.earlier))[args.warm_only :]:
            with work.load(True, **settings) as speculating:
                # In one batch, which is quicker. The memory of replies learns the same.
                speculating.generate_many([as_prompt(plain, question) for question in earlier], **options)
                yield label, measure_text(plain, speculating, timed, **options)


def beside_llamacpp(args: argparse.Namespace) -> str:
    """Both use the same files, and llama.cpp the best of several settings for its drafts."""
    files, threads = ("-m", LARGE(), "-md", SMALL(), "--spec-type", "draft-simple"), str(args.threads)
    command = (
        llamacpp.speculative_binary(),
        *files,
        "-t",
        threads,
        "-td",
        threads,
        "--temp",
        "0",
        "-c",
        "1024",
    )

    def theirs(text: str, tokens: int, flags: Sequence[str]) -> float:
        more = ("-p", text, "-n", str(tokens), *flags)
        printed = subprocess.run([*command, *more], capture_output=True, errors="replace", check=True).stderr
        return float(re.findall(r"decoded .* speed: +([\d.]+)", printed)[-1])

    with ROWS["1.7B"].load(True, threads=args.threads) as model:
        prompts = [as_prompt(model, question) for question in PROSE]
        texts = [model.detokenize(model.encode(prompt)) for prompt in prompts]
        choices = [("--spec-draft-n-max", n, "--spec-draft-p-min", p) for n in "23" for p in ("0", "0.4")]
        best = max(choices, key=lambda flags: theirs(texts[1], 64, flags))
        pairs = []
        for prompt, text in zip(prompts, texts, strict=True):
            peer, own = theirs(text, args.tokens, best), decode(model, prompt, {"max_tokens": args.tokens})
            pairs.append((own.tokens / sum(own.gaps), peer))
    speeds = [f"{Stats.of(column).median:.1f}" for column in zip(*pairs, strict=True)]
    row = [*speeds, f"{Stats.of(own / peer for own, peer in pairs):.2f}", f"`{' '.join(best)}`"]
    return table(["Edge, tokens/s", "llama.cpp, tokens/s", "× llama.cpp", "its flags"], [row])


def run(args: argparse.Namespace) -> int:
    header = [
        "work",
        "memory",
        "replies",
        "bytes ÷ plain",
        "accepted",
        "tokens/s",
        "× plain",
        "longest pause",
    ]
    lines = []
    for name in filter(ROWS.__contains__, args.rows):
        for label, result in results(ROWS[name], args):
            lines.append(
                [
                    *(name, label, str(result.replies)),
                    f"{result.bytes_per_token / result.plain_bytes_per_token:.3f}",
                    f"{result.accepted_tokens / result.tokens:.0%}",
                    f"{result.tokens_per_second:.1f}",
                    f"{result.speedup:.2f}",
                    f"{result.longest_pause:.1f}",
                ]
            )
            print(" | ".join(lines[-1]), file=sys.stderr)
    if lines:
        print(table(header, lines), flush=True)
    if PEER in args.rows:
        print("", beside_llamacpp(args), sep="\n")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=[*ROWS, PEER], default=[*ROWS, PEER])
    add("--threads", type=int, default=2)
    add("--isa", help="the instruction set (default: this CPU's best)")
    add("--tokens", type=int, default=200, help="the longest reply")
    add("--warm-only", action="store_true", help="leave out the runs with a fresh memory of replies")
    add("--step-rows", type=int, default=4, help="the most rows in a step")
    sys.exit(guarded(lambda: run(parser.parse_args())))

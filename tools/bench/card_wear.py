"""What a simulated day of home commands and sensor turns writes to a card. Run it as root.

The card is a loop-mounted ext4 image, and the count is its block device's. The model is tiny and random, but
its prefix files are padded to SmolLM2-1.7B's size. The requests are spread evenly over a simulated clock,
which is the worst case: no two share a commit of the file system's journal.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any
from unittest import mock

import edge
from edge.generation.prefix_cache import disk_cache, write_budget
from edge.generation.prefix_cache.snapshot_files import Block, Contents, SnapshotFile, file_size
from edge.generation.speculation import reply_memory
from edge.runtime.model import Model
from tools.fixtures import random_model
from tools.fixtures.shapes import Shape
from tools.fixtures.workloads import ROOMS, home_commands

TARGET = 200e6  # bytes
COMMANDS, TURNS, SENSORS = 500, 10_000, 10
SHAPE = Shape(width=64, ffn=64, layers=1, heads=1, kv_heads=1, vocabulary=4096, quant="Q4_0")
SCALE = 24 * 32  # SmolLM2-1.7B's layers and KV heads, which have the same size as that one
CHATML = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SETTINGS: dict[str, Any] = {"context": 4096, "cache_mb": 5, "threads": 1}  # which holds every sensor's chat
HOME_TOKENS = 2400
FAILING, LOOP_STEPS = 0.2, 10  # the share of commands whose tool calls fail, and how often those are tried
WRITEBACK = 30  # seconds; Linux's default for how long a page stays dirty


class Card:
    def __init__(self, folder: Path, descriptor: int) -> None:
        self.folder, self._descriptor = folder, descriptor
        device = folder.stat().st_dev
        self._stat = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")

    def commit(self) -> None:
        """Commit the journal, as ext4 does within 5 s of a change."""
        os.fsync(self._descriptor)

    def write_back(self) -> int:
        """Write every dirty page. Returns the bytes that the device has written so far."""
        ctypes.CDLL(None).syncfs(self._descriptor)
        return int(self._stat.read_text().split()[6]) * 512


@contextmanager
def mounted() -> Iterator[Card]:
    with tempfile.TemporaryDirectory(prefix="edge-") as name, ExitStack() as stack:
        image, folder = Path(name, "image"), Path(name, "card")
        eager = "lazy_itable_init=0,lazy_journal_init=0"  # or the kernel would write these during the day
        subprocess.run(
            ["mkfs.ext4", "-q", "-b", "4096", "-E", eager, image, "2G"], check=True, stdout=subprocess.DEVNULL
        )
        folder.mkdir()
        subprocess.run(["mount", "-o", "loop,noatime", image, folder], check=True)
        stack.callback(subprocess.check_call, ["umount", "--lazy", str(folder)])  # the weights may be mapped
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        yield Card(folder, descriptor)


@contextmanager
def scaled_prefix_files() -> Iterator[None]:
    write = SnapshotFile.write

    def scaled_size(contents: Contents, page_bytes: Sequence[int], state_bytes: int) -> int:
        return file_size(contents, [size * SCALE for size in page_bytes], state_bytes)

    def padded(path: Path, fingerprint: str, contents: Contents, blocks: Sequence[Block]) -> SnapshotFile:
        written = write(path, fingerprint, contents, blocks)
        with path.open("ab") as file:
            file.writelines(bytes(block.size * (SCALE - 1)) for block in blocks)
        return written

    with (
        mock.patch.object(disk_cache, "file_size", scaled_size),
        mock.patch.object(SnapshotFile, "write", padded),
    ):
        yield


class Home:
    """Requests as Home Assistant sends them without `focus`, and sensors that each have a conversation."""

    def __init__(self, model: Model) -> None:
        self._model, self._choose = model, Random(0)
        self._commands, self._system = home_commands(self._choose), "You control these devices.\n"
        while len(model.tokenize(self._system)) < HOME_TOKENS:
            self._system += f"- light {self._choose.randrange(10_000)} in the {self._choose.choice(ROOMS)}\n"

    def command(self) -> None:
        """Its replies are greedy, so a command that is given again repeats its loop."""
        messages = [_said("system", self._system), _said("user", self._choose.choice(self._commands))]
        failing = self._choose.random() < FAILING
        result = '{"error": "MatchFailedError", "text": "no such name in that area"}' if failing else "done"
        for _ in range(LOOP_STEPS if failing else 2):
            reply = self._model.generate(messages, max_tokens=20, ignore_eos=True)
            messages += [_said("assistant", reply.text), _said("user", result)]

    def sensor_turn(self, number: int) -> None:
        celsius, humidity = self._choose.uniform(15, 30), self._choose.randrange(30, 70)
        reading = f'{{"temperature": {celsius:.1f}, "humidity": {humidity}, "battery": 87}}'
        said = [_said("system", "Say whether this reading is unusual."), _said("user", reading)]
        chat = self._model.conversation(f"sensor-{number % SENSORS}/chat")
        chat.generate(said, max_tokens=16, ignore_eos=True, temperature=1, seed=number)


def _said(role: str, content: str) -> dict[str, Any]:
    return {"role": role, "content": content}


def measure(card: Card, hours: float) -> int:
    os.environ["EDGE_HOME"] = str(card.folder)
    random_model.write(file := card.folder / "tiny.gguf", SHAPE, CHATML)
    prefixes, began, now, written_back = card.folder / "cache" / "prefixes", time.time(), 0.0, 0.0
    clock = SimpleNamespace(time=lambda: began + now, monotonic=lambda: now)
    with (
        mock.patch.object(write_budget, "time", clock),
        mock.patch.object(reply_memory, "time", clock),
        scaled_prefix_files(),
    ):
        with edge.load(file, **SETTINGS) as model:
            Home(model).command()
        start, first = card.write_back(), disk_cache.used_bytes(prefixes)
        with edge.load(file, **SETTINGS) as model:
            home, turns = Home(model), round(TURNS * hours / 24)
            for number in range(turns):
                now = number * write_budget.DAY / TURNS
                if number % (TURNS // COMMANDS) == 0:
                    home.command()
                home.sensor_turn(number)
                card.commit()
                if now >= written_back + WRITEBACK:
                    written_back += WRITEBACK
                    card.write_back()
    total = card.write_back() - start
    stored = sum(path.stat().st_size for path in card.folder.glob("state/conversations/*"))
    more = disk_cache.used_bytes(prefixes) - first
    print(f"The first prompt's files take {first / 1e6:.0f} MB.")
    print(f"Then {turns * COMMANDS // TURNS} commands and {turns} turns wrote {total / 1e6:.1f} MB.")
    print(f"They left {more / 1e6:.1f} MB more of prefix files, and {stored / 1e6:.1f} MB of conversations.")
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, default=24, help="stop after this much of the day")
    args = parser.parse_args()
    with mounted() as card:
        if measure(card, args.hours) >= TARGET:
            sys.exit(f"the target is under {TARGET / 1e6:.0f} MB")


if __name__ == "__main__":
    main()

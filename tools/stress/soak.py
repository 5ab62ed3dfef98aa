"""The daemon's memory over many requests of every kind, and its CPU time and memory while it idles."""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random
from typing import Any

import edge
from edge.cli.main import guarded
from edge.errors import EdgeError, RequestError
from edge.store.prepare import prepare
from edge.util.paths import cache_dir
from tools.fixtures.temp_daemon import SMALL_MODEL, TempDaemon, temp_broker, temp_daemon

CLIENTS, STAGES = 4, 10
CACHE_MB = 16  # full within the first stage
MOST_GROWTH, MOST_MIB, MOST_IDLE = 1.03, 150, 0.005
WORDS = ["lamp", "door", "rain", "cat", "hall", "warm", "open", "night", "garden", "bell", "tea", "wind"]


def resident(pid: int) -> float:
    """In MiB, without the weights. A library that two processes share counts in both."""
    total, weights = 0, False
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        key, _, rest = line.partition(" ")
        if not key.endswith(":"):
            weights = str(cache_dir().resolve() / "packed") in rest
        elif key == "Rss:" and not weights:
            total += int(rest.split()[0])
    return total / 1024


def cpu_seconds(pid: int) -> float:
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def ask(daemon: TempDaemon, url: str, number: int) -> None:
    """Prompts, schemas and clients' names keep changing, so that a leak for each of them would show."""
    random = Random(number)
    chat = [{"role": "user", "content": " ".join(random.choices(WORDS, k=5))}]
    ways: list[dict[str, Any]] = [{"socket": daemon.socket}, {"mqtt": url, "name": f"client{number}"}]
    client = edge.Client(**ways[number % 2])
    match number // 2 % 10:
        case 0:
            daemon.fetch("/api/chat", {"messages": chat, "options": {"num_predict": 2}})
        case 1:
            client.generate(chat, schema={"enum": [random.choice(WORDS), number]}, max_tokens=3)
        case 2:
            with closing(client.stream(chat, max_tokens=64, ignore_eos=True)) as abandoned:
                next(abandoned)
        case 3:
            client.generate(chat, conversation=f"talk{number}", max_tokens=2)
            client.conversation(f"talk{number}").delete()
        case 4:
            try:
                client.generate([1] * 600)
            except RequestError:
                return
            raise EdgeError("a prompt longer than the context was answered")
        case _:
            client.generate(chat, max_tokens=2, temperature=0.8, logprobs=True)


def run(args: argparse.Namespace) -> int:
    prepare(args.model, None)
    with temp_broker() as port:
        url = f"mqtt://127.0.0.1:{port}"
        load = {"context": 512, "cache_mb": CACHE_MB, "disk_cache_mb": 0}
        with temp_daemon({"model": args.model, "load": load, "mqtt": {"url": url}}) as daemon:
            pids, sizes = [daemon.process.pid, daemon.get("/status")["worker"]], []
            print(f"{args.model}. MiB beyond the weights, with a full prefix cache of {CACHE_MB} MiB")
            print(f"{'requests':>8}{'daemon':>8}{'worker':>8}{'files':>7}")
            with ThreadPoolExecutor(CLIENTS) as pool:
                for stage in range(STAGES):
                    numbers = range(args.requests * stage // STAGES, args.requests * (stage + 1) // STAGES)
                    list(pool.map(lambda number: ask(daemon, url, number), numbers))
                    time.sleep(2)  # an idle worker gives freed memory back
                    own = [resident(pid) for pid in pids]
                    files = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
                    print(f"{numbers.stop:8}{own[0]:8.1f}{own[1]:8.1f}{files:7}", flush=True)
                    sizes.append(sum(own))
            before = sum(map(cpu_seconds, pids))
            time.sleep(args.idle)
            idle = (sum(map(cpu_seconds, pids)) - before) / args.idle
            print(f"By outcome: {daemon.get('/status')['counters']['requests']}")
    # The first two stages fill the caches. The bounded tables of clients and repeats add about 3 MiB later.
    growth, beyond = sizes[-1] / sizes[2], sizes[-1] - CACHE_MB
    print(f"From the third stage to the last, memory changed by {growth - 1:+.1%}.")
    print(f"Idle for {args.idle:g} s: {idle:.2%} of a core, and {beyond:.0f} MiB beyond weights and caches.")
    return int(growth > MOST_GROWTH or beyond > MOST_MIB or idle > MOST_IDLE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=f"{SMALL_MODEL}:Q4_0")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--idle", type=float, default=60, metavar="SECONDS")
    sys.exit(guarded(lambda: run(parser.parse_args())))

"""How long the status routes take to answer while the daemon prefills a long prompt on every core."""

import argparse
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from edge.config.schema import DEFAULT_MODEL
from edge.store.prepare import prepare
from tools.fixtures.temp_daemon import temp_daemon

ROUTES = (
    "/health",
    "/status",
    "/metrics",
    "/v1/models",
    "/api/tags",
    "/api/ps",
    "/api/v1/model",
    "/api/v1/info/version",
)
TARGET = 0.1  # seconds


def measure(model: str, tokens: int) -> bool:
    """From the moment the prompt is sent, so that encoding it counts too."""
    prepare(model, None)
    times: dict[str, list[float]] = {route: [] for route in ROUTES}
    words = Random(0).choices(["the", "lamp", "is", "on", "off", "in", "hall", "and"], k=tokens)
    body = {"messages": [{"role": "user", "content": " ".join(words)}], "max_tokens": 1}
    config = {"model": model, "load": {"context": tokens + 192, "cache": False}}
    with temp_daemon(config) as daemon, ThreadPoolExecutor() as pool:
        threads = daemon.get("/status")["models"][0]["settings"]["prefill"]["threads"]
        began = time.monotonic()
        reply = pool.submit(daemon.fetch, "/v1/chat/completions", body)
        while not reply.done():
            for route, taken in times.items():
                start = time.monotonic()
                daemon.fetch(route)
                taken.append(time.monotonic() - start)
                time.sleep(0.01)
        reply.result()
        seconds, read = time.monotonic() - began, daemon.get("/status")["counters"]["prompt_tokens"]
    print(f"{model}: a prompt of {read} tokens took {seconds:.1f} s on {threads} threads")
    print(f"{'route':24}{'polls':>6}{'median ms':>11}{'slowest ms':>12}")
    for route, taken in times.items():
        print(f"{route:24}{len(taken):6}{statistics.median(taken) * 1000:11.1f}{max(taken) * 1000:12.1f}")
    return max(map(max, times.values())) <= TARGET


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=8000)
    if not measure(**vars(parser.parse_args())):
        sys.exit(f"a route took more than {TARGET * 1000:.0f} ms")

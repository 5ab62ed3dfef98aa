"""Uses whatever in Edge depends on the size of a page, and prints the results as one line of JSON.

usage: workload.py MIXTURE.gguf MODEL. It runs alone on the emulated board, so it imports nothing from tools/.
"""

import hashlib
import importlib
import json
import mmap
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import edge
from edge.store.summary import summarise

MARK = "RESULTS "
_COMPILED = ("aiohttp", "hf_xet", "llguidance", "PIL._imaging", "PIL._webp", "yaml._yaml")  # loaded on demand
_TOKENS = [number * 37 % 200 for number in range(300)]


def real_model(folder: str) -> dict[str, Any]:
    """Quantises, packs and maps it."""
    with edge.load(folder, context=256) as model:
        sampled = model.generate("Once upon a time", max_tokens=4, temperature=0.9, seed=7, logprobs=True)
        chosen = model.generate("Is ice cold? Answer:", choices=[" yes", " no"])
        return {"fingerprint": model.fingerprint, "replies": [repr(sampled.logprobs), chosen.text]}


def experts(path: str, experts_mb: int) -> dict[str, Any]:
    """A large step takes memory from the cache of experts, and a small one gives it back."""
    with edge.load(path, experts_mb=experts_mb, batch=300) as model:
        logits = [model.logits(tokens).tobytes() for tokens in (_TOKENS[:3], _TOKENS, _TOKENS[:3])]
        flags = [_open_flags(each) for each in os.listdir("/proc/self/fdinfo")]
        return {
            "logits": hashlib.sha256(b"".join(logits)).hexdigest(),
            "read": bool(model.expert_stats and model.expert_stats.read),
            "direct": any(each & os.O_DIRECT for each in flags),
        }


def _open_flags(descriptor: str) -> int:
    with suppress(FileNotFoundError):  # it was the listing's own
        return int(Path("/proc/self/fdinfo", descriptor).read_text().split()[3], 8)
    return 0


def restored_prefix(path: str) -> dict[str, Any]:
    for _ in range(2):
        with edge.load(path) as model:
            replies = [model.generate([*_TOKENS[:280], end], max_tokens=4, logprobs=True) for end in range(3)]
    return {"cached": replies[0].usage.cached_tokens, "reply": repr(replies[0].logprobs)}


def daemon(path: str) -> list[int]:
    with subprocess.Popen([sys.executable, "-m", "edge", "serve", f"--model={path}"]) as process:
        try:
            while process.poll() is None:
                with suppress(edge.EdgeError):
                    return list(edge.Client().generate("abc", max_tokens=4, ignore_eos=True).tokens)
                time.sleep(1)
            raise SystemExit("the daemon has ended")
        finally:
            process.terminate()


def main() -> None:
    mixture, folder = sys.argv[1:]
    results: dict[str, Any] = {"page": mmap.PAGESIZE, "model": real_model(folder)}
    results["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    results["estimate"] = summarise(folder, context=256)["memory"]["total"]
    results |= {"mapped": experts(mixture, 0), "streamed": experts(mixture, 3)}
    results |= {"prefix": restored_prefix(mixture), "daemon": daemon(mixture)}
    for name in _COMPILED:
        importlib.import_module(name)
    print(MARK + json.dumps(results))


if __name__ == "__main__":
    main()

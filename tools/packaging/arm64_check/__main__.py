"""Install the package of `make dist` in an arm64 Debian under qemu, and ask its daemon over MQTT.

That daemon quantises and packs the model itself. Its fingerprint, tokens and log-probabilities must equal
those of this machine's own build. Run it as root, through tools/packaging/with-arm64.
"""

import argparse
import json
import platform
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import edge
from tools.fixtures.temp_daemon import temp_broker
from tools.packaging import installs
from tools.packaging.arm64_check import package
from tools.packaging.debian_root import Root, fresh_root
from tools.packaging.dist.deb import CONFIG, PREFIX
from tools.packaging.installs import MODEL_FOLDER, require

PYTHON = f"{PREFIX}/bin/python"
ISAS = {"cortex-a53": "neon", "cortex-a76": "dotprod", "max": "i8mm"}  # by qemu's name for the CPU
REQUESTS: list[tuple[Any, dict[str, Any]]] = [
    ([{"role": "user", "content": "What is the capital of France?"}], {"max_tokens": 10}),
    ("Once upon a time", {"max_tokens": 10, "temperature": 0.9, "top_p": 0.95, "seed": 7}),
    ("Is ice cold? Answer:", {"choices": [" yes", " no"]}),
]


@contextmanager
def running(command: list[str]) -> "Iterator[subprocess.Popen[bytes]]":
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(found: Callable[[], Any], process: "subprocess.Popen[bytes]") -> Any:
    deadline = time.monotonic() + 1800
    while not (result := found()):
        if process.poll() is not None or time.monotonic() > deadline:
            raise SystemExit(f"FAILED: this never became ready: {process.args!r}")
        time.sleep(0.5)
    return result


def ready_status(port: int, node: str) -> dict[str, Any] | None:
    read = ["mosquitto_sub", "-L", f"mqtt://127.0.0.1:{port}/edge/node/{node}/status", "-C", "1", "-W", "1"]
    status: dict[str, Any] = json.loads(subprocess.run(read, capture_output=True).stdout or "{}")
    return status if status.get("state") == "ready" else None


def compare(root: Root, cpu: str, port: int, here: edge.Model) -> None:
    url, variables = f"mqtt://127.0.0.1:{port}", (f"QEMU_CPU={cpu}", "EDGE_HOME=/var/lib/edge")
    isa = root.run(*variables, PYTHON, "-c", "import edge; print(edge.isas()[-1])").strip()
    require(isa == ISAS[cpu], f"{cpu} gets the {ISAS[cpu]} kernels")
    flags = [f"--config={CONFIG}", f"--model={MODEL_FOLDER}", f"--mqtt={url}", f"--node={cpu}"]
    serve = root.command(*variables, "edge", "serve", *flags, user="edge", network=True)
    with running(serve) as daemon:
        status = wait_for(lambda: ready_status(port, cpu), daemon)
        require(status["fingerprint"] == here.fingerprint, f"its fingerprint is {here.fingerprint} on both")
        client = edge.Client(mqtt=url, node=cpu)
        for prompt, options in REQUESTS:
            ours = here.generate(prompt, logprobs=True, **options)
            theirs = client.generate(prompt, logprobs=True, **options)
            same = (theirs.tokens, theirs.text, theirs.logprobs) == (ours.tokens, ours.text, ours.logprobs)
            what = f"{len(ours.tokens)} tokens and their log-probabilities equal {platform.machine()}'s"
            require(same and ours.logprobs, f"{what}: {theirs.text!r}")
    require(daemon.returncode == 0, "the daemon stops cleanly")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpus", nargs="+", choices=ISAS, default=["cortex-a76"])
    args = parser.parse_args()
    with (
        fresh_root("arm64", "python3", "systemd", "ca-certificates") as root,
        installs.load_here() as here,
        temp_broker() as port,
    ):
        files_before = root.files()
        package.install(root)
        installs.add_model(root)
        for cpu in args.cpus:
            compare(root, cpu, port, here)
        installs.answers_without_loaders(root, PYTHON, here, user="edge")
        package.upgrade_and_purge(root, files_before)


if __name__ == "__main__":
    main()

"""Install the package of `make dist` in fresh arm64 Debians under qemu, and ask its daemon over MQTT.

That daemon quantises and packs the model itself. Its fingerprint, tokens and log-probabilities must equal
those of this machine's own build. Then the first release's package is upgraded to this one.
Run it as root, through tools/packaging/with-arm64.
"""

import argparse
import platform
from typing import Any

import edge
from tools.fixtures.temp_daemon import temp_broker
from tools.packaging import installs
from tools.packaging.arm64_check import package, upgrade
from tools.packaging.arm64_check.daemon import as_the_daemon, serving
from tools.packaging.arm64_check.package import PYTHON
from tools.packaging.debian_root import SUITES, Root
from tools.packaging.installs import MODEL_FOLDER, require

ISAS = {"cortex-a53": "neon", "cortex-a76": "dotprod", "max": "i8mm"}  # by qemu's name for the CPU
REQUESTS: list[tuple[Any, dict[str, Any]]] = [
    ([{"role": "user", "content": "What is the capital of France?"}], {"max_tokens": 10}),
    ("Once upon a time", {"max_tokens": 10, "temperature": 0.9, "top_p": 0.95, "seed": 7}),
    ("Is ice cold? Answer:", {"choices": [" yes", " no"]}),
]


def compare(root: Root, cpu: str, port: int, here: edge.Model) -> None:
    isa = root.run(*as_the_daemon(cpu), PYTHON, "-c", "import edge; print(edge.isas()[-1])").strip()
    require(isa == ISAS[cpu], f"{cpu} gets the {ISAS[cpu]} kernels")
    url = f"mqtt://127.0.0.1:{port}"
    with serving(root, cpu, port, cpu, f"--model={MODEL_FOLDER}", f"--mqtt={url}", f"--node={cpu}") as status:
        require(status["fingerprint"] == here.fingerprint, f"its fingerprint is {here.fingerprint} on both")
        client = edge.Client(mqtt=url, node=cpu)
        for prompt, options in REQUESTS:
            ours = here.generate(prompt, logprobs=True, **options)
            theirs = client.generate(prompt, logprobs=True, **options)
            same = (theirs.tokens, theirs.text, theirs.logprobs) == (ours.tokens, ours.text, ours.logprobs)
            what = f"{len(ours.tokens)} tokens and their log-probabilities equal {platform.machine()}'s"
            require(same and ours.logprobs, f"{what}: {theirs.text!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpus", nargs="+", choices=ISAS, default=["cortex-a76"])
    parser.add_argument("--debian", nargs="*", choices=SUITES, default=list(SUITES))
    parser.add_argument("--upgrade", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    for release in args.debian:
        with package.fresh_board(release) as root, installs.load_here() as here, temp_broker() as port:
            files_before = root.files()
            package.install(root)
            installs.add_model(root)
            for cpu in args.cpus:
                compare(root, cpu, port, here)
            installs.answers_without_loaders(root, PYTHON, here, user="edge")
            package.remove_and_purge(root, files_before)
    if args.upgrade:
        with package.fresh_board(upgrade.DEBIAN) as root, temp_broker() as port:
            upgrade.check(root, port)


if __name__ == "__main__":
    main()

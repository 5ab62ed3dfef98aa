"""Boot a kernel with 16 KiB pages under qemu, and compare the arm64 package there with this build."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from edge.store.hub import hub_folder
from tools.fixtures import random_model
from tools.fixtures.shapes import SMALL_MIXTURE
from tools.packaging.dist import WORK
from tools.packaging.dist.deb import PREFIX, path_of
from tools.packaging.installs import MODEL, require
from tools.packaging.pages_check import machine, workload

_FILES = ("/srv/workload.py", "/srv/mixture.gguf", "/srv/model")


def results_in(output: str) -> Any:
    if workload.MARK not in output:
        raise SystemExit(f"FAILED: the workload did not finish:\n{output}")
    return json.loads(output.partition(workload.MARK)[2].splitlines()[0])


def compare(here: Any, there: Any) -> None:
    require(there["page"] == 16384, "the kernel's pages have 16 KiB, and every compiled library loads")
    require(there["model"] == here["model"], f"{MODEL} packs to the same fingerprint, and answers the same")
    peak, estimate = (there[key] >> 20 for key in ("peak", "estimate"))
    require(peak <= estimate, f"its peak is {peak} MiB ({here['peak'] >> 20} here), of {estimate} estimated")
    require(there["mapped"] == here["mapped"], "a mixture of experts gives the same logits")
    streamed = here["mapped"] | {"read": True, "direct": True}
    require(there["streamed"] == streamed, "and again when its experts are read with O_DIRECT")
    cached = there["prefix"]["cached"]
    require(cached and there["prefix"] == here["prefix"], f"{cached} tokens come back from the disk cache")
    require(there["daemon"] and there["daemon"] == here["daemon"], "the daemon answers the same")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory(dir=WORK) as folder, tempfile.TemporaryDirectory() as home:
        machine.install(path_of("aarch64"), root := Path(folder, "root"))
        script, mixture, model = (root / name.lstrip("/") for name in _FILES)
        shutil.copytree(hub_folder(MODEL), model, copy_function=shutil.copyfile)
        shutil.copy(workload.__file__, script)
        random_model.write(mixture, SMALL_MIXTURE)
        environment = os.environ | {"EDGE_HOME": home}
        here = subprocess.check_output([sys.executable, script, mixture, model], env=environment, text=True)
        command = f"/usr/bin/busybox env EDGE_HOME=/var/lib/edge {PREFIX}/bin/python {' '.join(_FILES)}"
        compare(results_in(here), results_in(machine.boot(root, command)))


if __name__ == "__main__":
    main()

"""`edge doctor`'s part on GPUs: the devices, what their self-checks found, and what to mend."""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from edge.board.gpu_advice import advice
from edge.board.gpus import API_NAMES, APIS, Gpu, discover, pyopencl_devices
from edge.engines.gpu.check import Check
from edge.engines.gpu.variants import every_spec, folder_of
from edge.engines.gpu.verdicts import Verdicts
from edge.errors import DeviceError

_MEANINGS = {
    "exact": "it gives the CPU's bits, and is used",
    "close": "it rounds differently, and is used only with gpu_close",
    "unfinished": "its self-check ran out of time, and is tried again at a later load",
    "wrong": "it is never used for a model that needs what failed, until `edge doctor --check-gpu` clears it",
    "unchecked": "it is checked at its first use, or by `edge doctor --check-gpu`",
}
_TWICE = "so a layer that only one of prefill and decode runs there is held twice"
_MAPPINGS = {
    "shared": "the CPU uses the GPU's own buffers",
    "copied": f"the driver copies a buffer for the CPU, {_TWICE}",
    "uncached": f"the CPU reads the GPU's buffers slowly, {_TWICE}",
}


def gather(root: Path, check: bool) -> list[dict[str, Any]]:
    """Empty for another `root`, whose drivers can't be asked. `check` runs every GPU's self-check."""
    if root != Path("/"):
        return []
    gpus = [gpu for api in APIS for gpu in discover(api).gpus]
    details = pyopencl_devices()
    for gpu in gpus if check else ():
        _check(gpu)
    return [_entry(gpu, details.get(gpu.name, {}) if gpu.api == "opencl" else {}) for gpu in gpus]


def advise(root: Path) -> list[str]:
    """Nothing if either API has a real GPU."""
    if root != Path("/"):
        return []
    ways = {api: advice(api, discover(api)) for api in APIS}
    if not all(ways.values()):
        return []
    if discover("opencl").problem.startswith("no loader") and (hidden := pyopencl_devices()):
        ways["opencl"] += f"; pyopencl's own loader finds {', '.join(hidden)}"
    return list(dict.fromkeys(ways.values()))


def lines(gpus: list[dict[str, Any]]) -> list[str]:
    result = []
    for gpu in gpus:
        result.append(f"{gpu['name']} ({API_NAMES[gpu['api']]}), driver {gpu['driver']}")
        if gpu["software"]:
            result.append(f"  software: it runs on the CPU, and is used only if gpu is {gpu['api']}")
        result.append(f"  {gpu['verdict']}: {_MEANINGS[gpu['verdict']]}")
        if gpu["mapping"]:
            result.append(f"  {gpu['mapping']} memory: {_MAPPINGS[gpu['mapping']]}")
        if counts := Counter(finding["verdict"] for finding in gpu["variants"].values()):
            result.append(f"  kernel variants: {', '.join(f'{n} {kind}' for kind, n in counts.items())}")
        for name, finding in gpu["variants"].items():
            if finding["verdict"] != "exact":
                result.append(f"    `{name}` is {finding['verdict']}: {finding['cause']}")
        for model in gpu["models"]:
            cause = model["cause"] and f": {model['cause']}"
            result.append(f"  {model['layers']} layers of {model['name']} are {model['verdict']}{cause}")
    return result


def _check(gpu: Gpu) -> None:
    with Check(gpu, afresh=True, progress=lambda text: print(text, file=sys.stderr)) as check:
        try:
            check.choose(every_spec(), thorough=True)
        except DeviceError as error:
            print(f"{gpu}: {error}", file=sys.stderr)


def _entry(gpu: Gpu, details: dict[str, Any]) -> dict[str, Any]:
    verdicts = Verdicts.read(gpu)
    return {
        "name": gpu.name,
        "api": gpu.api,
        "driver": gpu.driver,
        "software": gpu.software,
        "shared_memory": verdicts.mapping == "shared" if verdicts.mapping else gpu.shared,
        "mapping": verdicts.mapping,
        "dots": list(gpu.dots),
        **details,
        "verdict": verdicts.overall() or "unchecked",
        "variants": msgspec.to_builtins(verdicts.variants),
        "models": msgspec.to_builtins(list(verdicts.models.values())),
        "cache": str(folder_of(gpu)),
    }

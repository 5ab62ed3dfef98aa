"""Checks of Edge once it is installed in a bare Debian, whether from the wheel or the package."""

import json
import shutil
import subprocess

import edge
from edge.store.hub import hub_folder
from tools.packaging.debian_root import Root

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FOLDER = "/srv/model"
_PROMPT = "The capital of France is"
_ANSWER = """
import json, sys, edge
with edge.load(sys.argv[1], gpu=sys.argv[2]) as model:
    text = model.generate(sys.argv[3], max_tokens=4).text
    print(json.dumps([model.settings["gpu"], model.fingerprint, text]))
"""


def require(holds: object, claim: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def load_here() -> edge.Model:
    return edge.load(hub_folder(MODEL), gpu="off")


def add_model(root: Root) -> None:
    """The checkpoint alone, so that the root's own build quantises and packs it."""
    shutil.copytree(hub_folder(MODEL), root / MODEL_FOLDER, copy_function=shutil.copyfile)


def require_no_compiler(root: Root) -> None:
    require(
        not any((root / f"/usr/bin/{name}").exists() for name in ("cc", "gcc", "clang")), "it has no compiler"
    )


def answers_without_loaders(root: Root, python: str, here: edge.Model, user: str = "root") -> None:
    loaders = [path for path in root.files() if path.name.startswith(("libOpenCL", "libvulkan"))]
    require(not loaders, "it has neither the OpenCL nor the Vulkan loader")
    text = here.generate(_PROMPT, max_tokens=4).text
    for gpu, package in (("off", ""), ("opencl", "ocl-icd-libopencl1"), ("vulkan", "libvulkan1")):
        words = ("EDGE_HOME=/var/lib/edge", python, "-c", _ANSWER, MODEL_FOLDER, gpu, _PROMPT)
        result = subprocess.run(root.command(*words, user=user), capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"FAILED: with gpu={gpu}:\n{result.stderr}")
        same = json.loads(result.stdout) == ["off", here.fingerprint, text]
        require(same, f"with gpu={gpu}, its CPU gives the same answer: {text!r}")
        if package:
            require(package in result.stderr, f"and it says why: {result.stderr.strip()}")

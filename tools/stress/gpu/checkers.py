"""Runs kernels and a model under Vulkan's validation layers or oclgrind, whose reports are its only output.

python -m tools.stress.gpu.checkers API MODEL [--every-kernel], in that API's `ENVIRONMENTS`
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import edge
from edge.board.gpus import APIS, Gpu, discover
from edge.config.phase import Phase
from edge.engines.gpu.layers import numbered, offloaded
from edge.engines.gpu.split import Placement
from edge.engines.gpu.trials import try_variant
from edge.engines.gpu.variants import KernelSpec, Variant, candidates, every_spec, specs_of
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run

ENVIRONMENTS = {
    "opencl": {
        "OCL_ICD_VENDORS": "/usr/lib/oclgrind/liboclgrind-rt-icd.so",
        "OCLGRIND_CHECK_API": "1",
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_MAX_ERRORS": "3",
        "EDGE_GPU_TIMEOUT": "3600",
    },
    "vulkan": {
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    },
}
LIBRARIES = {"opencl": "liboclgrind", "vulkan": "libVkLayer_khronos_validation"}


def reports(api: str, model: str | Path, *flags: str) -> str:
    edge.load(model).close()  # packing would report its progress
    command = [sys.executable, "-m", "tools.stress.gpu.checkers", api, str(model), *flags]
    result = subprocess.run(command, env=os.environ | ENVIRONMENTS[api], capture_output=True, text=True)
    return result.stdout + result.stderr + (f"status {result.returncode}" if result.returncode else "")


def exact_variants(gpu: Gpu, spec: KernelSpec) -> list[Variant]:
    """Of a software driver. The self-check would find them too, but in a child, whose reports are lost."""
    return [each for each in candidates(gpu, spec) if each.fma == "wide" or gpu.api == "opencl"]


def run_model(gpu: Gpu, source: str) -> None:
    """Two chunks of a prompt with the CPU beside them, and a token with all the layers."""
    with edge.load(source, context=64, threads=1, cache=False) as model:
        engine, tokens, layers = model.engine, list(range(18)), model.packed.config["layers"]
        assert isinstance(engine, NativeEngine)
        expected = model.logits(tokens)[-2:].tobytes()
        prefill, decode = (Phase(1, (), 64, count, gpu.api, gpu_chunk=16) for count in (1, layers))
        specs = specs_of(offloaded(numbered(engine.graph), layers), prefill)
        variants = {spec: exact_variants(gpu, spec)[0] for spec in specs}
        engine.place(Placement(gpu, layers, variants), [prefill, decode])
        sequence = engine.open()
        logits = engine.step([Run(sequence, tokens[:-1], 1)], prefill).tobytes()
        if logits + engine.step([Run(sequence, tokens[-1:], 1)], decode).tobytes() != expected:
            print("the logits differ from the CPU's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("api", choices=APIS)
    parser.add_argument("model")
    parser.add_argument("--every-kernel", action="store_true")
    args = parser.parse_args()
    gpu = discover(args.api).gpus[0]
    specs = every_spec(head=16) if args.every_kernel else []
    for variant in (each for spec in specs for each in exact_variants(gpu, spec)):
        finding = try_variant(gpu, variant, {specs[0]: exact_variants(gpu, specs[0])[0]})
        if finding.verdict != "exact":
            print(f"{variant}: {finding.cause}")
    run_model(gpu, args.model)
    if LIBRARIES[args.api] not in Path("/proc/self/maps").read_text():
        print(f"{LIBRARIES[args.api]} was not loaded")


if __name__ == "__main__":
    main()

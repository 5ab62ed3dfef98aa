"""A driver's results beside the CPU's."""

import edge
from edge.bench.timing import phase_of
from edge.board.gpus import discover
from edge.engines.gpu.check import Check
from edge.engines.gpu.variants import every_spec
from edge.engines.protocol import Run
from edge.errors import EdgeError

_PROMPT = list(range(1000, 1020))  # more than a chunk of 16


def of_every_kernel(api: str) -> str:
    """A new self-check of each family of kernels, in each format."""
    with Check(discover(api).gpus[0], afresh=True) as check:
        variants, finding = check.choose(every_spec())
        if finding.verdict != "exact":
            raise EdgeError(f"the self-check of {check.gpu} is {finding.verdict}: {finding.cause}")
        return f"its memory is {check.mapping()}, and all {len(variants)} kinds of kernel are exact"


def of_the_model(source: str, api: str) -> list[tuple[int, int]]:
    """Returns the layers of prefill and of decode that were tried."""
    with edge.load(source, threads=1, cache=False) as model:
        expected, layers = _logits(model), model.packed.config["layers"]
        splits = [(layers, layers), (layers // 2, 0), (0, layers // 2)]
        for split in splits:
            prefill, decode = split
            model.configure(
                gpu=api, gpu_chunk=16, prefill={"gpu_layers": prefill}, decode={"gpu_layers": decode}
            )
            if _logits(model) != expected or model.settings["gpu"] != api:
                raise EdgeError(f"with {split} layers, the GPU was refused or its logits are not the CPU's")
    return splits


def _logits(model: edge.Model) -> list[bytes]:
    """Of a prompt's rows, and of two tokens after it."""
    engine, sequence = model.engine, model.engine.open()
    steps = [("prefill", _PROMPT), ("decode", [5]), ("decode", [6])]
    logits = [
        engine.step([Run(sequence, tokens, len(tokens))], phase_of(model, phase)).tobytes()
        for phase, tokens in steps
    ]
    engine.release(sequence)
    return logits

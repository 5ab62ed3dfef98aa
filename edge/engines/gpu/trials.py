"""Runs kernels beside the CPU, and compares the results. Drivers crash, so this is for a child process."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from edge._core import lib
from edge.board.gpus import Gpu
from edge.config.phase import Phase
from edge.engines.gpu.device import Device
from edge.engines.gpu.mapping import measure
from edge.engines.gpu.probes import CONTEXT, Floats, Probe, probes
from edge.engines.gpu.split import Placement, SplitProgram
from edge.engines.gpu.variants import KernelSpec, Variant
from edge.engines.gpu.verdicts import Finding, MappingKind
from edge.engines.program import Program, ProgramSpec
from edge.engines.rows import Row
from edge.models.graph import Graph
from edge.models.ops import Buffer
from edge.protocol.limits import MAX_BATCH, MAX_GPU_CHUNK

CLOSE = 0.05  # of a row's length. A last bit that differs can round an int8 the other way, and so grows
_PROMPT = 9  # tokens, followed by one more

_device = cache(Device)


def try_mapping(gpu: Gpu) -> MappingKind:
    return measure(_device(gpu))


def try_variant(
    gpu: Gpu, variant: Variant, helpers: Mapping[KernelSpec, Variant], mapping: MappingKind = "copied"
) -> Finding:
    """`helpers` have the variant of `columns`, which every probe needs."""
    spec = variant.spec
    # The variant also runs the steps of one row, so that it isn't blamed for another variant's fault.
    placement = Placement(gpu, 1, {**helpers, spec: variant, spec._replace(tile=1): variant}, mapping)
    phase = Phase(1, (), MAX_BATCH, 1, gpu.api, spec.tile, spec.group, MAX_GPU_CHUNK)
    expected, actual = [], []
    with tempfile.TemporaryDirectory() as folder:
        for probe in probes(spec, Path(folder)):
            program = ProgramSpec(probe.graph, probe.weights, "scalar", CONTEXT, 2)
            expected += _results(Program(program), probe, phase)
            actual += _results(SplitProgram(program, placement, _device(gpu)), probe, phase)
    return compare(expected, actual)


def try_layers(
    graph: Graph, weights: Path, isa: str, placement: Placement, phases: Sequence[Phase]
) -> Finding:
    """A prompt and a token of reply, or an encoder's text, through the model's own layers in each phase."""
    spec = ProgramSpec(graph, weights, isa, lib.EDGE_PAGE, 1)
    results = _hidden_states if graph.whole_sequences else _logits
    expected = results(Program(spec), graph, phases[0])
    program = SplitProgram(spec, placement, _device(placement.gpu))
    return compare(
        expected * len(phases), [rows for phase in phases for rows in results(program, graph, phase)]
    )


def compare(expected: Iterable[Floats], actual: Iterable[Floats]) -> Finding:
    errors = []
    for ours, theirs in zip(expected, actual, strict=True):
        if ours.tobytes() != theirs.tobytes():
            with np.errstate(all="ignore"):
                apart, length = (np.linalg.norm(x.astype(np.float64), axis=1) for x in (theirs - ours, ours))
                errors.append(float(np.nan_to_num(apart / (length + 1e-30), nan=np.inf, posinf=np.inf).max()))
    if not errors:
        return Finding("exact")
    if max(errors) <= CLOSE:
        return Finding(
            "close",
            f"it rounds differently, and its results are off by up to {max(errors):.1g} of their size",
        )
    how = f"off by up to {max(errors):.2g} times their size" if max(errors) < np.inf else "not numbers"
    return Finding("wrong", f"it gave wrong values, which are {how}")


def _results(program: Program, probe: Probe, phase: Phase) -> list[Floats]:
    """The last step but one runs on the CPU, so each side must go on from the other's cache and state.

    These are activations, in which a zero may have either sign. Adding 0 makes it positive.
    """
    for seed, table in enumerate(program.page_tables):
        table[:] = np.random.default_rng(seed).permutation(table.size).reshape(2, -1)
    results = []
    for rows in probe.steps:
        program.step(rows, replace(phase, gpu_layers=int(rows is not probe.steps[-2])))
        count = sum(row[3] != 0 for row in rows)
        for op in probe.graph.ops:
            if op.layer == 1 and op.code == lib.EDGE_OP_SELECT_ROWS and count:
                _, stride, offset = op.refs[0]
                values = program.buffers[Buffer.ACTIVATIONS][offset:][: stride * count].view(np.float32)
                results.append(values.reshape(count, -1)[:, : op.width] + 0)
    return results


def _logits(program: Program, graph: Graph, phase: Phase) -> list[Floats]:
    vocabulary, results = graph.ops[-1].width, []
    rows: list[Row] = [(0, at, (1009 + 7919 * at) % vocabulary, at % 4 != 2) for at in range(_PROMPT + 1)]
    for step in (rows[:_PROMPT], rows[_PROMPT:]):
        program.step(step, phase)
        results.append(program.logits[: sum(row[3] for row in step), :vocabulary].copy())
    return results


def _hidden_states(program: Program, graph: Graph, phase: Phase) -> list[Floats]:
    """Every other row brings a vector, and each attends to all the others."""
    program.vectors[:_PROMPT] = np.random.default_rng(0).uniform(-1, 1, program.vectors[:_PROMPT].shape)
    program.hidden_states, program.wants_hidden_states = [], True
    tokens = [(1009 + 7919 * at) % graph.ops[0].number for at in range(_PROMPT)]
    rows: list[Row] = [
        (0, at, token, lib.EDGE_HIDDEN_STATE, at % 2 * at, _PROMPT - 1 - at)
        for at, token in enumerate(tokens)
    ]
    program.step(rows, phase)
    return program.hidden_states

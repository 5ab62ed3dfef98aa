"""The self-check must fail on a fault in any operation. The faults are edits of the OpenCL source."""

import numpy as np
import pytest

from edge._core import lib
from edge.board.gpus import discover
from edge.config.phase import Phase
from edge.engines.gpu import device, trials
from edge.engines.gpu.probes import CONTEXT, _Maker, probes
from edge.engines.gpu.variants import KernelSpec, Variant, code_of, every_spec
from edge.engines.program import Program, ProgramSpec
from edge.errors import DeviceError
from edge.models.ops import Buffer, Op

COLUMNS = KernelSpec("columns", 64)
ATTENTION = KernelSpec("attention", 64, lib.EDGE_KV_F16, 16)
CONVOLUTION, MAMBA2, DELTA_NET = (
    KernelSpec("recur", 64, each) for each in (lib.EDGE_CONVOLUTION, lib.EDGE_MAMBA2, lib.EDGE_DELTA_NET)
)
FAULTS = {
    "silu": (COLUMNS, "EDGE_SILU: return a * sigmoid", "EDGE_SILU: return sigmoid"),
    "softplus of large values": (COLUMNS, "x = magnitude(a);", "x = a;"),
    "softcap's value": (COLUMNS, "(2.0f * reciprocal(value))", "(2.0f * reciprocal(floats(30.0f)))"),
    "a scaled sum that rounds twice": (COLUMNS, "fused(b, value, a)", "b * value + a"),
    "a slice's start": (COLUMNS, "PLACE(A, row) + WINDOW", "PLACE(A, row) + WINDOW / 4u * 4u"),
    "a head's factor": (COLUMNS, "cut(SPREAD(work, factors + i / n))", "SPREAD(work, factors + i / n)"),
    "the sixth selected value": (COLUMNS, "operand <= F", "operand <= E"),
    "rows that want a hidden state": (COLUMNS, "+ 3u) & 3u) != 0u)", "+ 3u) & 1u) != 0u)"),
    "later rows": (ATTENTION, ": AHEAD(row)))", ": 0u))"),
    "the limit on later rows": (ATTENTION, "(GIVEN(D) ? min(AHEAD", "(false ? min(AHEAD"),
    "attention's softcap": (ATTENTION, "if (GIVEN(C))", "if (false)"),
    "a convolution's state": (CONVOLUTION, "return m - 1u;", "return max(m - 2u, 1u);"),
    "a convolution's partial sums": (CONVOLUTION, "channels), cut(sum))", "channels), sum)"),
    "strips": (MAMBA2, "== 0u ? 64u : n", "== 0u ? n : n"),
    "shared key heads": (MAMBA2, "head / as_unsigned(nearest(VALUE)).x", "head"),
    "a state that isn't cut": (MAMBA2, "next = cut(fused(value, k.xxxx,", "next = (fused(value, k.xxxx,"),
    "the delta rule's decay": (DELTA_NET, "-cut(found), decay", "-cut(found), ONE"),
    "a slot's old state": (DELTA_NET, "found = fused(RECALL(", "found = fused(LOAD(held, "),
}


@pytest.fixture
def try_with(monkeypatch, tmp_path):
    """Runs a spec's probes after an edit. Each gets a device of its own, which has no saved kernels."""

    def run(spec, find, put):
        monkeypatch.setattr(
            device, "code_of", lambda *given: edited(given[1], code_of(*given), find.encode(), put.encode())
        )
        monkeypatch.setattr(device, "folder_of", lambda _: tmp_path)
        monkeypatch.setattr(trials, "_device", device.Device)
        return trials.try_variant(discover("opencl").gpus[0], Variant(spec), {COLUMNS: Variant(COLUMNS)})

    def edited(kernel, code, find, put):
        """What all kernels share is edited only in the smallest, which spares compiling the others again."""
        shared = find in code_of("opencl", "move", Variant(COLUMNS))
        return code if shared and kernel != "move" else code.replace(find, put)

    return run


def test_every_operation_and_format_that_a_gpu_runs_has_a_probe(tmp_path):
    ops = [op for spec in every_spec(head=16) for probe in probes(spec, tmp_path) for op in probe.graph.ops]
    probed = [op for op in ops if op.layer == 0 and op.gpu_kernel]
    on_gpu = {code for code in range(lib.EDGE_OPCODES) if Op(code, 0).gpu_kernel}
    assert {op.code for op in probed} == on_gpu - {lib.EDGE_OP_STAGING_COPY}  # which all have
    for code in on_gpu - {lib.EDGE_OP_STAGING_COPY}:
        formats = {op.format for op in probed if op.code == code}
        assert formats == set(range(lib.edge_operations[code].formats)), Op(code, 0).name


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_found(try_with, fault):
    assert try_with(*FAULTS[fault]).verdict != "exact"


def test_an_fma_that_gives_the_other_zero_is_exact(try_with, monkeypatch, tmp_path):
    """Rusticl's software fma takes this short cut."""
    program, negative_zeros = trials.SplitProgram, []

    def step(self, *arguments, step=program.step):
        step(self, *arguments)
        negative_zeros.append(np.count_nonzero(self.buffers[Buffer.ACTIVATIONS].view(np.uint32) == 1 << 31))

    monkeypatch.setattr(program, "step", step)
    assert try_with(COLUMNS, "no such text", "").verdict == "exact"
    usual = sum(negative_zeros)
    next(tmp_path.glob("columns*.bin")).unlink()
    short_cut = "return select(fused(a, b, c), a * b, c == NOUGHT);"
    assert try_with(COLUMNS, "return fused(a, b, c);", short_cut).verdict == "exact"
    assert sum(negative_zeros) > 2 * usual


def test_no_kernel_tells_one_zero_from_the_other(tmp_path, monkeypatch):
    """So a GPU may give either. Here a fifth of every input is zero."""
    given = _Maker.input

    def results(zero):
        def with_zeros(maker, values):
            return given(maker, np.where(maker.random.random(values.shape) < 0.2, np.float32(zero), values))

        monkeypatch.setattr(_Maker, "input", with_zeros)
        for spec in every_spec(head=16):
            for probe in probes(spec, tmp_path):
                program = Program(ProgramSpec(probe.graph, probe.weights, "scalar", CONTEXT, 2))
                yield from trials._results(program, probe, Phase(1, (), 256))

    assert trials.compare(list(results(0.0)), list(results(-0.0))).verdict == "exact"


@pytest.mark.parametrize(
    ("spec", "branch", "without", "name"),
    [
        (COLUMNS, "code == EDGE_OP_SLICE", "false", "SLICE"),
        (CONVOLUTION, "case EDGE_CONVOLUTION: y", "case EDGE_RECURRENCES: y", "RECURRENCE"),
    ],
)
def test_an_operation_that_a_kernel_lacks_is_named(try_with, spec, branch, without, name):
    with pytest.raises(DeviceError, match=f"a kernel has no code for the operation {name}"):
        try_with(spec, branch, without)

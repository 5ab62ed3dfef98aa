"""Bad drivers, made with the shims. The answer must be the CPU's, and a message must name the cause."""

import time
from unittest.mock import patch

import pytest

import edge
from edge._core import lib
from edge.board.detect import detect
from edge.board.gpus import Gpu
from edge.config.phase import Phase
from edge.engines.gpu.trials import try_layers, try_mapping, try_variant
from edge.engines.gpu.variants import KernelSpec
from edge.engines.gpu.verdicts import Finding
from edge.engines.offload import checked
from edge.errors import DeviceError
from edge.util.child import Child, ChildError
from tests.engines.gpu import scenes

RUN = "run(USING ID, launch.op + SIDE * OP_WORDS);"
EDITS = {  # of an OpenCL kernel's source
    "wrong": ("fused(term, as_floats", "fused(-term, as_floats"),
    "crash": (RUN, "((volatile global uint *)0)[launch.rows] = 1u;"),
    "hang": (RUN, "while (((volatile global uint *)staging)[1] != 0xdeadbeefu);"),
    "refuse": (RUN, "unsupported;"),
}
CAUSES = {
    "wrong": "gave wrong values",
    "crash": "crashed (Segmentation fault)",
    "hang": ("it hung", "didn't answer within"),
    "refuse": "can't compile a kernel",
}
PRODUCT = "#define SUB_NONE"  # in the quantised product's source only


@pytest.fixture(scope="module")
def right(tiny):
    return scenes.ask(tiny, {})


def names(causes, text):
    return any(cause in text for cause in ([causes] if isinstance(causes, str) else causes))


def in_opencl(fault, when=PRODUCT):
    find, put = EDITS[fault]
    return {"SHIM_WHEN": when, "SHIM_FIND": find, "SHIM_PUT": put}


def forget(home, pattern, verdicts=True):
    """As if only these kernels were new to the device, which spares the test a second check of the others."""
    for path in home.glob("cache/gpu/*/*"):
        if pattern in path.name:
            path.unlink()
        elif verdicts and path.name == "verdicts.json":
            path.write_bytes(path.read_bytes().replace(pattern.encode(), b"forgotten"))


@pytest.mark.parametrize("fault", EDITS)
def test_a_bad_kernel_leaves_the_model_on_the_cpu(apart, tiny, right, fault, tmp_path):
    keywords = {"gpu": "opencl", "gpu_tile": 1}
    if fault == "hang":  # so that the short time limit can't catch a slow compiler instead
        assert apart(scenes.ask, tiny, keywords).gpu == "opencl"
        forget(tmp_path / "home", "product")
    limit = {"EDGE_GPU_TIMEOUT": 3} if fault == "hang" else {}
    outcome = apart(scenes.ask, tiny, keywords, **in_opencl(fault), **limit)
    assert (outcome.answer, outcome.fingerprint, outcome.gpu) == (right.answer, right.fingerprint, "off")
    assert "the model runs on the CPU" in outcome.warnings and "`product Q4_0" in outcome.warnings
    assert names(CAUSES[fault], outcome.warnings), outcome.warnings
    assert "libpocl" not in outcome.libraries

    if fault == "hang":  # as if the machine had only been busy
        assert apart(scenes.doctor)[0]["opencl"]["verdict"] == "unfinished"
        forget(tmp_path / "home", "product", verdicts=False)
        assert apart(scenes.ask, tiny, keywords).gpu == "opencl"
    if fault == "wrong":
        again = apart(scenes.ask, tiny, keywords | {"gpu_close": True})  # the verdict outlasts the fault
        assert (again.answer, again.gpu, again.warnings) == (right.answer, "off", outcome.warnings)
        gpus, text = apart(scenes.doctor)
        assert (gpus["opencl"]["verdict"], gpus["vulkan"]["verdict"]) == ("wrong", "unchecked")
        assert "is wrong: it gave wrong values" in text


@pytest.mark.parametrize(
    "timeout", [ChildError("it hung"), DeviceError("the driver didn't answer within 30 s")]
)
@pytest.mark.parametrize("slow", [try_variant, try_layers])
def test_a_check_that_ran_out_of_time_is_tried_again(tiny, timeout, slow, monkeypatch, tmp_path):
    """At once, and after three times once an hour."""
    monkeypatch.setattr("edge.engines.gpu.verdicts.folder_of", lambda _: tmp_path)
    gpu, tries = Gpu("opencl", 0, "Mali-G610", "r1", False, True, ("plain",), False, 256, 1 << 30), []

    def call(child, seconds, trial, *arguments):
        if trial is slow and len(tries) < 4:
            tries.append(trial)
            raise timeout
        return "shared" if trial is try_mapping else Finding("exact")

    monkeypatch.setattr(Child, "call", call)
    now, seen = time.time(), []
    with edge.load(tiny, threads=1) as model:
        for minutes in (0, 0, 0, 0, 59, 61, 62, -600, -600):  # at the end, the clock is set back
            with patch.object(time, "time", return_value=now + 60 * minutes):
                _, finding = checked(model.engine, gpu, [Phase(1, (), 1, 1, "opencl")])
            seen.append((finding.verdict, len(tries)))
    assert seen == [("unfinished", count) for count in (1, 2, 3, 3, 3, 4, 4)] + [("exact", 4)] * 2


def test_a_tile_that_crashes_leaves_the_single_row(apart, tiny, right):
    fault = in_opencl("crash") | {"SHIM_PUT": f"if (TILE > 1u) {EDITS['crash'][1]} {RUN}"}
    outcome = apart(scenes.ask, tiny, {"gpu": "opencl"}, **fault)
    assert (outcome.answer, outcome.gpu) == (right.answer, "opencl")
    assert "gpu_tile is 1" in outcome.warnings and CAUSES["crash"] in outcome.warnings


def test_threads_that_were_tuned_beside_a_gpu_go_with_it(apart, tiny):
    tuned, untuned = 1, detect().threads_on(detect().fast)
    steps = apart(scenes.threads_around_a_gpu, tiny)
    assert steps == [("off", untuned), ("opencl", tuned), ("off", untuned)]


@pytest.mark.parametrize("fault", ["wrong", "crash"])
def test_a_bad_vulkan_variant_is_left_out(apart, tiny, right, fault):
    outcome = apart(scenes.ask, tiny, {"gpu": "vulkan", "gpu_tile": 1}, SHIM_DOT=fault)
    assert (outcome.answer, outcome.fingerprint, outcome.gpu) == (right.answer, right.fingerprint, "vulkan")
    assert "khronos dot and wide fma` is left out" in outcome.warnings and CAUSES[fault] in outcome.warnings


def test_a_vulkan_compiler_that_hangs(apart):
    spec = KernelSpec("product", 64, lib.EDGE_Q8_0)
    apart(scenes.check, "vulkan", [KernelSpec("columns", 64)])
    verdicts = apart(
        scenes.check, "vulkan", [KernelSpec("columns", 64), spec], SHIM_DOT="hang", EDGE_GPU_TIMEOUT=3
    )
    assert verdicts[f"{spec}, with khronos dot and wide fma"] == "unfinished"


def test_a_mali_is_picked_unasked_and_its_next_best_variant_is_used(apart, tiny, right):
    bad = {
        "SHIM_FIND": "arm_dot_acc(as_char4(a)",
        "SHIM_PUT": "arm_dot_acc(as_char4(~a)",
        "SHIM_WHEN": "DOT 3",
    }
    keywords = {"gpu_layers": 2, "gpu_tile": 1}
    outcome = apart(scenes.ask, tiny, keywords, SHIM_MALI="r1", **bad)
    assert (outcome.answer, outcome.gpu) == (right.answer, "opencl")
    assert "arm-accumulate dot and native fma` is left out" in outcome.warnings
    gpu = apart(scenes.doctor, SHIM_MALI="r1")[0]["opencl"]
    assert gpu["verdict"] == "exact"
    assert (
        gpu["variants"]["product Q4_0, tile 1, group 64, with arm dot and native fma"]["verdict"] == "exact"
    )
    assert apart(scenes.doctor, SHIM_MALI="r2")[0]["opencl"]["verdict"] == "unchecked"


def test_the_variants_that_only_a_mali_has(apart):
    specs = [
        KernelSpec("columns", 64),
        KernelSpec("product", 64, lib.EDGE_Q4_K, tile=4),
        KernelSpec("attention", 64, lib.EDGE_KV_Q8, 32),
    ]
    verdicts = apart(scenes.check, "opencl", specs, SHIM_MALI="r1")
    assert list(verdicts.values()) == ["exact"] * (1 + 4 + 4), verdicts


def test_a_fault_that_only_the_real_layers_show(apart, tiny, right):
    """The probes' matrices all have 512 columns."""
    edit = {"SHIM_FIND": "blocks = COUNT / 32u", "SHIM_PUT": "blocks = COUNT / 64u * 2u"}
    outcome = apart(scenes.ask, tiny, {"gpu": "opencl", "gpu_tile": 1}, **edit)
    assert (outcome.answer, outcome.gpu) == (right.answer, "off")
    assert "in the layers of tiny" in outcome.warnings


def test_a_close_device_needs_consent_and_has_its_own_fingerprint(apart, tiny, right):
    """Without float64, lavapipe has only an fma that rounds twice."""
    keywords = {"gpu": "vulkan", "gpu_tile": 1}
    refused = apart(scenes.ask, tiny, keywords, SHIM_NO_FLOAT64=1)
    assert (refused.answer, refused.gpu) == (right.answer, "off")
    assert "is close" in refused.warnings and "gpu_close" in refused.warnings
    used = apart(scenes.ask, tiny, keywords | {"gpu_close": True}, SHIM_NO_FLOAT64=1)
    assert used.gpu == "vulkan" and used.fingerprint != right.fingerprint and used.answer != right.answer


@pytest.mark.parametrize("recurrent", [False, True])
def test_a_device_lost_in_mid_reply(apart, api, tiny, tiny_rwkv, recurrent):
    """As a Mali, the Vulkan device can also be lost while the CPU takes over a buffer."""
    source = tiny_rwkv(7) if recurrent else tiny
    (expected,) = scenes.ask_in_trouble(source, {"gpu": "off"}, [("", 0)])
    keywords = {"gpu": api, "prefill": {"gpu_layers": 3}, "decode": {"gpu_layers": 2}, "gpu_chunk": 16}
    troubles = [("lose 1", 0), ("lose 9", 0), ("lose 1", 1), ("lose 2", 5), ("lose 30", 5), ("lose 1", 12)]
    troubles += [("drop 3", 4)] + [("stall 2", 4)] * recurrent
    causes = {"lose": "the device was lost", "drop": "and reported no error", "stall": "didn't answer within"}
    mali = {"SHIM_MALI": "r1"} if api == "vulkan" else {}
    assert apart(scenes.ask, source, keywords | {"gpu_tile": 1}, **mali).gpu == api
    outcomes = apart(
        scenes.ask_in_trouble, source, keywords | {"gpu_tile": 1}, troubles, EDGE_GPU_TIMEOUT=4, **mali
    )
    for (trouble, _), outcome in zip(troubles, outcomes, strict=True):
        assert (outcome.answer, outcome.gpu) == (expected.answer, "off"), trouble
        assert "was lost" in outcome.warnings and causes[trouble.split()[0]] in outcome.warnings, trouble

"""Drivers whose buffers the CPU can't use as they are. `make gpu` measures a real one, Rusticl."""

from unittest.mock import patch

import pytest

import edge
from edge.board.gpus import discover
from edge.daemon.worker.loader import Loader, with_copies
from edge.engines.gpu import buffers, mapping
from edge.engines.gpu.check import Check
from edge.engines.gpu.device import Device
from edge.engines.memory import Copies
from tests.engines.gpu import scenes
from tests.engines.gpu.test_same_bits import assert_splits_agree
from tests.small_models import small_tokens

SPLIT = {"gpu": "opencl", "prefill": {"gpu_layers": 3}, "decode": {"gpu_layers": 1}}
SMALL = {"threads": 1, "context": 256, "cache": False}


@pytest.fixture
def kind(request, monkeypatch):
    """Takes the driver for one of this kind, and fills its buffers through small windows."""
    kind = getattr(request, "param", "copied")
    monkeypatch.setattr(Check, "mapping", lambda _: kind)
    monkeypatch.setattr(buffers, "_WINDOW", 3 << 10)
    return kind


def test_software_drivers_share_their_memory(api):
    with Check(discover(api).gpus[0]) as check:
        assert check.mapping() == "shared"


def test_a_driver_that_copies_is_found_out(apart, tiny):
    outcome = apart(scenes.ask, tiny, SPLIT | {"gpu_tile": 1}, SHIM_COPIES=1)
    assert (outcome.answer, outcome.gpu) == (scenes.ask(tiny, {}).answer, "opencl")
    gpus, text = apart(scenes.doctor)
    assert (gpus["opencl"]["mapping"], gpus["opencl"]["shared_memory"]) == ("copied", False)
    assert "the driver copies a buffer for the CPU" in text


def test_memory_that_is_slow_to_read_is_found_out(monkeypatch):
    read = mapping._read_seconds
    monkeypatch.setattr(mapping, "_read_seconds", lambda x: sum(read(x) for _ in range(1 if x[0] else 12)))
    assert mapping.measure(Device(discover("opencl").gpus[0])) == "uncached"


@pytest.mark.parametrize(
    ("driver", "kind", "name"),
    [("opencl", "copied", "gemma4"), ("opencl", "uncached", "gemma4"), ("vulkan", "copied", "qwen3.5")],
    indirect=["kind"],
)
def test_each_side_goes_on_from_the_others_state(family, driver, kind, name):
    splits = ((4, 2), (0, 4), (2, 2))
    assert_splits_agree(family(name), driver, small_tokens(70), splits, quant="Q8_0", gpu_chunk=32)


@pytest.mark.parametrize("kind", ["copied", "uncached"], indirect=True)
def test_a_cached_prefix_outlasts_a_move(tiny, kind):
    prompt, options = small_tokens(200), {"max_tokens": 3, "ignore_eos": True, "top_logprobs": 3}
    with edge.load(tiny, **SMALL) as plain, edge.load(tiny, threads=1, disk_cache_mb=0, **SPLIT) as model:
        for layers in (1, 2, 0):
            prompt += small_tokens(9, layers)
            reply = model.generate(prompt, **options)
            assert reply == plain.generate(prompt, **options)
            model.configure(gpu_layers=layers)
        assert reply.usage.cached_tokens == len(prompt) - 9


def test_a_driver_never_copies_all_the_weights_or_a_whole_cache(tiny, kind):
    with (
        patch.object(buffers.Memory, "_map", autospec=True, side_effect=buffers.Memory._map) as mapped,
        edge.load(tiny, threads=1, gpu="opencl", disk_cache_mb=0) as model,
    ):
        for ending in (1, 2):
            reply = model.generate([*small_tokens(200), ending], max_tokens=2)
        assert reply.usage.cached_tokens == 200 and model.engine.copies == Copies()
        runner = model.engine.program.runner
        small = {runner._work, *runner._staging}
        largest = max(call.args[2] for call in mapped.call_args_list if call.args[0] not in small)
        assert largest == runner.layer_buffers[0].size  # one page


def test_what_both_sides_use_is_counted(tiny, kind, monkeypatch, caplog):
    monkeypatch.setenv("EDGE_MEMORY", "1G")
    with edge.load(tiny, **SMALL) as model:
        spare, page = model.spare_memory, model.engine.graph.cache_groups[0].page_bytes
        matrices = [each for name, each in model.packed.weights.items() if name[0] in "12" and each.rows > 1]
    with edge.load(tiny, **SMALL, **SPLIT) as model:
        copies = model.engine.copies
        assert copies == (sum(each.size for each in matrices), 256 // 64 * page * 2 // 3)
        assert model.spare_memory == spare - copies.total

    monkeypatch.setenv("EDGE_MEMORY", f"{(2**30 - spare + copies.total // 2) / 2**20:.4f}M")
    with edge.load(tiny, **SMALL, **SPLIT) as model:
        assert model.settings["gpu"] == "off" and "the CPU can't share its buffers" in caplog.text
        model.configure(gpu_layers=3)  # as the warning says
        assert model.settings["gpu"] == "opencl"


def test_a_daemon_counts_the_copies_in_its_budget(tiny, kind, caplog):
    size = Loader().measure(str(tiny), SMALL)
    with edge.load(tiny, **SMALL, **SPLIT) as model:
        copies = model.engine.copies.total
        assert with_copies(size, model, size.at(256) + copies).copies == copies > 0
        assert with_copies(size, model, size.at(256) + copies - 1).copies == 0
        assert model.settings["gpu"] == "off" and "limits.memory_mb" in caplog.text

import os
from pathlib import Path

import pytest

from edge.bench.peer import Peer, PeerError
from edge.bench.peer_flags import best_flags
from edge.bench.workload import Workload
from edge.config.phase import Phase
from tests.bench.fixtures import simulated_llama_bench

CPU = min(os.sched_getaffinity(0))
PHASE = Phase(3, (CPU,), 256)


def peer(folder, kind):
    return Peer(simulated_llama_bench(folder, kind), folder / "model.gguf")


@pytest.mark.parametrize("kind", ["mainline", "fork"])
@pytest.mark.parametrize("depth", [0, 3000])
@pytest.mark.parametrize("phase", ["prefill", "decode"])
def test_speed_is_that_of_the_timed_tokens_alone(tmp_path, kind, depth, phase):
    seconds_per_token = 1e-3 + 1e-6 * (depth + 50)
    assert peer(tmp_path, kind).speed(Workload(phase, 101, depth), (), PHASE) == pytest.approx(
        1 / seconds_per_token
    )


def test_a_peer_gets_the_same_threads_and_cpus(tmp_path):
    mask = os.sched_getaffinity(0)
    mainline = peer(tmp_path, "mainline")
    mainline.speed(Workload("decode", 1), (), PHASE)
    assert Path(f"{mainline.binary}.log").read_text() == f"3 [{CPU}]\n"
    assert os.sched_getaffinity(0) == mask


@pytest.mark.parametrize(
    ("kind", "work", "expected"),
    [
        ("mainline", Workload("prefill", 512), "--repack 1 -fa on -ctk f16 -ctv f16 -ub 256"),
        ("fork", Workload("decode", 128, 3584), "-rtr 1 -fa 1 -ctk f16 -ctv f16"),
        ("old", Workload("decode", 128), ""),
    ],
)
def test_the_best_flags_are_found_and_failing_ones_passed_over(tmp_path, kind, work, expected):
    assert " ".join(best_flags(peer(tmp_path, kind), work, PHASE)) == expected


def test_a_failure_carries_the_peers_own_message(tmp_path):
    with pytest.raises(PeerError, match="status 1: failed to create context"):
        peer(tmp_path, "fork").speed(Workload("decode", 1), ("-ctv", "q8_0"), PHASE)


def test_a_peer_that_cannot_decode_at_depth_is_refused(tmp_path):
    with pytest.raises(PeerError, match="--depth 0"):
        peer(tmp_path, "old").require(Workload("decode", 8, 100))


def test_other_programs_are_refused(tmp_path):
    with pytest.raises(PeerError, match="can't be run"):
        Peer(str(tmp_path / "absent"), tmp_path)
    with pytest.raises(PeerError, match="is not a llama-bench"):
        Peer("true", tmp_path)

"""The figures' arithmetic, on the real engine with a clock that counts its work."""

import gguf
import pytest

import edge
from edge.bench import timing
from edge.bench.peer import Peer
from edge.bench.suite import measure
from edge.bench.workload import Workload
from tests.bench.fixtures import simulated_llama_bench, tiny_model


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Each token takes 1 ms, and the memory gives 10 GB/s."""
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    with edge.load(
        tiny_model(tmp_path), context=64, batch=8, threads=1, cache=False, speculate=False
    ) as model:
        engine, step, tokens = type(model.engine), type(model.engine).step, []

        def counted_step(self, runs, phase):
            tokens.extend(token for run in runs for token in run.tokens)
            return step(self, runs, phase)

        monkeypatch.setattr(engine, "step", counted_step)
        monkeypatch.setattr(engine, "read_bandwidth", lambda self, phase: 10e9)
        monkeypatch.setattr(timing, "perf_counter", lambda: len(tokens) / 1000)
        yield model


@pytest.mark.parametrize(
    ("work", "first_token"),
    [
        (Workload("prefill", 63), 0.063),
        (Workload("prefill", 20, 44), None),
        (Workload("decode", 62), 0.001),
        (Workload("decode", 20, 43), 0.043),
    ],
    ids=str,
)
def test_only_the_works_own_tokens_are_timed(model, work, first_token):
    assert work.context == model.context
    [result] = measure(model, [work], 2, [], True, print).results
    assert (result.tokens_per_second.low, result.tokens_per_second.high) == pytest.approx((1000, 1000))
    assert (result.first_token_seconds and result.first_token_seconds.median) == pytest.approx(first_token)


def test_traffic_counts_the_files_bytes_and_the_cache(model, tmp_path):
    [result] = measure(model, [Workload("decode", 20, 30)], 1, [], True, print).results
    file_bytes = sum(tensor.n_bytes for tensor in gguf.GGUFReader(tmp_path / "tiny.gguf").tensors)
    all_bytes = file_bytes + 40 * model.engine.cache_bytes_per_position
    assert result.traffic.weights_gb_s.median == pytest.approx(file_bytes * 1000 / 1e9)
    assert result.traffic.with_cache_share.median == pytest.approx(all_bytes * 1000 / 10e9)


def test_the_ratio_is_edge_over_the_peer_at_its_best(model, tmp_path):
    peer = Peer(simulated_llama_bench(tmp_path, "fork"), tmp_path / "tiny.gguf")
    [result] = measure(model, [Workload("decode", 21, 30)], 2, [peer], True, print).results
    assert result.peers[0].ratio.median == pytest.approx(0.5 + 0.0005 * 40)

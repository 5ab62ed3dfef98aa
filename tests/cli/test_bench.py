import json

import pytest

from edge.cli.main import main
from tests.bench.fixtures import simulated_llama_bench, tiny_model

SMALL = ["--context", "96", "--prefill", "16", "--decode", "4", "--repeats", "2"]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    return tiny_model(tmp_path)


def bench_json(capsys, *arguments):
    assert main(["bench", *arguments, *SMALL, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_json(file, capsys):
    report = bench_json(capsys, file, "--threads", "1")
    works = [tuple(result["work"].values()) for result in report["results"]]
    assert works == [("prefill", 16, 0), ("decode", 4, 0), ("prefill", 16, 80), ("decode", 4, 80)]
    assert report["settings"]["decode"]["threads"] == 1
    assert report["results"][1]["traffic"]["bandwidth_gb_s"]["median"] > 0
    assert report["peak_memory_bytes"] > report["weight_bytes"] > 0


def test_the_hash_follows_the_logits(file, capsys):
    usual = bench_json(capsys, file, "--kv", "q8")["logits_hash"]
    assert bench_json(capsys, file, "--isa", "scalar", "--batch", "3")["logits_hash"] == usual
    assert bench_json(capsys, file, "--kv", "f16")["logits_hash"] != usual


def test_text_with_two_peers(file, tmp_path, capsys):
    peers = [simulated_llama_bench(tmp_path, kind) for kind in ("mainline", "fork")]
    assert main(["bench", file, *SMALL, "--decode", "0", "--depth", "40", "--vs", *peers]) == 0
    mainline, fork = (line for line in capsys.readouterr().out.splitlines() if "-ctk" in line)
    assert "prefill 16 at depth 40" in mainline
    assert "--repack 1" in mainline and "derived" not in mainline
    assert "-rtr 1" in fork and "derived" in fork


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--depth", "90"], "needs a context of 106 tokens, and it is 96"),
        (["--repeats", "0"], "at least 1"),
        (["--prefill", "0", "--decode", "0"], "nothing to measure"),
        (["--vs", "./absent"], "can't be run"),
    ],
)
def test_errors(file, capsys, arguments, message):
    assert main(["bench", file, *SMALL, *arguments]) == 1
    output = capsys.readouterr()
    assert message in output.err
    assert not output.out


def test_a_peer_needs_a_gguf_file(small_folder, tmp_path, capsys):
    assert main(["bench", str(small_folder), "--vs", simulated_llama_bench(tmp_path, "fork")]) == 1
    assert "needs a GGUF file" in capsys.readouterr().err


def test_a_peer_is_not_given_other_weights(gguf_bf16, tmp_path, capsys):
    peer = simulated_llama_bench(tmp_path, "fork")
    assert main(["bench", str(gguf_bf16), "--quant", "Q4_0", "--vs", peer]) == 1
    assert "as it is stored" in capsys.readouterr().err

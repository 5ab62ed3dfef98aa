import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import redirect_stderr
from dataclasses import replace

import gguf
import numpy as np
import pytest
import torch

from edge.errors import EdgeError, ModelError, SettingsError
from edge.formats import packed as packed_format
from edge.formats.checkpoint import Description, Tensor, Weight
from edge.formats.plan import plan
from edge.models import describe
from edge.store.locate import locate
from edge.store.prepare import prepare
from edge.text.tokenizers.from_checkpoint import text_spec
from tests.conftest import ROOT
from tests.formats.samples import (
    TINY_TOKENS,
    tensor_of,
    tiny_folder,
    tiny_gguf,
    tiny_tensors,
    values_of,
    write_safetensors,
)
from tests.formats.unpack import unpack


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Tests ask for this after the real model's files, which stay in the usual home."""
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    return tmp_path / "home/cache/packed"


@pytest.fixture
def folder(cache, tmp_path):
    return tiny_folder(tmp_path / "tiny")


def files(cache):
    return {path for path in cache.iterdir() if path.name != ".lock"}


def layouts(packed):
    return [packed.weights[name].layout for name in ("embedding", "0.q", "0.down", "norm")]


def start(script, *arguments):
    command = [
        sys.executable,
        "-c",
        f"import sys\nfrom edge.store.prepare import prepare\n{script}",
        *arguments,
    ]
    return subprocess.Popen(command, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def check_file(packed, source):
    checkpoint = locate(source).source.checkpoint
    description = describe(checkpoint)
    assert (packed.architecture, packed.config) == (description.architecture, description.config)
    assert packed.text == text_spec(checkpoint)
    assert list(packed.weights) == list(description.weights)
    data, end = np.fromfile(packed.path, np.uint8), 64
    for name, weight in description.weights.items():
        place, tensor = packed.weights[name], weight.tensor
        assert place.offset == end + -end % 64
        end = place.offset + place.size
        stored = tensor if place.layout == tensor.type else tensor_of(values_of(tensor), place.layout)
        want = np.atleast_2d(values_of(stored))
        want = want if weight.row_order is None else want[weight.row_order]
        assert (place.rows, place.columns) == want.shape
        if len(tensor.shape) == 1:
            found = data[place.offset : end].view("<f4")[None, : place.columns]
        else:
            found = unpack(data[place.offset : end], place.layout, place.columns)[: place.rows]
        assert (found == want).all(), name
    assert packed.weights_hash == hashlib.sha256(data[64 : end + -end % 64]).hexdigest()


@pytest.mark.parametrize(
    ("quant", "label", "expected"),
    [
        (None, "Q8_0", ["Q8_0", "Q8_0", "BF16", "F32"]),
        ("q4_0", "Q4_0", ["Q8_0", "Q4_0", "BF16", "F32"]),
        ("Q5_1", "Q5_1", ["Q8_0", "Q5_1", "BF16", "F32"]),
        ("q4_k_m", "Q4_K_M", ["Q8_0", "Q5_0", "BF16", "F32"]),
        ("f16", "F16", ["F16", "F16", "F16", "F32"]),
    ],
)
def test_a_folder(folder, quant, label, expected):
    packed = prepare(folder, quant)
    assert (packed.name, packed.quant, layouts(packed)) == ("tiny", label, expected)
    check_file(packed, folder)


@pytest.mark.parametrize(
    ("stored", "quant", "label", "expected"),
    [
        ("F16", None, "F16", ["F16", "F16", "BF16", "F32"]),
        ("F16", "Q4_1", "Q4_1", ["Q8_0", "Q4_1", "BF16", "F32"]),
        ("Q5_0", None, "Q5_0", ["Q5_0", "Q5_0", "BF16", "F32"]),
        ("Q5_0", "q5_0", "Q5_0", ["Q5_0", "Q5_0", "BF16", "F32"]),
    ],
)
def test_a_gguf_file(cache, tmp_path, stored, quant, label, expected):
    path = tiny_gguf(tmp_path / "tiny.gguf", stored)
    packed = prepare(path, quant)
    assert (packed.name, packed.quant, layouts(packed)) == ("tiny", label, expected)
    check_file(packed, path)


def test_the_real_model_in_every_type(gguf_mixed, cache):
    packed = prepare(gguf_mixed)
    assert len({weight.layout for weight in packed.weights.values()}) == 21
    check_file(packed, gguf_mixed)


def test_both_formats_of_the_real_model_pack_to_the_same_pinned_bytes(model_folder, gguf_bf16, cache):
    """A change that moves this hash makes users' caches stale, so it must raise FORMAT_VERSION too."""
    pinned = "c79b7254a2806d3e47cc3a7c6013b6ffd27d496dac24b9bec0e056472d1395f2"
    assert prepare(model_folder, "Q4_0").weights_hash == pinned
    assert prepare(gguf_bf16, "Q4_0").weights_hash == pinned


def test_source_bytes_are_those_of_a_gguf_file(folder, tmp_path):
    path = tiny_gguf(tmp_path / "tiny.gguf", "Q8_0")
    size = sum(tensor.n_bytes for tensor in gguf.GGUFReader(path).tensors)
    assert prepare(path).source_bytes == prepare(folder).source_bytes == size


def test_a_quantised_file_takes_only_its_own_quant(cache, tmp_path):
    path = tiny_gguf(tmp_path / "tiny.gguf", "Q5_0", gguf.LlamaFileType.MOSTLY_Q4_K_M)
    assert prepare(path, "q4_k_m") == prepare(path) == prepare(path, "Q4_K_M")
    assert len(files(cache)) == 1
    for quant in ("Q5_0", "Q8_0", "F16"):
        with pytest.raises(SettingsError, match=f"already quantised to Q4_K_M and can't become {quant}"):
            prepare(path, quant)


@pytest.mark.parametrize("quant", ["Q9", "", 8, "Q5_K_M", "Q4_K", "IQ4_NL"])
def test_a_quant_that_cannot_be_made(folder, quant):
    with pytest.raises(SettingsError, match="F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K_M"):
        prepare(folder, quant)


def test_a_needed_tensor_of_a_foreign_type(folder):
    tensor = Tensor("up", "F8_E4M3", (1, 32), np.zeros(32, np.uint8))
    with pytest.raises(ModelError, match="tensor up, of F8_E4M3"):
        plan(locate(folder).source.checkpoint, Description("llama", {}, {"up": Weight(tensor)}), "Q8_0")


def test_sources_that_are_not_models(folder, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source, cause in (
        (None, "not None"),
        ("", "not ''"),
        (tmp_path / "absent", "no such file"),
        (tmp_path / "pipe", "not a regular file"),
        (folder / "model.safetensors", "give its folder"),
        (folder / "config.json/x", "Not a directory"),
    ):
        with pytest.raises(ModelError, match=cause):
            prepare(source)


def test_a_files_first_bytes_choose_its_reader(shared_data, cache, tmp_path):
    shutil.copy(shared_data / "rwkv/tiny-rwkv-7v0-834K-FP16.bin", rwkv := tmp_path / "rwkv.gguf")
    assert (prepare(rwkv).quant, prepare(rwkv, "Q5_0").quant) == ("F16", "Q5_0")
    assert prepare(tiny_gguf(tmp_path / "tiny.bin")).architecture == "llama"


@pytest.mark.parametrize("zipped", [False, True])
def test_a_pytorch_file_is_named(tmp_path, zipped):
    torch.save({"emb.weight": torch.ones(2)}, tmp_path / "model.bin", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ModelError, match=r"is a PyTorch checkpoint.*rwkv\.cpp's converter"):
        prepare(tmp_path / "model.bin")


def test_each_tokenizer_has_its_own_file(shared_data, folder, cache):
    rwkv, path = shared_data / "rwkv/tiny-rwkv-4v0-660K-FP32.bin", folder / "tokenizer.json"
    content = json.loads(path.read_text()) | {"added_tokens": []}
    content["model"] |= {"vocab": {token: id for id, token in enumerate(TINY_TOKENS[:256])}, "merges": []}
    path.write_text(json.dumps(content))
    usual, before = prepare(rwkv), prepare(rwkv, tokenizer=path)
    content["model"]["vocab"] = {token: 255 - id for token, id in content["model"]["vocab"].items()}
    path.write_text(json.dumps(content, indent=1))
    after = prepare(rwkv, tokenizer=path)
    assert len({usual.text_hash, before.text_hash, after.text_hash}) == 3
    assert prepare(rwkv) == usual and files(cache) == {usual.path, after.path}


def test_a_model_that_fails_midway_leaves_nothing(folder, cache):
    tensors = tiny_tensors("safetensors") | {"model.norm.weight": tensor_of(np.full(64, np.nan))}
    write_safetensors(folder / "model.safetensors", tensors)
    with pytest.raises(ModelError, match=r"model\.norm\.weight has weights that are not finite"):
        prepare(folder)
    assert not files(cache)


def test_progress_is_whole_lines_in_a_log_and_absent_when_warm(folder, capsys):
    prepare(folder)
    out, err = capsys.readouterr()
    assert out == "" and "\r" not in err
    assert err.splitlines()[-1].startswith("Packing tiny (Q8_0): 100% of ")
    prepare(folder)
    assert capsys.readouterr() == ("", "")


def test_progress_is_a_bar_in_a_terminal_that_reports_no_size(folder):
    controller, terminal = os.openpty()
    with open(controller, "rb", buffering=0) as screen, open(terminal, "w") as file, redirect_stderr(file):
        prepare(folder)
        print("done", file=file, flush=True)
        shown = b""
        while b"done" not in shown:
            shown += screen.read(4096)
    assert b"\rPacking tiny (Q8_0): 100%|" in shown


def test_a_warm_start_reads_no_source_and_imports_little(cache, tmp_path):
    path = tiny_gguf(tmp_path / "tiny.gguf")
    cold, state = prepare(path), path.stat()
    path.write_bytes(bytes(state.st_size))
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
    out, err = start("print(prepare(sys.argv[1]).weights_hash, *sys.modules)", path).communicate()
    assert cold.weights_hash in out, err
    assert not {"tqdm", "huggingface_hub", "tokenizers", "torch"} & set(out.split())


def test_other_spellings_of_a_path_share_the_file(folder, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert len({prepare(source).path for source in (folder, "tiny", "./tiny/", "link", "~/tiny")}) == 1


def test_a_changed_source_is_packed_again_and_its_stale_files_go(folder, cache, tmp_path):
    other = prepare(tiny_folder(tmp_path / "elsewhere/tiny"))
    before, small = prepare(folder), prepare(folder, "Q4_0")
    assert files(cache) == {other.path, before.path, small.path}
    after = prepare(tiny_folder(folder, seed=1))
    assert after.weights_hash != before.weights_hash
    assert files(cache) == {other.path, after.path}


def test_every_file_of_a_folder_matters(folder):
    before = prepare(folder)
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    after = prepare(folder)
    assert after.text_hash != before.text_hash and after.weights_hash == before.weights_hash
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 256}))
    assert prepare(folder).config["context"] == 256


def test_every_part_of_a_split_file_matters(cache, tmp_path):
    whole = prepare(tiny_gguf(tmp_path / "tiny.gguf"))
    tiny_gguf(tmp_path / "tiny.gguf", split_max_tensors=6)
    first, second = sorted(tmp_path.glob("tiny-*"))
    assert replace(prepare(first), path=whole.path) == whole
    assert prepare(second) == prepare(first)
    second.unlink()
    with pytest.raises(ModelError, match=f"{second.name} is missing"):
        prepare(first)


def flip(data, position):
    damaged = bytearray(data)
    damaged[position] ^= 1
    return damaged


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:64], id="head only"),
        pytest.param(lambda data: data[: len(data) // 2], id="halved"),
        pytest.param(lambda data: data[:-1], id="one byte short"),
        pytest.param(lambda data: data + b"\0", id="one byte long"),
        pytest.param(lambda data: flip(data, 0), id="magic"),
        pytest.param(lambda data: flip(data, 8), id="version"),
        pytest.param(lambda data: flip(data, 5000), id="weights"),
        pytest.param(lambda data: flip(data, -20), id="index"),
        pytest.param(lambda data: flip(data, -5), id="tail"),
    ],
)
def test_a_damaged_file_is_rebuilt(folder, damage):
    good = prepare(folder)
    good.path.write_bytes(damaged := damage(good.path.read_bytes()))
    assert prepare(folder) == good
    assert good.path.read_bytes() != damaged
    check_file(good, folder)


def test_a_touched_file_is_checked_once_and_kept(folder, monkeypatch, capsys):
    good = prepare(folder)
    good.path.touch()
    capsys.readouterr()
    assert prepare(folder) == good
    monkeypatch.delattr(packed_format, "find_damage")
    assert prepare(folder) == good
    assert "Packing" not in capsys.readouterr().err


def test_a_home_that_cannot_be_written(folder, tmp_path):
    (tmp_path / "home").write_text("a file, where a folder should be")
    with pytest.raises(EdgeError, match=r"can't write to the cache in .*home.*EDGE_HOME"):
        prepare(folder)


def test_running_out_of_room(folder, cache):
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999)); prepare(sys.argv[1])"
    _, err = start(script, folder).communicate()
    assert "EdgeError: can't write to the cache" in err.splitlines()[-1]
    assert not files(cache)


PAUSE_WHILE_WRITING = """
import os, signal
def pause(descriptor):
    if os.path.isfile(descriptor):
        print("writing", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
os.fsync = pause
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_second_process_waits_for_the_first_or_takes_over(folder, cache, killed):
    script = "print(prepare(sys.argv[1]).path)"
    with start(PAUSE_WHILE_WRITING + script, folder) as first:
        try:
            assert first.stdout.readline() == "writing\n"
            assert [path.suffix for path in files(cache)] == [".partial"]
            second = start(script, folder)
            assert second.stderr.readline().startswith("Waiting for another process")
        finally:
            first.send_signal(signal.SIGKILL if killed else signal.SIGCONT)
        out, err = second.communicate()
        assert first.stdout.read() == ("" if killed else out)
    assert ("Packing" in err) == killed
    assert [f"{path}\n" for path in files(cache)] == [out]


def test_packing_holds_little_of_the_source(gguf_bf16, cache):
    script = "prepare(sys.argv[1]); print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    out, _ = start(script, gguf_bf16).communicate()
    assert int(out) * 1024 < gguf_bf16.stat().st_size * 0.75

import json

import numpy as np
import pytest
import safetensors.numpy

from edge.errors import ModelError
from edge.formats.safetensors import read_safetensors
from tests.formats.samples import contents, random_tensor, write_safetensors, write_shards

TENSORS = {type.lower(): random_tensor(type, 3, 5) for type in ("F32", "F16", "BF16")}
CONFIG = {"model_type": "llama", "note": "é"}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    write_safetensors(tmp_path / "model.safetensors", TENSORS)
    return tmp_path


@pytest.fixture
def sharded(folder):
    (folder / "model.safetensors").unlink()
    write_shards(folder, TENSORS)
    return folder


def with_header(**entry):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | entry}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(8)


def test_one_file(folder):
    checkpoint = read_safetensors(folder)
    assert (checkpoint.format, checkpoint.architecture, checkpoint.metadata) == (
        "safetensors",
        "llama",
        CONFIG,
    )
    assert contents(checkpoint.tensors) == contents(TENSORS)


def test_shards(sharded):
    assert contents(read_safetensors(sharded).tensors) == contents(TENSORS)


def test_a_config_saved_with_a_bom(folder):
    text = json.dumps(CONFIG, indent=2, ensure_ascii=False)
    (folder / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert read_safetensors(folder).metadata == CONFIG


def test_an_integer_buffer_is_no_obstacle(folder):
    safetensors.numpy.save_file({"positions": np.arange(4)}, folder / "model.safetensors")
    assert read_safetensors(folder).tensors["positions"].type == "I64"


def test_a_file_cut_off_anywhere(folder):
    data = (folder / "model.safetensors").read_bytes()
    for size in range(1, len(data)):
        (folder / "model.safetensors").write_bytes(data[:size])
        with pytest.raises(ModelError, match="is cut off"):
            read_safetensors(folder)


@pytest.mark.parametrize(
    ("file", "data", "cause"),
    [
        ("model.safetensors", b"", "is empty"),
        ("model.safetensors", POINTER, "Git LFS pointer"),
        ("model.safetensors", b"PK\3\4" + bytes(99), "not a safetensors file"),
        ("model.safetensors", b"\xff" * 8 + b"{}", "not a safetensors file"),
        ("model.safetensors", b"\2" + bytes(7) + b"{{", "header is not valid"),
        ("model.safetensors", with_header(shape=[-2]), "header is not valid"),
        ("model.safetensors", with_header(shape=[2**40, 2**40]), "tensor w is F32"),
        ("model.safetensors", with_header(dtype="I8", data_offsets=[8, 0]), "tensor w is I8"),
        ("config.json", POINTER, "Git LFS pointer"),
        ("config.json", b'{"model_type": ', "not valid JSON"),
        ("config.json", b"[]", "JSON object"),
        ("hadamard_packing.json", b"{}", "Hadamard transform"),
        ("config.json", b"{}", "names no architecture"),
        (
            "config.json",
            b'{"model_type": "llama", "quantization_config": {"bits": 4}}',
            "quantization_config",
        ),
    ],
)
def test_errors_name_the_file_and_the_cause(folder, file, data, cause):
    (folder / file).write_bytes(data)
    with pytest.raises(ModelError, match=f"{file}.*{cause}"):
        read_safetensors(folder)


@pytest.mark.parametrize("file", ["config.json", "model-00002-of-00002.safetensors"])
def test_a_missing_file(sharded, file):
    (sharded / file).unlink()
    with pytest.raises(ModelError, match=f"{file} is missing"):
        read_safetensors(sharded)


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ({}, "has no weight_map"),
        ({"weight_map": {"f16": "model-00001-of-00002.safetensors"}}, "00001-of-00002.* lacks tensor f16"),
        ({"weight_map": {"f16": "../model.safetensors"}}, "not in a safetensors file beside it"),
    ],
)
def test_a_wrong_index(sharded, index, cause):
    (sharded / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(ModelError, match=cause):
        read_safetensors(sharded)


def test_a_folder_of_gguf_files(tmp_path):
    (tmp_path / "small.gguf").touch()
    with pytest.raises(ModelError, match=r"holds neither .* give its own path, such as .*small\.gguf"):
        read_safetensors(tmp_path)

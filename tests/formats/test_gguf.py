import struct

import gguf
import numpy as np
import pytest

from edge.errors import ModelError
from edge.formats.blocks import TYPES
from edge.formats.gguf import read_gguf
from tests.formats.samples import contents, random_tensor, write_gguf

TENSORS = {type.lower(): random_tensor(type, 3, 256) for type in TYPES}


@pytest.fixture
def small(tmp_path):
    def add_keys(writer):
        writer.add_array("words", ["one", "", "żółć"])
        writer.add_array("numbers", [1, -2, 3])

    return write_gguf(tmp_path / "small.gguf", {"only": random_tensor("Q4_0", 2, 256)}, add_keys)


@pytest.fixture
def parts(tmp_path):
    write_gguf(tmp_path / "split.gguf", TENSORS, split_max_tensors=7)
    return [tmp_path / f"split-0000{i}-of-00003.gguf" for i in (1, 2, 3)]


def patch(path, after, skip, replacement):
    data = bytearray(path.read_bytes())
    start = data.index(after) + len(after) + skip
    data[start : start + len(replacement)] = replacement
    path.write_bytes(data)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("alignment", [32, 256])
def test_tensors_of_every_type(tmp_path, version, alignment):
    path = write_gguf(tmp_path / "all.gguf", TENSORS, lambda writer: writer.add_custom_alignment(alignment))
    patch(path, b"GGUF", 0, bytes([version]))
    checkpoint = read_gguf(path)
    assert (checkpoint.format, checkpoint.architecture, checkpoint.path) == ("gguf", "llama", path)
    assert contents(checkpoint.tensors) == contents(TENSORS)


def test_tensors_are_mapped(small):
    data = read_gguf(small).tensors["only"].data
    with small.open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"seen")
    assert data[-4:].tobytes() == b"seen"


def test_metadata_of_every_type(tmp_path):
    values = {
        **{f"uint{bits}": 2**bits - 1 for bits in (8, 16, 32, 64)},
        **{f"int{bits}": -(2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
        **{"float32": 0.25, "float64": 0.1, "bool": True, "string": "żółć\0", "array": ["", "é"]},
    }

    def add_keys(writer):
        for type, value in values.items():
            getattr(writer, f"add_{type}")(type, value)

    path = write_gguf(tmp_path / "keys.gguf", {}, add_keys)
    assert read_gguf(path).metadata == {"general.architecture": "llama", **values}


def test_the_converters_file_reads_as_the_gguf_package_reads_it(gguf_bf16):
    ours, theirs = read_gguf(gguf_bf16), gguf.GGUFReader(gguf_bf16)
    assert ours.metadata == {k: v.contents() for k, v in theirs.fields.items() if not k.startswith("GGUF.")}
    assert list(ours.tensors) == [tensor.name for tensor in theirs.tensors]
    for tensor in theirs.tensors:
        found = ours.tensors[tensor.name]
        assert (found.type, found.shape) == (tensor.tensor_type.name, tuple(tensor.shape[::-1]))
        assert np.array_equal(found.data, tensor.data.view(np.uint8).ravel())


def test_a_file_cut_off_anywhere(small, tmp_path):
    data = small.read_bytes()
    for size in range(4, len(data)):
        (cut := tmp_path / f"{size}.gguf").write_bytes(data[:size])
        with pytest.raises(ModelError, match="is cut off"):
            read_gguf(cut)


def test_a_damaged_header_reads_or_is_a_model_error(small, tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for attempt in range(500):
        data = np.fromfile(small, np.uint8)
        data[rng.integers(len(data) - 288, size=2)] = rng.integers(256, size=2)
        data.tofile(path := tmp_path / f"{attempt}.gguf")
        try:
            read_gguf(path)
        except ModelError:
            refused += 1
    assert refused > 400


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "not a GGUF file.*DOCTYPE"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"GGUF\1\0\0\0", "version 1"),
        (b"GGUF\0\0\0\3", "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "names no architecture"),
    ],
)
def test_foreign_files(tmp_path, data, cause):
    (path := tmp_path / "foreign.gguf").write_bytes(data)
    with pytest.raises(ModelError, match=f"foreign.gguf .*{cause}"):
        read_gguf(path)


@pytest.mark.parametrize(
    ("after", "skip", "value", "cause"),
    [
        (b"GGUF", 4, struct.pack("<Q", 2**60), "claims .* tensors"),
        (b"GGUF", 12, struct.pack("<Q", 2**60), "claims .* metadata keys"),
        (b"GGUF", 20, struct.pack("<Q", 2**60), "claims a string"),
        (b"words", 8, struct.pack("<Q", 2**60), "claims .* items in 'words'"),
        (b"numbers", 4, b"\x63", "'numbers' has values of type 99"),
        (b"only", 0, b"\x63", "99 dimensions"),
        (b"only", 4, struct.pack("<Q", 0), "has shape"),
        (b"only", 4, struct.pack("<Q", 33), "not whole Q4_0 blocks"),
        (b"only", 12, struct.pack("<Q", 2**63), "cut off.*tensor only"),
        (b"only", 24, b"\1", "not aligned"),
    ],
)
def test_errors_name_their_cause(small, after, skip, value, cause):
    patch(small, after, skip, value)
    with pytest.raises(ModelError, match=cause):
        read_gguf(small)


def test_any_part_gives_the_whole_model(parts):
    for part in parts:
        checkpoint = read_gguf(part)
        assert checkpoint.path == parts[0]
        assert contents(checkpoint.tensors) == contents(TENSORS)


@pytest.mark.parametrize("lost", [0, 2])
def test_a_missing_part(parts, lost):
    parts[lost].unlink()
    with pytest.raises(ModelError, match=f"{parts[lost].name} is missing"):
        read_gguf(parts[1])


def test_a_part_under_anothers_name(parts):
    parts[2].write_bytes(parts[1].read_bytes())
    with pytest.raises(ModelError, match=f"{parts[2].name} holds part 2 of 3"):
        read_gguf(parts[0])


def test_a_renamed_first_part(parts, tmp_path):
    with pytest.raises(ModelError, match=r"model\.gguf holds part 1 of 3"):
        read_gguf(parts[0].rename(tmp_path / "model.gguf"))


@pytest.mark.parametrize(
    ("count", "most", "cause"), [(20, 7, "is part of a different model"), (21, 8, "holds tensor .* already")]
)
def test_a_part_from_another_split(parts, tmp_path, count, most, cause):
    write_gguf(tmp_path / "other.gguf", dict(list(TENSORS.items())[:count]), split_max_tensors=most)
    (tmp_path / "other-00002-of-00003.gguf").replace(parts[1])
    with pytest.raises(ModelError, match=rf"split-0000[23]-of-00003\.gguf {cause}"):
        read_gguf(parts[0])

"""Listing and removing what was packed from the user's own files. Downloads are in test_hub.py."""

import shutil
import subprocess
import sys

import pytest

import edge
from edge.cli.main import main
from edge.errors import EdgeError, ModelError
from edge.store.library import items, remove
from edge.store.prepare import prepare
from edge.util.lock import writing_in
from tests.conftest import ROOT
from tests.formats.blank import blank_gguf
from tests.formats.samples import tiny_folder


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    return tmp_path / "home/cache"


@pytest.fixture
def file(cache, tmp_path):
    return blank_gguf(tmp_path / "my model.gguf")


def names():
    return [item.name for item in items()]


def test_listed_names_load_and_remove(file, tmp_path):
    folder = tiny_folder(tmp_path / "tiny")
    paths = [prepare(*asked).path for asked in ((file,), (file, "Q4_0"), (folder, "Q5_0"), (folder,))]
    assert names() == [str(file), f"{file}:Q4_0", f"{folder}:Q5_0", f"{folder}:Q8_0"]
    assert [prepare(name).path for name in names()] == paths
    assert [item.size for item in items()] == [path.stat().st_size for path in paths]
    remove(f"{folder}:q5_0")
    assert [path.exists() for path in paths] == [True, True, False, True]
    remove(str(folder), "q8_0")
    remove(str(file))
    assert not names() and file.exists() and (folder / "model.safetensors").exists()


def test_leftovers(file, cache, tmp_path, capsys):
    gone, changed = blank_gguf(tmp_path / "gone.gguf"), blank_gguf(tmp_path / "changed.gguf")
    for source in (file, gone, changed):
        prepare(source)
    gone.unlink()
    blank_gguf(changed, layers=1)
    (cache / "packed/old.edge").write_text("from another release")
    (cache / "packed/cut.partial").write_text("killed")
    assert main(["list"]) == 0
    out = capsys.readouterr().out
    assert all(cause in out for cause in ("is gone", "has changed", "is damaged", "cut short"))
    assert [item.name for item in remove("cut.partial") + remove(str(gone))] == ["cut.partial", str(gone)]
    assert main(["remove", "--leftovers"]) == 0
    assert names() == [str(file)]


@pytest.mark.parametrize(
    "name", ["", ".", "/", "..", "../..", "owner/model", "owner/..", "*", "a/b:../c.gguf"]
)
def test_an_unknown_name_removes_nothing(file, name):
    prepare(file)
    with pytest.raises(ModelError, match="the cache holds nothing for"):
        remove(name)
    assert names() == [str(file)]


@pytest.mark.parametrize("link", ["hub", "hub/owner", "hub/owner/model"])
def test_nothing_goes_through_a_link(cache, tmp_path, link):
    mine = blank_gguf(tmp_path / "mine/hub/owner/model/mine.gguf")
    (cache / link).parent.mkdir(parents=True)
    (cache / link).symlink_to(tmp_path / "mine" / link)
    with pytest.raises(EdgeError, match="through a link"):
        remove("owner/model")
    assert list(mine.parent.iterdir()) == [mine]


def test_a_link_in_a_repository_goes_and_its_target_stays(cache, file):
    (folder := cache / "hub/owner/model").mkdir(parents=True)
    (folder / "file.gguf").symlink_to(file)
    (folder / "folder").symlink_to(file.parent)
    remove("owner/model")
    assert file.exists() and not folder.parent.exists()


def test_a_loaded_model_outlives_its_files(file):
    with edge.load(file) as model:
        remove(str(file))
        assert len(model.generate("a", max_tokens=3, ignore_eos=True).tokens) == 3


def start(script):
    return subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, text=True, stderr=subprocess.PIPE)


def test_removing_waits_for_a_pack(file):
    path = prepare(file).path
    with writing_in(path.parent):
        process = start(f"from edge.store.library import remove; remove({str(file)!r})")
        assert process.stderr.readline().startswith("Waiting for another process")
        assert path.exists()
    process.communicate()
    assert not path.exists()


def test_a_waiting_writer_outlives_the_removal_of_its_folder(tmp_path):
    folder = tmp_path / "repository"
    with writing_in(folder):
        process = start(
            "import pathlib; from edge.util.lock import writing_in\n"
            f"with writing_in(folder := pathlib.Path({str(folder)!r})): (folder / 'file').touch()"
        )
        assert process.stderr.readline().startswith("Waiting for another process")
        shutil.rmtree(folder)
    process.communicate()
    assert (folder / "file").exists()

"""The package without its libraries. `make arm64-check` and `make wheel-check` install the real things."""

import os
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pytest

import edge
from edge import _core
from tools.packaging.dist import ROOT, deb, wheels


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    usual = os.umask(0o077)
    try:
        deb.add_the_rest(folder / "tree")
        deb.pack(folder / "tree", folder / "edge.deb")
    finally:
        os.umask(usual)
    return folder / "edge.deb"


def contents(package, part):
    return tarfile.open(fileobj=BytesIO(subprocess.check_output(["dpkg-deb", f"--{part}-tarfile", package])))


def test_anyone_may_read_the_files_and_only_root_may_write_them(package):
    with contents(package, "fsys") as files:
        assert {(each.uid, each.mode) for each in files if not each.issym()} == {(0, 0o644), (0, 0o755)}


def test_the_units_find_their_command_and_config(package):
    with contents(package, "fsys") as files, contents(package, "ctrl") as control:
        unit = files.extractfile("./lib/systemd/system/edge.service").read().decode()
        assert f"ExecStart=/usr/bin/edge serve --config {deb.CONFIG}\n" in unit
        assert files.getmember("./usr/bin/edge").mode == 0o755
        assert files.extractfile(f".{deb.CONFIG}").read() == (ROOT / "examples" / "edge.yaml").read_bytes()
        assert control.extractfile("./conffiles").read().decode() == f"{deb.CONFIG}\n"


def test_the_command_has_the_version_of_the_package(package):
    with contents(package, "fsys") as files:
        script = files.extractfile("./usr/bin/edge").read()
    printed = subprocess.check_output([sys.executable, "-", "--version"], input=script)
    assert printed.split()[-1] == subprocess.check_output(["dpkg-deb", "--field", package, "Version"]).strip()


@pytest.mark.parametrize(
    ("left_out", "missing"),
    [("", []), (".spv", ["Vulkan"]), (".cl", ["OpenCL"]), (".yaml", ["the boards' profiles", "the units"])],
)
def test_a_wheel_that_lacks_a_part_is_noticed(tmp_path, left_out, missing):
    built, source = Path(_core.__file__).parent, Path(edge.__file__).parent
    with ZipFile(tmp_path / "edge.whl", "w") as wheel:
        wheel.write(_core.__file__, "edge/_core.abi3.so")
        for top, folder in ((built, "kernels"), (source, "boards"), (source, "daemon/systemd/units")):
            for file in (top / folder).iterdir():
                if file.is_file() and file.suffix != (left_out or None):
                    wheel.write(file, f"edge/{folder}/{file.name}")
    assert wheels.missing(tmp_path / "edge.whl") == missing

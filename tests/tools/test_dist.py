"""The package without its libraries. `make arm64-check` and `make manual-check` install the real things."""

import os
import re
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pytest

import edge
from edge import _core
from tools.packaging.dist import GLIBC, ROOT, deb, depends, wheels

BUILT_USING = "python3.11 (= 3.11.2-6)"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    usual = os.umask(0o077)
    try:
        deb.add_the_rest(folder / "tree")
        deb.pack(folder / "tree", folder / "edge.deb", "arm64", "libc6 (>= 2.35)", BUILT_USING)
    finally:
        os.umask(usual)
    return folder / "edge.deb"


def contents(package, part):
    return tarfile.open(fileobj=BytesIO(subprocess.check_output(["dpkg-deb", f"--{part}-tarfile", package])))


def test_anyone_may_read_the_files_and_only_root_may_write_them(package):
    with contents(package, "fsys") as files:
        assert {(each.uid, each.mode) for each in files if not each.issym()} == {(0, 0o644), (0, 0o755)}


def test_the_units_find_their_command_and_config(package):
    with contents(package, "fsys") as files:
        unit = files.extractfile("./lib/systemd/system/edge.service").read().decode()
        assert f"ExecStart=/usr/bin/edge serve --config {deb.CONFIG}\n" in unit
        assert files.getmember("./usr/bin/edge").mode == 0o755


@pytest.fixture
def system(package, tmp_path):
    """Unpacks the package in `tmp_path`. Returns a function that runs a maintainer script on that folder."""
    subprocess.run(["dpkg-deb", "--raw-extract", package, tmp_path], check=True)

    def run(name, *arguments):
        script = (tmp_path / "DEBIAN" / name).read_text().replace("systemd-sysusers", "true")
        subprocess.run(
            ["sh", "-c", re.sub("(?<=[ =])/", "./", script), name, *arguments], cwd=tmp_path, check=True
        )

    return run


def test_the_first_install_writes_the_config_and_no_upgrade_touches_it(system, tmp_path):
    config = tmp_path / deb.CONFIG[1:]
    assert not config.exists()  # dpkg would ask about a file of the package's, or replace it
    system("postinst", "configure", "")
    assert config.read_bytes() == (ROOT / "examples" / "edge.yaml").read_bytes()
    config.write_text("model: mine\n")
    system("postinst", "configure", "0.1.0")
    system("postrm", "remove")
    assert config.read_text() == "model: mine\n"


def test_a_purge_leaves_only_the_users_own_files(system, tmp_path):
    system("postinst", "configure", "")
    own = {tmp_path / "etc/edge/http.key", tmp_path / "var/lib/edge/model.gguf"}
    for path in (*own, tmp_path / "var/lib/edge/cache/packed", tmp_path / "var/lib/edge/state/profile"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    system("postrm", "purge")
    assert {path for top in ("etc/edge", "var/lib/edge") for path in (tmp_path / top).iterdir()} == own


@pytest.mark.parametrize("needed", ["libc6 (>= 2.36)", "python3.11", "libssl3 (>= 3.2.0)"])
def test_a_package_that_ubuntu_could_not_install_is_not_built(needed, tmp_path):
    with pytest.raises(SystemExit, match=f"Ubuntu 22.04 lacks {re.escape(needed)}$"):
        deb.pack(
            tmp_path / "tree", tmp_path / "edge.deb", "arm64", f"zlib1g (>= 1:1.2.0), {needed}", BUILT_USING
        )
    assert not (tmp_path / "edge.deb").exists()


def test_the_libraries_wheels_are_chosen_for_the_oldest_ubuntu():
    assert min(each["libc6"] for each in depends.UBUNTU.values()) == f"2.{GLIBC}"


def test_the_command_and_its_workers_ignore_another_pythons_libraries(package, tmp_path):
    with contents(package, "fsys") as files:
        first, script = files.extractfile("./usr/bin/edge").read().decode().split("\n", 1)
    (tmp_path / "json.py").write_text("raise ImportError('this is for another Python')")
    worker = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import json'], check=True)"
    script = script.replace("raise SystemExit(main())", worker)
    assert worker in script
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path)}
    subprocess.run([sys.executable, first.split()[1], "-c", script], env=environment, check=True)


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

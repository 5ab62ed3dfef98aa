"""The package's life on a board: installed, removed and purged."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.packaging import manual
from tools.packaging.debian_root import Root, fresh_root
from tools.packaging.dist.deb import CONFIG, NAME, PREFIX, path_of
from tools.packaging.installs import require, require_no_compiler

PYTHON = f"{PREFIX}/bin/python"
STATE = "/var/lib/edge/state"
_DOWNLOADS = "/var/tmp"
# Loads every compiled module of the standard library, and Pillow's, which only a request with an image would.
_SELF_TEST = """
import importlib, io, pathlib, ssl, sys, PIL.Image
(folder,) = (each for each in sys.path if each.endswith("lib-dynload"))
for module in pathlib.Path(folder).iterdir():
    importlib.import_module(module.name.partition(".")[0])
for kind in ("JPEG", "PNG", "WEBP"):
    PIL.Image.new("RGB", (8, 8)).save(file := io.BytesIO(), kind)
    PIL.Image.open(file).load()
print(ssl.create_default_context().cert_store_stats()["x509_ca"], ssl.OPENSSL_VERSION)
"""


@contextmanager
def fresh_board(release: str) -> Iterator[Root]:
    with fresh_root(release, "arm64", "systemd", "ca-certificates", "sudo") as root:
        system = (
            f"{(root / '/etc/debian_version').read_text().strip()} {root.run('dpkg', '--print-architecture')}"
        )
        require(system.startswith(release) and "arm64" in system, f"the system is Debian {system.strip()}")
        yield root


def apt_install(root: Root, package: Path) -> None:
    """With the manual's commands, and with `package` under the name that the manual gives."""
    shutil.copyfile(package, root / _DOWNLOADS / path_of("aarch64").name)
    for command in manual.sections({"sudo apt": "apt -qq"})["The Debian package"][0]:
        root.run("env", "-C", _DOWNLOADS, "DEBIAN_FRONTEND=noninteractive", "sh", "-c", command, network=True)
    root.run("install", "-d", "-o", "edge", "-g", "edge", "/var/lib/edge")  # as the unit's StateDirectory


def install(root: Root) -> None:
    apt_install(root, path_of("aarch64"))
    require("edge" in root.run("id", "-Gn", "edge").split(), "the package installs, and adds its user")
    require_no_compiler(root)
    require(not any((root / "/usr/bin").glob("python*")), "it has no Python but the package's")
    require(not root.run("dpkg", "--verify", NAME), "its files match their checksums")
    roots, _, openssl = root.run(PYTHON, "-W", "ignore", "-c", _SELF_TEST).strip().partition(" ")
    require(int(roots), f"that Python's modules load, and it has {openssl} with {roots} root certificates")
    root.run("systemd-analyze", "verify", "--man=no", "edge.service", "edge.socket")
    root.run("systemctl", "enable", "edge")
    require(
        root.run("systemctl", "is-enabled", "edge.socket") == "enabled\n", "its units are sound, and enable"
    )
    require("--budget" in root.run("edge-tune", "--help"), "edge-tune starts")


def remove_and_purge(root: Root, files_before: set[Path]) -> None:
    root.run("dpkg", "--remove", NAME)
    require(not (root / PREFIX).exists(), "removing it leaves none of the program")
    require((root / CONFIG).exists() and (root / STATE).exists(), "and keeps the config and the state")
    root.run("dpkg", "--purge", NAME)
    left = [str(path.relative_to(root.path)) for path in root.files() - files_before]
    left = [name for name in left if "edge" in name]
    require(not left and not (root / "/var/lib/edge").exists(), " ".join(["a purge leaves nothing", *left]))

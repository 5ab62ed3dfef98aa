"""The package's life on a board: installed, upgraded, removed and purged."""

import shutil
from pathlib import Path

from tools.packaging.debian_root import Root
from tools.packaging.dist.deb import CONFIG, NAME, PACKAGE, PREFIX
from tools.packaging.installs import require, require_no_compiler

_COPY = "/var/tmp/edge.deb"


def install(root: Root) -> None:
    require(root.run("dpkg", "--print-architecture") == "arm64\n", "the system is arm64")
    require_no_compiler(root)
    shutil.copyfile(PACKAGE, root / _COPY)
    root.run("dpkg", "--install", _COPY)
    require(
        "edge" in root.run("id", "-Gn", "edge").split(), "the package installs offline, and adds its user"
    )
    require(not root.run("dpkg", "--verify", NAME), "its files match their checksums")
    root.run("systemd-analyze", "verify", "--man=no", "edge.service", "edge.socket")
    root.run("systemctl", "enable", "edge")
    require(
        root.run("systemctl", "is-enabled", "edge.socket") == "enabled\n", "its units are sound, and enable"
    )
    require("--budget" in root.run("edge-tune", "--help"), "edge-tune starts")
    root.run("install", "-d", "-o", "edge", "-g", "edge", "/var/lib/edge")  # as the unit's StateDirectory


def upgrade_and_purge(root: Root, files_before: set[Path]) -> None:
    config, state = root / CONFIG, root / "/var/lib/edge/state"
    config.write_text(edited := config.read_text() + "# edited\n")
    root.run("dpkg", "--install", _COPY)
    require(config.read_text() == edited, "an upgrade keeps an edited config")
    root.run("dpkg", "--remove", NAME)
    require(not (root / PREFIX).exists(), "removing it leaves none of the program")
    require(config.exists() and state.exists(), "and keeps the config and the state")
    root.run("dpkg", "--purge", NAME)
    left = [str(path.relative_to(root.path)) for path in root.files() - files_before]
    left = [name for name in left if "edge" in name]
    require(not left and not (root / "/var/lib/edge").exists(), " ".join(["a purge leaves nothing", *left]))

"""As root, type every command of docs/install.md, as an ordinary user of a booted x86-64 Debian."""

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from edge.cli.main import guarded
from tools.packaging import manual
from tools.packaging.container import PACKAGES, Container, booted
from tools.packaging.debian_root import SUITES, Root, fresh_root
from tools.packaging.dist import ROOT, deb, wheels
from tools.packaging.installs import MODEL, require

_PYTHONS = {"12": "3.11", "13": "3.13"}  # by Debian's release
_IMAGE = ("passwd", "sudo", "ca-certificates", "python3", "make")  # as on Raspberry Pi OS Lite
_USER, _HOME = "pi", "/home/pi"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_OFFLINE_SERVICE = "/run/systemd/system/edge.service.d/offline.conf"
_START = (f"sudoedit {deb.CONFIG}", "sudo systemctl enable --now edge")
_ASK = "ask --socket /run/edge/edge.sock 'What is the capital of France?'"
# How this machine reaches PyPI and the hub.
_NETWORK = {
    name: value
    for name, value in os.environ.items()
    if name.startswith(("HF_HUB_", "PIP_")) or name.lower().endswith("_proxy")
}


def prepare(root: Root) -> None:
    """A user who may use sudo, with the files of `make dist` at home, and an editor that picks the model."""
    root.run("useradd", "--create-home", _USER)
    kept = f'Defaults env_keep += "{" ".join(_NETWORK)}"\n' if _NETWORK else ""
    (root / "/etc/sudoers.d/user").write_text(f"{_USER} ALL=(ALL) NOPASSWD: ALL\nDefaults !fqdn\n{kept}")
    shutil.copyfile(_CERTIFICATES, root / _CERTIFICATES)
    (editor := root / "/usr/local/bin/choose-model").write_text(
        f'#!/bin/sh\nfor file; do :; done\nsed -i "s|^model: .*|model: {MODEL}|" "$file"\n'
    )
    editor.chmod(0o755)
    for built in (deb.path_of("x86_64"), wheels.find("x86_64")):
        shutil.copy(built, root / _HOME)
    shutil.copy(deb.path_of("x86_64"), root / _HOME / "NEWER.deb")
    source = subprocess.check_output(["git", "archive", "--prefix=edge/", "HEAD"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", root / _HOME], input=source, check=True)
    root.run("chown", "-R", f"{_USER}:", _HOME)


class Reader:
    """Each step takes its sections out of `unread`, and leaves no Edge installed."""

    def __init__(self, root: Root, container: Container, release: str) -> None:
        self._root, self._container = root, container
        changes = manual.ON_A_PC | {"--python-version 3.13": f"--python-version {_PYTHONS[release]}"}
        self.unread = manual.sections(changes | {"./NEWER.deb": "--reinstall ./NEWER.deb"})
        self._offline = self.unread.pop("Without a network")
        container.run("systemctl", "set-environment", "LANG=C.UTF-8", *map("=".join, _NETWORK.items()))

    def package_offline(self) -> None:
        install, _, _, pull, copy = self._offline
        self._type_on_a_pc(pull)
        self._container.write(_OFFLINE_SERVICE, "[Service]\nPrivateNetwork=yes\n")
        answer = self._type([*install, *copy, *_START, f"sudo edge {_ASK}"], network=False)
        require("Paris" in answer, "with no network, the package installs and serves a copied download")
        self._container.run("rm", _OFFLINE_SERVICE)
        self._type([f"sudo dpkg --purge {deb.NAME}"])

    def package(self) -> None:
        install, use, pull = self.unread.pop("The Debian package")
        require(
            "Paris" in self._type([*install, *use]), "the package's service downloads a model, and answers"
        )
        self._type(pull)
        ((upgrade, remove, purge),) = self.unread.pop("Upgrading and removing")
        config, daemon = (self._root / deb.CONFIG).read_text(), self._daemon()
        answer = self._type([upgrade, f"edge {_ASK}"])
        require("Paris" in answer and self._daemon() != daemon, "an upgrade restarts the daemon")
        self._type([remove])
        kept = (self._root / deb.CONFIG).read_text() == config and any(
            (self._root / "/var/lib/edge").iterdir()
        )
        require(
            self._daemon() == "0" and kept, "removing it stops the daemon, and keeps its config and files"
        )
        self._type([purge])
        left = [
            path for path in ("/etc/edge", deb.PREFIX, "/var/lib/edge/cache") if (self._root / path).exists()
        ]
        require(not left, " ".join(["a purge deletes them", *left]))

    def wheel(self) -> None:
        (install,) = self.unread.pop("A wheel")
        answer = self._type([*install, *_START, f"/opt/edge/bin/edge {_ASK}"])
        require("Paris" in answer, "the wheel's service answers")
        self._type(["sudo /opt/edge/bin/edge service remove", "sudo rm -r /opt/edge"])

    def wheel_offline(self) -> None:
        _, gather, install, _, _ = self._offline
        self._type_on_a_pc(gather)
        run = f"EDGE_HOME=carry /opt/edge/bin/edge run {MODEL} --prompt 'What is the capital of France?'"
        answer = self._type([*install, run, "sudo rm -r /opt/edge"], network=False)
        require("Paris" in answer, "with no network, the wheel installs and answers")

    def source(self) -> None:
        (commands,) = self.unread.pop("Install Edge")
        require("Paris" in self._type(commands, folder=f"{_HOME}/edge"), "the source builds, and answers")

    def _type(self, commands: Iterable[str], network: bool = True, folder: str = _HOME) -> str:
        """Returns all that they print. Each gets a new login, and so the user's current groups."""
        variables = [
            "LANG=C.UTF-8",
            "SUDO_EDITOR=/usr/local/bin/choose-model",
            *map("=".join, _NETWORK.items()),
        ]
        login = ["runuser", "-u", _USER, "--", "env", "-C", folder, *variables, "sh", "-c"]
        printed = []
        for command in commands:
            print("$", command, flush=True)
            printed.append(self._container.run(*([] if network else ["unshare", "--net"]), *login, command))
        return "\n".join(printed)

    def _type_on_a_pc(self, commands: Iterable[str]) -> None:
        """On this machine, in the user's home, as if what they make were then copied there."""
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        for command in commands:
            print("pc$", command, flush=True)
            subprocess.run(
                command,
                shell=True,
                cwd=self._root / _HOME,
                env=environment,
                stdout=subprocess.DEVNULL,
                check=True,
            )
        self._container.run("chown", "-R", f"{_USER}:", _HOME)

    def _daemon(self) -> str:
        return self._container.run("systemctl", "show", "--value", "--property=MainPID", "edge.service")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--debian", nargs="+", choices=SUITES, default=list(SUITES))
    for release in parser.parse_args().debian:
        with fresh_root(release, "amd64", *PACKAGES, *_IMAGE) as root:
            prepare(root)
            with booted(root) as container:
                print(f"Debian {release}:", container.run("systemctl", "--version").splitlines()[0])
                reader = Reader(root, container, release)
                for step in (
                    reader.package_offline,
                    reader.package,
                    reader.wheel,
                    reader.wheel_offline,
                    reader.source,
                ):
                    step()
                require(not reader.unread, " ".join(["no command of the page was left out", *reader.unread]))
    return 0


if __name__ == "__main__":
    sys.exit(guarded(main))

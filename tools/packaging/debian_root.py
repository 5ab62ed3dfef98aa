"""A Debian chroot in which to try installs, as root. An arm64 one needs tools/packaging/with-arm64."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools.packaging.dist import ROOT

SUITES = {"12": "bookworm", "13": "trixie"}  # by Debian's release
FOLDER = ROOT / "build" / "roots"
# Each command mounts these in its own namespace, so deleting the chroot can never reach them.
_ENTER = 'for each in dev proc sys; do mount --rbind /$each "$0/$each"; done; exec "$@"'


@dataclass(frozen=True)
class Root:
    path: Path

    def __truediv__(self, absolute: str) -> Path:
        return self.path / absolute.lstrip("/")

    def command(self, *words: str, user: str = "root", network: bool = False) -> list[str]:
        """`words` may start with NAME=VALUE. Nothing else of this process's environment goes in."""
        namespaces = ["--mount"] if network else ["--mount", "--net"]
        enter = ["unshare", *namespaces, "sh", "-ec", _ENTER, str(self.path)]
        chroot = ["chroot", f"--userspec={user}:{user}", str(self.path)]
        return [*enter, *chroot, "env", "-i", "PATH=/usr/sbin:/usr/bin", "LANG=C.UTF-8", *words]

    def run(self, *words: str, user: str = "root", network: bool = False) -> str:
        """With nobody there to answer a question."""
        command = self.command(*words, user=user, network=network)
        return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)

    def files(self) -> set[Path]:
        return {path for top in ("/etc", "/usr", "/var/lib/edge") for path in (self / top).rglob("*")}


def image(release: str, architecture: str, *packages: str) -> Path:
    """A tar file of a minimal Debian with apt and these packages, and no compiler. It is made once."""
    suite = SUITES[release]
    path = FOLDER / f"{'-'.join((suite, architecture, *packages))}.tar"
    if not path.exists():
        subprocess.run([ROOT / "tools" / "need-packages", "mmdebstrap"], check=True)
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.tar")
        options = ["--mode=unshare", f"--arch={architecture}", "--variant=apt", "--skip=check/qemu"]
        subprocess.run(
            ["mmdebstrap", *options, f"--include={','.join(packages)}", suite, partial], check=True
        )
        partial.rename(path)
    return path


@contextmanager
def fresh_root(release: str, architecture: str, *packages: str) -> Iterator[Root]:
    if os.geteuid() != 0:
        raise SystemExit("This needs root, to install packages in a root folder of its own.")
    archive = image(release, architecture, *packages)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        subprocess.run(
            ["tar", "-xf", archive, "-C", folder, "--numeric-owner", "--exclude=./dev/*"], check=True
        )
        root = Root(Path(folder))
        (root / "/etc/apt/apt.conf.d/assume-yes").write_text("APT::Get::Assume-Yes true;\n")
        yield root

"""A Debian chroot in which to try installs, as root. An arm64 one needs tools/packaging/with-arm64."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tools.packaging.dist import DEBIAN, ROOT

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

    def run(self, *words: str, user: str = "root") -> str:
        """With no network."""
        return subprocess.check_output(self.command(*words, user=user), text=True)

    def files(self) -> set[Path]:
        return {path for top in ("/etc", "/usr", "/var/lib/edge") for path in (self / top).rglob("*")}


def image(architecture: str, *packages: str) -> Path:
    """A tar file of a minimal Debian with apt and these packages, and no compiler. It is made once."""
    path = FOLDER / f"{'-'.join((DEBIAN, architecture, *packages))}.tar"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.tar")
        options = ["--mode=unshare", f"--arch={architecture}", "--variant=apt", "--skip=check/qemu"]
        subprocess.run(
            ["mmdebstrap", *options, f"--include={','.join(packages)}", DEBIAN, partial], check=True
        )
        partial.rename(path)
    return path


@contextmanager
def fresh_root(architecture: str, *packages: str) -> Iterator[Root]:
    archive = image(architecture, *packages)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        subprocess.run(
            ["tar", "-xf", archive, "-C", folder, "--numeric-owner", "--exclude=./dev/*"], check=True
        )
        yield Root(Path(folder))

"""Debian's own packages that the build takes files from. Unpacking them needs neither root nor an emulator."""

import functools
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tools.packaging.dist import ARCHITECTURES, DEBIAN, PYTHON, WORK

_WANTED = (f"python{PYTHON}-minimal", f"libpython{PYTHON}-dev", "libstdc++6")


@functools.cache
def unpacked(machine: str) -> Path:
    """Holds a folder for each package and each of its dependencies, with the control files in DEBIAN/.

    Each build downloads them again, so that it has Debian's latest security updates.
    """
    folder = WORK / f"{DEBIAN}-{ARCHITECTURES[machine]}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with download(DEBIAN, ARCHITECTURES[machine], _WANTED) as packages:
        for package in packages:
            name = package.name.partition("_")[0]
            subprocess.run(["dpkg-deb", "--raw-extract", package, folder / name], check=True)
    return folder


@contextmanager
def download(suite: str, architecture: str, names: Iterable[str]) -> Iterator[list[Path]]:
    """The files of these packages, and of those that they depend on."""
    with tempfile.TemporaryDirectory(dir=WORK) as downloads:
        options = ["--quiet", "--mode=chrootless", "--variant=extract", "--skip=check/qemu"]
        options += [f"--arch={architecture}", f"--include={','.join(names)}"]
        options += [f'--extract-hook=cp "$1"/var/cache/apt/archives/*.deb {shlex.quote(downloads)}']
        subprocess.run(["mmdebstrap", *options, suite, "/dev/null"], check=True)
        yield list(Path(downloads).iterdir())

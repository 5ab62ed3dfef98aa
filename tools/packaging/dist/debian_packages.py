"""Debian's own packages that the build takes files from. Unpacking them needs neither root nor an emulator."""

import functools
import shlex
import shutil
import subprocess
import tempfile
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
    with tempfile.TemporaryDirectory(dir=WORK) as downloads:
        options = ["--quiet", "--mode=chrootless", "--variant=extract", "--skip=check/qemu"]
        options += [f"--arch={ARCHITECTURES[machine]}", f"--include={','.join(_WANTED)}"]
        options += [f'--extract-hook=cp "$1"/var/cache/apt/archives/*.deb {shlex.quote(downloads)}']
        subprocess.run(["mmdebstrap", *options, DEBIAN, "/dev/null"], check=True)
        for package in Path(downloads).iterdir():
            name = package.name.partition("_")[0]
            subprocess.run(["dpkg-deb", "--raw-extract", package, folder / name], check=True)
    return folder

"""Debian 13's Rusticl, Mesa's OpenCL driver for Mali, with llvmpipe as its device. It installs nothing."""

import shutil
import subprocess
from pathlib import Path

from tools.packaging.debian_root import FOLDER, SUITES

_PACKAGES = "mesa-opencl-icd,ocl-icd-libopencl1"
# It needs Debian 13's C library, and finds its headers by absolute paths. So in a mount namespace of the
# command's own, those files are laid over /usr/lib.
_ENTER = 'mount -t overlay overlay -o "ro,lowerdir=$0/usr/lib:/usr/lib" /usr/lib; exec "$@"'


def command(*words: str) -> list[str]:
    """In which Rusticl is the only OpenCL driver."""
    enter = ["unshare", "--mount", "--map-root-user", "sh", "-ec", _ENTER, str(_unpacked())]
    return [*enter, "env", "OCL_ICD_VENDORS=libRusticlOpenCL.so.1", "RUSTICL_ENABLE=llvmpipe", *words]


def _unpacked() -> Path:
    """It is made once, and takes about 500 MB."""
    folder = FOLDER / f"{SUITES['13']}-rusticl"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        options = ["--quiet", "--mode=chrootless", "--variant=extract", f"--include={_PACKAGES}"]
        subprocess.run(["mmdebstrap", *options, SUITES["13"], partial], check=True)
        partial.rename(folder)
    return folder

"""The wheels of the Python libraries that Edge needs, as another machine would choose them."""

import subprocess
import sys
from pathlib import Path

from tools.packaging.dist import GLIBC, PYTHON


def pip_for(machine: str, *arguments: str | Path) -> None:
    """pip, as on the oldest system that the package is for. It takes no source archives, so nothing is compiled."""
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, GLIBC + 1))]
    target = [f"--python-version={PYTHON}", *(f"--platform={tag}_{machine}" for tag in tags)]
    subprocess.run(
        [sys.executable, "-m", "pip", *arguments, "--quiet", "--only-binary=:all:", *target], check=True
    )

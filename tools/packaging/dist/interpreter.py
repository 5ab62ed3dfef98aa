"""The Python that the package carries, since each system that it is for has another, or one too old.

It is Debian 12's own build, which finds its standard library beside itself. It needs only glibc 2.35, and it
uses the system's OpenSSL, and so the system's root certificates and OpenSSL's security updates.
"""

import re
import shutil
from pathlib import Path

from tools.packaging.dist import PYTHON
from tools.packaging.dist.debian_packages import unpacked

_PROGRAM = f"python{PYTHON}-minimal"
_STANDARD_LIBRARY = (f"libpython{PYTHON}-minimal", f"libpython{PYTHON}-stdlib")
_LEFT_OUT = shutil.ignore_patterns(
    "sitecustomize.py",  # a link to the system's own Python settings
    "_dbm.*.so",  # this and the next need libraries that newer systems don't have installed
    "nis.*.so",
    "test",
    "_test*.so",
)


def copy(machine: str, prefix: Path) -> None:
    """Into bin/ and lib/ under `prefix`."""
    packages = unpacked(machine)
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(packages / _PROGRAM / "usr" / "bin" / f"python{PYTHON}", prefix / "bin")
    for name in _STANDARD_LIBRARY:
        source = packages / name / "usr" / "lib"
        shutil.copytree(source, prefix / "lib", symlinks=True, ignore=_LEFT_OUT, dirs_exist_ok=True)


def licence(machine: str) -> Path:
    return unpacked(machine) / _PROGRAM / "usr" / "share" / "doc" / _PROGRAM / "copyright"


def source_package(machine: str) -> str:
    """As a control file's Built-Using names it."""
    control = (unpacked(machine) / _PROGRAM / "DEBIAN" / "control").read_text(encoding="utf-8")
    (version,) = re.findall(r"(?m)^Version: (.+)", control)
    return f"python{PYTHON} (= {version})"

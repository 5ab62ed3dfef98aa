"""What the package needs from the system, and whether Ubuntu has it."""

import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from tools.packaging.dist import ARCHITECTURES, ROOT
from tools.packaging.dist.debian_packages import unpacked

UBUNTU: dict[str, dict[str, str]] = yaml.safe_load((ROOT / "packaging" / "ubuntu.yaml").read_bytes())


def shared_libraries(machine: str, tree: Path) -> str:
    """The packages that the binaries in `tree` link to, each at the oldest version with all their symbols."""
    binaries = [path for path in sorted(tree.rglob("*")) if _is_elf(path)]
    (tree / "DEBIAN").mkdir(exist_ok=True)  # it marks the libraries in `tree` as the package's own
    # A wheel's own libraries may find each other only through the module that loads them.
    own = [f"-l{folder}" for folder in tree.rglob("*.libs")]
    debians = [f"-S{folder}" for folder in sorted(unpacked(machine).iterdir())]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "debian").mkdir()
        Path(folder, "debian", "control").touch()
        found = subprocess.check_output(
            ["dpkg-shlibdeps", "-O", "--warnings=0", *own, *debians, *binaries],
            cwd=folder,
            env=os.environ | {"DEB_HOST_ARCH": ARCHITECTURES[machine]},
            text=True,
        )
    return found.strip().removeprefix("shlibs:Depends=")


def unmet(depends: str, installed: dict[str, str]) -> str:
    """What dpkg finds lacking of a Depends field, given the version of each installed package."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "status").write_text(
            "".join(
                f"Package: {name}\nStatus: install ok installed\nArchitecture: all\nMulti-Arch: foreign\n"
                f"Version: {version}\n\n"
                for name, version in installed.items()
            )
        )
        check = ["dpkg-checkbuilddeps", "-I", f"--admindir={folder}", "-d", depends, "/dev/null"]
        done = subprocess.run(check, capture_output=True, text=True)
    return done.stderr.strip().rpartition("dependencies: ")[2] if done.returncode else ""


def require_ubuntu_has(depends: str) -> None:
    for release, installed in UBUNTU.items():
        if lacking := unmet(depends, installed):
            raise SystemExit(f"by packaging/ubuntu.yaml, Ubuntu {release} lacks {lacking}")


def _is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"

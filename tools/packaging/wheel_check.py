"""As root, install the x86-64 wheel, offline, in a Debian with no compiler and no GPU loader."""

import argparse

from tools.packaging import installs
from tools.packaging.debian_root import fresh_root
from tools.packaging.dist import wheels
from tools.packaging.dist.deb import NAME
from tools.packaging.dist.libraries import pip_for

_VENV = "/usr/local/edge"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with fresh_root("12", "amd64", "python3-venv") as root, installs.load_here() as here:
        installs.require_no_compiler(root)
        pip_for("x86_64", "download", f"--dest={root / '/srv/wheels'}", wheels.find("x86_64"))
        root.run("python3", "-m", "venv", _VENV)
        root.run(f"{_VENV}/bin/pip", "install", "--no-index", "--find-links=/srv/wheels", NAME)
        installs.require(
            "isa" in root.run(f"{_VENV}/bin/edge", "doctor", "--json"), "the wheel installs offline"
        )
        installs.add_model(root)
        installs.answers_without_loaders(root, f"{_VENV}/bin/python", here)


if __name__ == "__main__":
    main()

"""As root, install the x86-64 wheel, offline, in a Debian with no compiler and no GPU loader."""

import argparse

from tools import installs
from tools.debian_root import fresh_root
from tools.dist import wheels
from tools.dist.deb import NAME
from tools.dist.libraries import pip_for

_VENV = "/usr/local/edge"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with fresh_root("amd64", "python3-venv") as root, installs.load_here() as here:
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

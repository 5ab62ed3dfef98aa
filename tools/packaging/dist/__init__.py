"""Builds what users install: the wheels and the Debian packages."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
DIST = ROOT / "dist"
WORK = ROOT / "build" / "dist"

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}  # Debian's name for each machine
DEBIAN, PYTHON = "bookworm", "3.11"  # the release whose Python the packages carry
GLIBC = 35  # 2.35, as in Ubuntu 22.04, the oldest system that the packages are for

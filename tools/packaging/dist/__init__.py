"""Builds what users install: the wheels and the Debian package."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
DIST = ROOT / "dist"
WORK = ROOT / "build" / "dist"

# The system that the package is for.
DEBIAN, PYTHON, GLIBC = "bookworm", "3.11", 36

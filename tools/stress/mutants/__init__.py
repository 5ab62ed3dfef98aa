"""Loads and runs damaged model files on a core that is built with AddressSanitizer."""

from pathlib import Path

WORK = Path(__file__).parents[3] / "build" / "mutants"

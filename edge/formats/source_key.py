"""The hash by which the cache knows a model's files. The daemon imports this, so it needs no NumPy."""

import hashlib
import os
from pathlib import Path


def source_key(real_path: Path) -> str:
    return hashlib.sha256(os.fsencode(real_path)).hexdigest()[:16]

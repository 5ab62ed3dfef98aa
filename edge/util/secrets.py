"""Passwords and keys that are kept in files, out of sight of `ps` and of the config's readers."""

import os
from pathlib import Path

from edge.errors import SettingsError


def read_secret(path: str | os.PathLike[str], what: str) -> str:
    """The file's one line. Spaces in it count."""
    try:
        secret = Path(path).expanduser().read_text("utf-8-sig").strip("\n")
    except OSError as error:
        raise SettingsError(f"can't read the {what} from {path}: {error.strerror}") from None
    except ValueError:
        raise SettingsError(f"can't read the {what} from {path}: it is not UTF-8 text") from None
    if not (secret and secret.isprintable()):
        raise SettingsError(f"{path} must hold the {what} alone, on one line")
    return secret

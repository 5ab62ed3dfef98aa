"""Sets the daemon up under systemd, from the files in units/."""

import os
import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from edge.errors import SettingsError
from edge.util.paths import replacing

UNITS = Path(__file__).parent / "units"
CONFIG = "etc/edge/edge.yaml"

_PACKAGED_COMMAND = "/usr/bin/edge"
_PLACES = {
    "edge.service": "etc/systemd/system/edge.service",
    "edge.socket": "etc/systemd/system/edge.socket",
    "edge.conf": "etc/sysusers.d/edge.conf",
    "edge.yaml": CONFIG,
}
_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # what ProtectHome= and PrivateTmp= hide
_PACKAGED_UNIT = "lib/systemd/system/edge.service"


def files(command: Iterable[str] = (_PACKAGED_COMMAND,), folders: Iterable[str] = ()) -> dict[str, str]:
    """The text of each file to install, by name. `command` starts `edge`, which must see `folders`."""
    texts = {name: (UNITS / name).read_text() for name in _PLACES}
    paths = sorted({PurePosixPath(each) for each in folders})
    hidden = [path for path in paths if any(map(path.is_relative_to, _HIDDEN))]
    binds = "".join(
        f"BindReadOnlyPaths={_word(str(path))}\n" for path in hidden if not set(path.parents) & set(hidden)
    )
    texts["edge.service"] = (
        texts["edge.service"]
        .replace("ProtectHome=tmpfs\n", f"ProtectHome=tmpfs\n{binds}")
        .replace(f"={_PACKAGED_COMMAND} ", f"={' '.join(map(_word, command))} ")
    )
    return texts


def install(root: Path) -> list[str]:
    """Write the files for this Python's Edge under `root`, and say what was done. A config is kept."""
    if (root / _PACKAGED_UNIT).exists():
        raise SettingsError(
            "Edge's Debian package has installed the service; start it with `systemctl enable --now edge`"
        )
    command = [sys.executable, "-P", "-m", "edge"]
    folders = [sys.prefix, sys.base_prefix, str(Path(__file__).parents[3])]
    lines = []
    for name, text in files(command, [*folders, *map(os.path.realpath, folders)]).items():
        path = root / _PLACES[name]
        if _PLACES[name] == CONFIG and os.path.lexists(path):
            lines.append(f"kept {path}")
            continue
        mask = os.umask(0o022)  # the service's user must be able to read them
        try:
            with replacing(path) as file:
                file.write(text.encode())
        finally:
            os.umask(mask)
        lines.append(f"wrote {path}")
    return lines


def uninstall(root: Path) -> list[str]:
    """The config, the user, the models and the conversations stay."""
    paths = [path for place in _PLACES.values() if place != CONFIG and (path := root / place).exists()]
    for path in paths:
        path.unlink()
    return [f"removed {path}" for path in paths]


def is_installed(root: Path) -> bool:
    return (root / _PLACES["edge.service"]).exists()


def require_systemd() -> None:
    if os.geteuid() != 0:
        raise SettingsError("only root may change the system's services; run this again with sudo")
    if not os.path.isdir("/run/systemd/system"):
        raise SettingsError("this system was not booted with systemd; start `edge serve` in another way")


def call(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SettingsError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")


def _word(text: str) -> str:
    """Quote a word for a unit file. Refuse the characters that can't be escaped in every setting."""
    if not text.isprintable() or re.search(r"""[\\"'$:]""", text):
        raise SettingsError(f"systemd can't be given the path {text!r}; install Edge in a plainer one")
    text = text.replace("%", "%%")
    return f'"{text}"' if " " in text else text

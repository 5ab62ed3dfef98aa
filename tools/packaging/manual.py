"""The commands in docs/install.md, so that checks run what users are told to type."""

import re
from collections.abc import Mapping

from tools.packaging.dist import ROOT

PAGE = ROOT / "docs" / "install.md"
# What turns a command for a board into one for a quick trial on a PC.
ON_A_PC = {"arm64": "amd64", "aarch64": "x86_64", "SmolLM2-360M": "SmolLM2-135M"}

_HEADING_OR_BLOCK = re.compile(r"(?ms)^#+ (?P<heading>[^\n]+)|^```(?P<kind>\w*)\n(?P<block>.*?)^```")


def sections(changes: Mapping[str, str]) -> dict[str, list[list[str]]]:
    """Each heading's blocks of commands, after each key of `changes` is replaced by its value."""
    text = PAGE.read_text(encoding="utf-8")
    for old, new in changes.items():
        if old not in text:
            raise SystemExit(f"{PAGE} no longer says {old!r}")
        text = text.replace(old, new)
    found: dict[str, list[list[str]]] = {}
    heading = ""
    for match in _HEADING_OR_BLOCK.finditer(text):
        if match["heading"]:
            heading = match["heading"]
            continue
        lines = match["block"].replace("\\\n", "").splitlines()
        if match["kind"] == "console":  # the other lines are what the commands print
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        found.setdefault(heading, []).append([re.sub(r" +# .*", "", line) for line in lines])
    return found

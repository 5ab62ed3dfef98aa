"""The tools are too slow for the suite, so this at least notices one that no longer starts."""

import re
import runpy
import sys

import pytest

from tests.conftest import ROOT


def modules():
    """What each recipe runs with `python -m`, after the substitutions that make would do."""
    text = (ROOT / "Makefile").read_text()
    text = text.replace("$(DAEMON_TRIALS)", re.search("DAEMON_TRIALS := (.*)", text)[1])
    packages = {t: name for ts, name in re.findall("(.*): PACKAGE := (.*)", text) for t in ts.split()}
    for targets, recipe in re.findall(r"(?m)^([a-z][^:\n]*):.*\n((?:\t.*\n)+)", text):
        for target in targets.split():
            lines = recipe.replace("$(subst -,_,$@)", target.replace("-", "_")).replace("$@", target)
            lines = lines.replace("$(PACKAGE)", packages.get(target, ""))
            yield from re.findall(r"(?:\$\(TOOL\)|python -m) (\S+\.\S+)", lines)


@pytest.mark.parametrize("module", list(modules()))
def test_the_tool_starts(module, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    monkeypatch.delitem(sys.modules, module, raising=False)  # runpy warns if it is imported already
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    assert capsys.readouterr().out.startswith("usage: ")

"""Edge as users install it, away from the checkout."""

import subprocess
import sys

import pytest

from tests.conftest import ROOT


def run(*command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_answers(source, tmp_path, model_name):
    run(sys.executable, "-m", "venv", "venv", folder=tmp_path)
    scripts = tmp_path / "venv" / "bin"
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(scripts / "pip", "wheel", "--no-deps", ROOT, folder=tmp_path)
        (package,) = tmp_path.glob("*-cp311-abi3-*.whl")
    run(scripts / "pip", "install", package, folder=tmp_path)

    question = "What is the capital of France?"
    assert "Paris" in run(scripts / "edge", "run", model_name, "--prompt", question, folder=tmp_path)
    script = (
        "import edge, importlib.metadata as m; print(edge.__file__, edge.__version__, m.version('edge-llm'))"
    )
    location, version, packaged = run(scripts / "python", "-c", script, folder=tmp_path).split()
    assert location.startswith(str(tmp_path))
    assert version == packaged

"""Edge as users install it, away from the checkout. `make manual-check` runs the manual's other commands."""

import os
import re
import subprocess
import sys
from zipfile import ZipFile

import pytest

from tests.conftest import ROOT
from tools.packaging import manual
from tools.packaging.dist import deb, wheels

DISTRIBUTION = f"edge_llm-{deb.PROJECT['version']}"


def run(*command, folder):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def type_in(commands, folder):
    """With this Python as `python3`, and its pip."""
    for command in commands:
        run(
            "env",
            f"PATH={os.path.dirname(sys.executable)}:{os.environ['PATH']}",
            "sh",
            "-c",
            command,
            folder=folder,
        )


def offline_commands(changes):
    """Those that gather a wheel's libraries on a PC, and those that install them on the board."""
    _, gather, install, _, _ = manual.sections(changes)["Without a network"]
    return gather, install


def wheel_name(machine):
    return f"{DISTRIBUTION}-cp311-abi3-{wheels.POLICY}_{machine}.whl"


def assert_it_answers(folder, model_name):
    scripts = folder / "venv" / "bin"
    question = "What is the capital of France?"
    assert "Paris" in run(scripts / "edge", "run", model_name, "--prompt", question, folder=folder)
    script = (
        "import edge, importlib.metadata as m; print(edge.__file__, edge.__version__, m.version('edge-llm'))"
    )
    location, version, packaged = run(scripts / "python", "-c", script, folder=folder).split()
    assert location.startswith(str(folder))
    assert version == packaged


def test_a_copy_installed_from_git_answers(tmp_path, model_name):
    run(sys.executable, "-m", "venv", "venv", folder=tmp_path)
    run("venv/bin/pip", "install", f"git+{ROOT.as_uri()}", folder=tmp_path)
    assert_it_answers(tmp_path, model_name)


def test_a_wheel_installed_offline_as_the_manual_says_answers(tmp_path, model_name):
    machine = os.uname().machine
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, folder=tmp_path)
    (built,) = tmp_path.glob("*-cp311-abi3-*.whl")
    built.rename(tmp_path / wheel_name(machine))
    changes = {"aarch64": machine, "--python-version 3.13": f"--python-version 3.{sys.version_info.minor}"}
    gather, install = offline_commands(changes | {"sudo ": "", "/opt/edge": str(tmp_path / "venv")})
    type_in([*gather, *install], tmp_path)
    assert_it_answers(tmp_path, model_name)


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_the_manuals_command_gathers_every_library_for_a_board(python, tmp_path):
    """pip reads only a wheel's metadata, so this one has nothing else."""
    needed = deb.PROJECT["dependencies"]
    with ZipFile(tmp_path / wheel_name("aarch64"), "w") as wheel:
        metadata = ["Metadata-Version: 2.1", f"Name: {deb.NAME}", f"Version: {deb.PROJECT['version']}"]
        metadata += [f"Requires-Dist: {each}" for each in needed]
        wheel.writestr(f"{DISTRIBUTION}.dist-info/METADATA", "\n".join(metadata))
        wheel.writestr(f"{DISTRIBUTION}.dist-info/WHEEL", "Wheel-Version: 1.0")
    gather, _ = offline_commands({"--python-version 3.13": f"--python-version {python}"})
    type_in(gather, tmp_path)
    gathered = [path.name.lower() for path in (tmp_path / "wheels").iterdir()]
    names = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in needed}
    assert names <= {name.partition("-")[0] for name in gathered}
    assert all(name.endswith(("-any.whl", "_aarch64.whl")) for name in gathered)


def test_the_manual_names_the_files_that_are_built():
    built = {
        wheel_name("aarch64"),
        wheel_name("x86_64"),
        deb.path_of("aarch64").name,
        deb.path_of("x86_64").name,
    }
    assert set(re.findall(r"edge[-_]llm[-_][\w.-]+", manual.PAGE.read_text(encoding="utf-8"))) == built

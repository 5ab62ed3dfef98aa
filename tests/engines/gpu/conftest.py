"""Drivers read the environment once and may crash, so most of these tests work in a child process."""

import subprocess
from functools import cache
from pathlib import Path

import pytest

from edge.board.gpus import APIS
from edge.util.child import Child
from tests.models.checkpoints import make_one
from tests.models.variants import VARIANTS
from tools.fixtures import random_model, random_rwkv
from tools.fixtures.shapes import Shape

SHIMS = Path(__file__).with_name("shims")


@pytest.fixture(scope="module", params=APIS)
def api(request):
    return request.param


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    random_model.write(path, Shape(64, 96, 3, 2, 1, 512, "Q4_0"))
    return path


@pytest.fixture(scope="session")
def tiny_rwkv(tmp_path_factory):
    def make(version):
        shape = random_rwkv.Shape(version, 128, 160, 3, 256, head_size=64)
        path = tmp_path_factory.mktemp("rwkv") / f"{version}.bin"
        random_rwkv.write_bin(path, shape, random_rwkv.checkpoint(shape))
        return path

    return make


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """Gives the folder of a small random model, by its name in VARIANTS."""
    return cache(lambda name: make_one(tmp_path_factory.mktemp("family"), VARIANTS[name]).published)


@pytest.fixture(scope="session")
def shims(tmp_path_factory):
    """The environment that puts both shims between Edge and the loaders."""
    folder = tmp_path_factory.mktemp("shims")
    loader = subprocess.check_output(["cc", "-print-file-name=libvulkan.so.1"], text=True).strip()
    command = ["cc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", f'-DLOADER="{loader}"']
    for source, name in (("opencl.c", "layer.so"), ("vulkan.c", "libvulkan.so.1")):
        subprocess.run([*command, SHIMS / source, "-o", folder / name], check=True)
    return {"OPENCL_LAYERS": str(folder / "layer.so"), "LD_LIBRARY_PATH": str(folder)}


@pytest.fixture
def apart(shims, monkeypatch, tmp_path):
    """Calls a function in a new process, with the shims, more of the environment, and an empty home."""

    def call(function, *arguments, **environment):
        with monkeypatch.context() as patch, Child() as child:
            for name, value in (shims | {"EDGE_HOME": tmp_path / "home"} | environment).items():
                patch.setenv(name, str(value))
            return child.call(600, function, *arguments)

    return call

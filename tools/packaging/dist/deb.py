"""The Debian package: a Python, a virtual environment over it with every library, and the units."""

import compileall
import hashlib
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path
from py_compile import PycInvalidationMode
from string import Template

from tools.packaging.dist import ARCHITECTURES, DIST, PYTHON, ROOT, WORK, depends, interpreter
from tools.packaging.dist.libraries import pip_for

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]

NAME = PROJECT["name"]
CONFIG = "/etc/edge/edge.yaml"
PREFIX = "/usr/lib/edge"
_INTERPRETER = f"{PREFIX}/python"
_LIBRARIES = f"{PREFIX}/lib/python{PYTHON}/site-packages"
_MANUAL = f"/usr/share/doc/{NAME}"
_UNITS = {  # where each file of edge/daemon/systemd/units goes
    "edge.service": "/lib/systemd/system/edge.service",
    "edge.socket": "/lib/systemd/system/edge.socket",
    "edge.conf": "/usr/lib/sysusers.d/edge.conf",
    "edge.yaml": "/usr/share/edge/edge.yaml",  # postinst copies it to CONFIG
}
_COMMAND = """\
#!{prefix}/bin/python -I
import os

# These are meant for the system's Python. -I hides them from this process, but not from its workers.
os.environ.pop("PYTHONPATH", None)
os.environ.pop("PYTHONHOME", None)

if __name__ == "__main__":
    from {module} import {function}

    raise SystemExit({function}())
"""


def path_of(machine: str) -> Path:
    return DIST / f"{NAME}_{PROJECT['version']}_{ARCHITECTURES[machine]}.deb"


def build(machine: str, wheel: Path) -> Path:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        tree = Path(folder)
        interpreter.copy(machine, _at(tree, _INTERPRETER))
        shutil.copyfile(interpreter.licence(machine), _at(tree, f"{_MANUAL}/copyright.python"))
        _add_libraries(tree, machine, wheel)
        _add_bytecode(tree)
        add_the_rest(tree)
        libraries = depends.shared_libraries(machine, tree)
        pack(tree, path_of(machine), ARCHITECTURES[machine], libraries, interpreter.source_package(machine))
    return path_of(machine)


def _add_libraries(tree: Path, machine: str, wheel: Path) -> None:
    libraries = _at(tree, _LIBRARIES)
    pip_for(machine, "install", "--no-compile", "--root-user-action=ignore", f"--target={libraries}", wheel)
    shutil.rmtree(libraries / "bin")  # these scripts hold the path of the Python that built them
    for record in libraries.glob("*.dist-info/direct_url.json"):  # these hold the wheel's path
        record.unlink()


def _add_bytecode(tree: Path) -> None:
    """The daemon may not write it, and a board takes long to compile it."""
    mode = PycInvalidationMode.UNCHECKED_HASH
    if not compileall.compile_dir(_at(tree, PREFIX), ddir=PREFIX, quiet=1, invalidation_mode=mode):
        raise SystemExit("some of the libraries don't compile")


def add_the_rest(tree: Path) -> None:
    settings = f"home = {_INTERPRETER}/bin\ninclude-system-site-packages = false\n"
    _at(tree, f"{PREFIX}/pyvenv.cfg").write_text(settings)
    _at(tree, f"{PREFIX}/bin/python").symlink_to(f"../python/bin/python{PYTHON}")
    for name, target in PROJECT["scripts"].items():
        module, function = target.split(":")
        command = _at(tree, f"/usr/bin/{name}")
        command.write_text(_COMMAND.format(prefix=PREFIX, module=module, function=function))
        command.chmod(0o755)
    for name, place in _UNITS.items():
        shutil.copyfile(ROOT / "edge" / "daemon" / "systemd" / "units" / name, _at(tree, place))
    shutil.copyfile(ROOT / "LICENSE", _at(tree, f"{_MANUAL}/copyright"))
    shutil.copyfile(ROOT / "README.md", _at(tree, f"{_MANUAL}/README.md"))
    for name in ("docs", "examples"):
        shutil.copytree(
            ROOT / name, _at(tree, f"{_MANUAL}/{name}"), ignore=shutil.ignore_patterns("__pycache__")
        )


def pack(tree: Path, package: Path, architecture: str, libraries: str, built_using: str) -> None:
    """`libraries` goes into the field Depends."""
    files = sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    debian = shutil.copytree(ROOT / "packaging" / "debian", tree / "DEBIAN", dirs_exist_ok=True)
    for script in ("postinst", "prerm", "postrm"):
        (debian / script).chmod(0o755)
    control = Template((debian / "control").read_text()).substitute(
        version=PROJECT["version"],
        architecture=architecture,
        kibibytes=sum(-(-path.stat().st_size // 1024) for path in files),
        libraries=libraries,
        built_using=built_using,
    )
    depends.require_ubuntu_has(control.partition("\nDepends: ")[2].partition("\n")[0])
    (debian / "control").write_text(control)
    sums = [f"{hashlib.md5(path.read_bytes()).hexdigest()}  {path.relative_to(tree)}\n" for path in files]
    (debian / "md5sums").write_text("".join(sums), encoding="utf-8")
    subprocess.run(["chmod", "-R", "u+w,go-w,a+rX", tree], check=True)  # whatever the builder's umask
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zxz", "-z2", "--build", tree, package], check=True)


def _at(tree: Path, absolute: str) -> Path:
    """The place of an absolute path inside `tree`. Its folder is created."""
    path = tree / absolute.lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path

"""The arm64 package: a virtual environment over Debian's Python, with every library in it, and the units."""

import compileall
import hashlib
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path
from py_compile import PycInvalidationMode
from string import Template

from tools.packaging.dist import DIST, GLIBC, PYTHON, ROOT, WORK
from tools.packaging.dist.libraries import pip_for

_PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]

NAME = _PROJECT["name"]
PACKAGE = DIST / f"{NAME}_{_PROJECT['version']}_arm64.deb"
CONFIG = "/etc/edge/edge.yaml"
PREFIX = "/usr/lib/edge"
_LIBRARIES = f"{PREFIX}/lib/python{PYTHON}/site-packages"
_UNITS = {  # where each file of edge/daemon/systemd/units goes
    "edge.service": "/lib/systemd/system/edge.service",
    "edge.socket": "/lib/systemd/system/edge.socket",
    "edge.conf": "/usr/lib/sysusers.d/edge.conf",
    "edge.yaml": CONFIG,
}


def build(wheel: Path) -> Path:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        tree = Path(folder)
        _add_libraries(tree, wheel)
        add_the_rest(tree)
        pack(tree, PACKAGE)
    return PACKAGE


def _add_libraries(tree: Path, wheel: Path) -> None:
    """With their bytecode, since the daemon may not write there, and a board takes long to compile it."""
    libraries = _at(tree, _LIBRARIES)
    pip_for("aarch64", "install", "--no-compile", "--root-user-action=ignore", f"--target={libraries}", wheel)
    shutil.rmtree(libraries / "bin")  # these scripts hold the path of the Python that built them
    for record in libraries.glob("*.dist-info/direct_url.json"):  # these hold the wheel's path
        record.unlink()
    mode = PycInvalidationMode.UNCHECKED_HASH
    if not compileall.compile_dir(libraries, ddir=_LIBRARIES, quiet=1, invalidation_mode=mode):
        raise SystemExit("some of the libraries don't compile")


def add_the_rest(tree: Path) -> None:
    _at(tree, f"{PREFIX}/pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    _at(tree, f"{PREFIX}/bin/python").symlink_to(f"/usr/bin/python{PYTHON}")
    for name, target in _PROJECT["scripts"].items():
        module, function = target.split(":")
        command = _at(tree, f"/usr/bin/{name}")
        command.write_text(
            f"#!{PREFIX}/bin/python -P\nfrom {module} import {function}\n\n"
            f'if __name__ == "__main__":\n    raise SystemExit({function}())\n'
        )
        command.chmod(0o755)
    for name, place in _UNITS.items():
        shutil.copyfile(ROOT / "edge" / "daemon" / "systemd" / "units" / name, _at(tree, place))
    manual = f"/usr/share/doc/{NAME}"
    shutil.copyfile(ROOT / "LICENSE", _at(tree, f"{manual}/copyright"))
    shutil.copyfile(ROOT / "README.md", _at(tree, f"{manual}/README.md"))
    for name in ("docs", "examples"):
        shutil.copytree(
            ROOT / name, _at(tree, f"{manual}/{name}"), ignore=shutil.ignore_patterns("__pycache__")
        )


def pack(tree: Path, package: Path) -> None:
    files = sorted(path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
    debian = shutil.copytree(ROOT / "packaging" / "debian", tree / "DEBIAN")
    for script in ("postinst", "prerm", "postrm"):
        (debian / script).chmod(0o755)
    kibibytes = sum(-(-path.stat().st_size // 1024) for path in files)
    control = Template((debian / "control").read_text())
    fields = {"version": _PROJECT["version"], "python": PYTHON, "glibc": f"2.{GLIBC}", "kibibytes": kibibytes}
    (debian / "control").write_text(control.substitute(fields))
    (debian / "conffiles").write_text(f"{CONFIG}\n")
    sums = [f"{hashlib.md5(path.read_bytes()).hexdigest()}  {path.relative_to(tree)}\n" for path in files]
    (debian / "md5sums").write_text("".join(sums), encoding="utf-8")
    subprocess.run(["chmod", "-R", "u+w,go-w,a+rX", tree], check=True)  # whatever the builder's umask
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zxz", "-z2", "--build", tree, package], check=True)


def _at(tree: Path, absolute: str) -> Path:
    """The place of an absolute path inside `tree`. Its folder is created."""
    path = tree / absolute.lstrip("/")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path

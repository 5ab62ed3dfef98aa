"""Build the x86-64 and aarch64 wheels and Debian packages, into dist/."""

import argparse
import hashlib
import platform
import shutil
import sysconfig

from tools.packaging.dist import ARCHITECTURES, DIST, PYTHON, deb, wheels


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if (platform.machine(), sysconfig.get_python_version()) != ("x86_64", PYTHON):
        raise SystemExit(f"This needs x86-64 and Python {PYTHON}, as Debian 12 has it.")
    shutil.rmtree(DIST, ignore_errors=True)
    made = []
    for machine in ARCHITECTURES:
        made += [wheel := wheels.build(machine), deb.build(machine, wheel)]
    sums = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n" for path in made]
    (DIST / "SHA256SUMS").write_text("".join(sums))
    for path in made:
        print(f"{path.stat().st_size / 2**20:6.1f} MiB  {path}")


if __name__ == "__main__":
    main()

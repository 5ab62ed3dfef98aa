"""An emulated Cortex-A76 that boots Debian 13's kernel for 16 KiB pages, from an ext4 disk.

`qemu-aarch64 -p 16384` would report that size, but the kernel under it would still have 4 KiB pages.
"""

import lzma
import re
import shutil
import subprocess
from pathlib import Path

from tools.packaging.debian_root import SUITES
from tools.packaging.dist.debian_packages import download

_PACKAGES = ("linux-image-arm64-16k", "busybox-static", "base-files")
_DRIVERS = ("virtio_mmio", "virtio_blk", "crc32c_generic", "ext4")
_SECONDS = 1800
_INIT = """\
#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 /dev/vda /root
for each in devtmpfs:dev proc:proc sysfs:sys; do /busybox mount -t ${each%%:*} none /root/${each#*:}; done
/busybox chroot /root %s
/busybox poweroff -f
"""


def install(package: Path, root: Path) -> None:
    """Unpack the kernel, the package and the libraries that it depends on. No script of theirs runs."""
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    libraries = re.findall(r"\bz?lib[\w.+-]+", depends)
    root.mkdir()
    with download(SUITES["13"], "arm64", [*_PACKAGES, *libraries]) as files:
        for file in [*sorted(files, key=lambda each: not each.name.startswith("base-files")), package]:
            unpack = 'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink -C "$1"'
            subprocess.run(["sh", "-ec", unpack, file, root], check=True)


def boot(root: Path, command: str) -> str:
    """Run a command in a copy of `root`, and return what the console showed."""
    disk, (kernel,) = root.with_name("disk"), (root / "boot").glob("vmlinuz-*")
    subprocess.run(["/usr/sbin/mke2fs", "-q", "-t", "ext4", "-d", root, disk, "3G"], check=True)
    machine = ["-machine", "virt", "-cpu", "cortex-a76", "-smp", "2", "-m", "2G", "-nic", "none"]
    system = ["-kernel", kernel, "-initrd", _initramfs(root, command), "-append", "quiet panic=-1"]
    drive = ["-drive", f"file={disk},format=raw,if=none,id=disk", "-device", "virtio-blk-device,drive=disk"]
    words = ["qemu-system-aarch64", "-nographic", "-no-reboot", *machine, *map(str, system), *drive]
    return subprocess.check_output(words, stdin=subprocess.DEVNULL, text=True, timeout=_SECONDS)


def _initramfs(root: Path, command: str) -> Path:
    folder = root.with_name("initramfs")
    for name in ("dev", "root", "modules"):
        (folder / name).mkdir(parents=True)
    shutil.copy(root / "usr/bin/busybox", folder)
    for place, code in enumerate(_modules(root).values()):
        (folder / "modules" / f"{place:02}.ko").write_bytes(code)
    (folder / "init").write_text(_INIT % command)
    (folder / "init").chmod(0o755)
    with (archive := folder.with_suffix(".cpio")).open("wb") as file:
        subprocess.run("find . | cpio --quiet -o -H newc", shell=True, cwd=folder, stdout=file, check=True)
    return archive


def _modules(root: Path) -> dict[str, bytes]:
    """The drivers that aren't built into the kernel, each after those that it depends on."""
    paths = (root / "usr/lib/modules").rglob("*.ko.xz")
    files = {path.name.partition(".")[0].replace("-", "_"): path for path in paths}
    found: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in files and name not in found:
            code = lzma.decompress(files[name].read_bytes())
            for other in b"".join(re.findall(rb"\0depends=([^\0]*)", code)).decode().split(","):
                add(other.replace("-", "_"))
            found[name] = code

    for name in _DRIVERS:
        add(name)
    return found

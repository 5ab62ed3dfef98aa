"""An upgrade from the first release's package, over that release's config, profile and conversation."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import edge
from tools.fixtures import random_model
from tools.fixtures.shapes import Shape
from tools.packaging.arm64_check import package
from tools.packaging.arm64_check.daemon import as_the_daemon, serving
from tools.packaging.debian_root import Root
from tools.packaging.dist import ROOT, WORK
from tools.packaging.dist.deb import CONFIG, NAME, path_of
from tools.packaging.installs import require

RELEASE = "9ede5c97f6ddf7fe45165b82df693ab49e47f6cc"
DEBIAN = "12"  # the only system that its package installs on
_BUILD = "from tools.dist import deb, wheels; deb.build(wheels.build('aarch64'))"
_CPU, _NODE, _MODEL = "cortex-a76", "upgraded", "/srv/tiny.gguf"
_CONTEXT = 384  # added to the profile, as a user may do. No default gives it
_PHASES = ("prefill", "decode")
_SHAPE = Shape(64, 128, 2, 2, 1, 300, "Q4_0")  # so small that the tuner gets through it under qemu
_TEMPLATE = "{% for each in messages %}{{ each.role }}: {{ each.content }}\n{% endfor %}assistant:"
_CONFIG = """\
# This board's own settings.
model: {model}
mqtt:
  url: mqtt://127.0.0.1:{port}
  node: {node}
"""


def released_package() -> Path:
    """Built once, by the release's own tools."""
    folder = WORK / RELEASE
    built = folder / "dist" / "edge-llm_0.1.0_arm64.deb"
    if not (finished := folder / "finished").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        source = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
        environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        subprocess.run([sys.executable, "-c", _BUILD], cwd=folder, env=environment, check=True)
        finished.touch()
    return built


def check(root: Root, port: int) -> None:
    files_before = root.files()
    package.apt_install(root, released_package())
    require("python3.11" in _depends(root), "the release's package is installed, over Debian's Python")
    _add_model(root)
    (root / CONFIG).write_text(_CONFIG.format(model=_MODEL, port=port, node=_NODE))
    tune = ["edge-tune", _MODEL, "--max-cores=1", "--budget=10", "--json"]
    tuned = json.loads(root.run(*as_the_daemon(_CPU), *tune, user="edge"))
    with (root / tuned["profile"]).open("a") as profile:
        profile.write(f"context: {_CONTEXT}\n")
    chat = edge.Client(mqtt=f"mqtt://127.0.0.1:{port}", node=_NODE, name="speaker").conversation("kitchen")
    with serving(root, _CPU, port, _NODE):
        chat.generate("hello", max_tokens=4)
        earlier = chat.messages
    root.run("systemctl", "enable", "edge")
    stored = _stored(root)
    require(
        {"profiles", "conversations"} <= {part for each in stored for part in each.parts},
        "it has saved a profile and a conversation",
    )

    package.apt_install(root, path_of("aarch64"))
    require("python" not in _depends(root), "apt upgrades it without a question")
    root.run("apt-get", "-qq", "autoremove", "--purge")
    require(not (root / "/usr/bin/python3.11").exists(), "and then removes Debian's Python as needless")
    require(_stored(root) == stored, "the config, the profile and the conversation have the same bytes")
    require(root.run("systemctl", "is-enabled", "edge") == "enabled\n", "the service is still enabled")
    with serving(root, _CPU, port, _NODE) as status:
        used = [status["context"], *(status["settings"][phase]["threads"] for phase in _PHASES)]
        wanted = [_CONTEXT, *(tuned[phase]["threads"] for phase in _PHASES)]
        require(
            used == wanted,
            f"the new daemon follows the config, and the profile's context and threads: {used}",
        )
        reply = chat.generate("again", max_tokens=4)
        turn = [{"role": "user", "content": "again"}, {"role": "assistant", "content": reply.text}]
        require(earlier and chat.messages == [*earlier, *turn], "it continues the conversation over MQTT")
    package.remove_and_purge(root, files_before)


def _depends(root: Root) -> str:
    return root.run("dpkg-query", "--show", "--showformat=${Depends}", NAME)


def _add_model(root: Root) -> None:
    with tempfile.TemporaryDirectory() as folder:
        random_model.write(plain := Path(folder, "plain.gguf"), _SHAPE)
        add = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", f"--chat-template={_TEMPLATE}"]
        subprocess.run([*add, plain, root / _MODEL], capture_output=True, check=True)


def _stored(root: Root) -> dict[Path, bytes]:
    paths = [root / CONFIG, *(root / package.STATE).rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}

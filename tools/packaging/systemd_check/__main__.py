"""Installs the service in a booted container, and tries what its units promise. See docs/daemon.md."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import edge
from edge.cli.main import guarded
from edge.errors import EdgeError
from edge.store.locate import locate
from tools.fixtures.temp_daemon import SMALL_MODEL
from tools.packaging.container import PACKAGES, Container, booted, until
from tools.packaging.debian_root import fresh_root
from tools.packaging.dist import ROOT

EDGE = (sys.executable, "-m", "edge")
CURL = ("curl", "-sSN", "--fail-with-body", "--unix-socket", "/run/edge/edge.sock")
QUESTION = "What is the capital of France?"
STORY: dict[str, Any] = {"prompt": "Once upon a time", "max_tokens": 200, "ignore_eos": True}
MODEL = "/srv/model"  # a link, so that it can be taken away
WATCHDOG = 8  # seconds; the unit's own would only make this slower
CPU = max(os.sched_getaffinity(0))
# python3 brings the libraries that this machine's Python needs.
TOOLS = ("procps", "python3", "curl", "mosquitto", "mosquitto-clients", "libvulkan1", "mesa-vulkan-drivers")


def expect(fact: object, what: str) -> str:
    if not fact:
        raise EdgeError(f"it is not true that {what}")
    return what


class Trial:
    """Each step yields what it has shown, and leaves the service running."""

    def __init__(self, container: Container, answer: str, story: str) -> None:
        self._container, self._run = container, container.run
        self._answer, self._story = answer, story

    def install(self) -> Iterator[str]:
        self._run(*EDGE, "service", "install")
        yield expect(
            not self._run("systemd-analyze", "verify", "edge.service", "edge.socket"), "verify is clean"
        )
        score = self._run("systemd-analyze", "security", "--threshold=25", "edge.service")
        yield f"the exposure is {score.rpartition(': ')[2].split()[0]}"
        # A stand-in for a GPU's device, with its owner and mode, and /dev/null's numbers.
        self._run("install", "-d", "/dev/dri")
        self._run("mknod", "-m", "660", "/dev/dri/renderD128", "c", "1", "3")
        self._run("chgrp", "render", "/dev/dri/renderD128")
        probe = "ExecStartPre=/bin/sh -c ': <> /dev/dri/renderD128'"
        self._container.write(
            "/etc/systemd/system/edge.service.d/check.conf", f"[Service]\nWatchdogSec={WATCHDOG}\n{probe}\n"
        )
        self._run("systemctl", "daemon-reload")
        self._run("ln", "-s", "weights", MODEL)
        self._configure()

    def start(self) -> Iterator[str]:
        self._run("systemctl", "enable", "--now", "edge")
        yield expect("with a context of" in self._show("StatusText"), "the start ends once the model is warm")
        yield "the sandbox can open a device of the group render"
        reply = self._run(
            "mosquitto_rr", "-h", "127.0.0.1", "-t", "edge/ask/a", "-e", "edge/reply/a", "-m", QUESTION
        )
        yield expect(reply == self._answer, "it answers over MQTT, as the SDK does outside")

    def access(self) -> Iterator[str]:
        nobody = ("setpriv", "--reuid=nobody", "--regid=nogroup")
        status = self._container.attempt(*nobody, "--clear-groups", *CURL, "http://edge/health")[0]
        self._run(*nobody, "--groups=edge", *CURL, "http://edge/health")
        yield expect(status, "the socket admits the group edge, and no other user")
        reply = self._run("sh", "-c", '"$@" 2>/dev/null', "sh", *EDGE, "ask", QUESTION)  # without its speed
        yield expect(reply == self._answer, "`edge ask` finds the socket")

    def crash(self) -> Iterator[str]:
        daemon, worker = self._show("MainPID"), self._status()["worker"]
        elsewhere = str(min(os.sched_getaffinity(0)))  # from where each step has to move it
        self._run("taskset", "--pid", "--cpu-list", elsewhere, str(worker))
        rest = self._begin_story()
        thread = self._container.root / "proc" / str(worker) / "status"
        until(lambda: f"Cpus_allowed_list:\t{CPU}\n" in thread.read_text(), "the affinity")
        yield f"the sandbox lets the worker move to CPU {CPU}"
        self._run("kill", "-KILL", str(worker))
        whole = "".join(rest) == self._story and self._status()["counters"]["worker_restarts"] == 1
        yield expect(whole and self._show("MainPID") == daemon, "a reply goes on after its worker is killed")
        errors = self._journal("--priority=err")
        yield expect("the worker died" in errors and "ready:" not in errors, "the journal has priorities")

    def reload(self) -> Iterator[str]:
        daemon = self._show("MainPID")
        self._configure(modle="a")
        status = self._container.attempt("systemctl", "reload", "edge")[0]
        yield expect(status and "modle" in self._journal(), "a reload of a wrong config fails, and says why")
        self._reload(load={"threads": 1, "gpu": "vulkan", "gpu_layers": 1})
        yield expect(self._show("MainPID") == daemon, "a reload keeps the daemon")
        same = self._ask() == self._answer
        used = self._status()["models"][0]["settings"]["decode"]
        yield expect(same and used["gpu"] == "vulkan", "Mesa's software Vulkan runs a layer in the sandbox")

    def watchdog(self) -> Iterator[str]:
        self._reload(limits={"hang_seconds": 5})
        time.sleep(2 * WATCHDOG)
        yield expect(self._show("NRestarts") == "0", "an idle daemon feeds the watchdog")
        self._run("rm", MODEL)
        self._run("kill", "-KILL", str(self._status()["worker"]))
        until(lambda: "Watchdog timeout" in self._journal(), "the watchdog")
        self._run("ln", "-s", "weights", MODEL)
        self._configure()
        until(lambda: self._show("NRestarts") != "0" and self._show("SubState") == "running", "a restart")
        yield expect(self._ask() == self._answer, "the watchdog restarts a daemon whose engine gets nowhere")

    def stop(self) -> Iterator[str]:
        rest = self._begin_story()
        self._run("systemctl", "stop", "edge.service")
        drained = "".join(rest) == self._story and "stopping once" in self._journal()
        yield expect(drained and self._show("Result") == "success", "a stop lets a reply end")
        asleep = self._show("ActiveState") == "inactive"
        yield expect(asleep and self._ask() == self._answer, "a request starts the service, and is answered")
        journal = self._journal()
        yield expect(" asked " in journal, "requests are logged")
        yield expect("France" not in journal and "upon" not in journal, "the journal holds no prompt")

    def remove(self) -> Iterator[str]:
        self._run(*EDGE, "service", "remove")
        gone = self._show("LoadState") == "not-found" and self._show("MainPID") == "0"
        yield expect(
            gone and (self._container.root / "etc/edge/edge.yaml").exists(), "removal keeps the config"
        )

    def _configure(self, **changes: object) -> None:
        config = {"model": MODEL, "load": {"threads": 1, "cpus": [CPU]}, "log_requests": True}
        config |= {"mqtt": {"url": "mqtt://127.0.0.1"}, "limits": {"drain_seconds": 300}}
        self._container.write("/etc/edge/edge.yaml", json.dumps(config | changes))

    def _reload(self, **changes: object) -> None:
        before = self._journal().count("reloaded: ")
        self._configure(**changes)
        self._run("systemctl", "reload", "edge")
        until(lambda: self._journal().count("reloaded: ") > before, "the reload")

    def _show(self, name: str) -> str:
        return self._run("systemctl", "show", "--value", f"--property={name}", "edge.service")

    def _journal(self, *options: str) -> str:
        self._run("journalctl", "--sync")
        return self._run("journalctl", "--unit=edge.service", "--output=cat", *options)

    def _status(self) -> Any:
        return json.loads(self._run(*CURL, "http://edge/status"))

    def _ask(self) -> str:
        body = json.dumps({"messages": [{"role": "user", "content": QUESTION}]})
        reply = json.loads(self._run(*CURL, "http://edge/v1/chat/completions", "-d", body))
        return str(reply["choices"][0]["message"]["content"])

    def _begin_story(self) -> Iterator[str]:
        """Returns once the first piece has come."""
        body = json.dumps(STORY | {"stream": True})
        curl = self._container.start(*CURL, "http://edge/v1/completions", "-d", body)
        assert curl.stdout
        lines = [curl.stdout.readline()]

        def pieces() -> Iterator[str]:
            with curl:
                for line in (*lines, *(curl.stdout or ())):
                    if line.startswith("data: {"):
                        yield from (each["text"] for each in json.loads(line[6:]).get("choices", ()))

        return pieces()


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with edge.load(SMALL_MODEL, threads=1) as model:
        answer = model.generate([{"role": "user", "content": QUESTION}]).text
        story = model.generate(**STORY).text
    with (
        tempfile.TemporaryDirectory(prefix="edge-") as folder,
        fresh_root("12", "amd64", *PACKAGES, *TOOLS) as root,
    ):
        weights = shutil.copytree(locate(SMALL_MODEL).source.path, Path(folder, "weights"))
        weights.chmod(0o755)
        # The container runs this Python and this repository, at their usual paths.
        binds = [f"--bind-ro={each}" for each in {sys.base_prefix, sys.prefix, str(ROOT)} - {"/usr"}]
        with booted(root, "--private-network", f"--bind-ro={weights}:/srv/weights", *binds) as container:
            print(container.run("systemctl", "--version").splitlines()[0], "is PID 1, under systemd-nspawn")
            trial = Trial(container, answer, story)
            steps = trial.install, trial.start, trial.access, trial.crash, trial.reload, trial.watchdog
            try:
                for step in (*steps, trial.stop, trial.remove):
                    for fact in step():
                        print("ok:", fact, flush=True)
            except BaseException:
                print(
                    container.attempt("journalctl", "--unit=edge.service", "--lines=60")[1], file=sys.stderr
                )
                raise
    return 0


if __name__ == "__main__":
    sys.exit(guarded(main))

"""Three daemons on one broker, and the faults that they must survive."""

import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import edge
from tools.fixtures.temp_daemon import TempDaemon, temp_broker, temp_daemon
from tools.stress.chaos.cases import Rule

NODES = ("a", "b", "c")
DEADLINE = 300  # seconds; whatever takes longer has hung


class Fleet:
    """Each fault returns once all three boards are on the broker again."""

    def __init__(self, stack: ExitStack, models: dict[str, Any], rules: Sequence[Rule], queue: int) -> None:
        self._stack = stack
        self._broker = stack.enter_context(ExitStack())
        self.port = self._broker.enter_context(temp_broker())
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._rules = {
            f"rule{number}": rule.config
            | {"topic": f"readings/{number}/+", "reply_topic": f"answers/{number}/+"}
            for number, rule in enumerate(rules)
        }
        load = {"threads": 1, "disk_cache_mb": 0, "cache_mb": 16}
        self._config = {"models": models, "load": load, "limits": {"queue": queue, "drain_seconds": 0}}
        self._daemons = {node: self._start(node) for node in NODES}
        self._await_boards()

    def kill_a_worker(self) -> None:
        os.kill(self._daemons[self._busiest()].get("/status")["worker"], signal.SIGKILL)

    def kill_a_daemon(self) -> None:
        """It is started again, as systemd would."""
        node = self._busiest()
        self._daemons[node].process.kill()
        self._daemons[node].process.wait()
        self._daemons[node] = self._start(node)
        self._await_boards()

    def restart_the_broker(self) -> None:
        self._broker.close()
        time.sleep(0.5)
        self._broker.enter_context(temp_broker(self.port))
        self._await_boards()

    def tracebacks(self) -> list[str]:
        """From the logs of the daemons that are running."""
        logs = [daemon.log.read_text() for daemon in self._daemons.values()]
        return [log[log.index("Traceback") :][:8000] for log in logs if "Traceback" in log]

    def _busiest(self) -> str:
        statuses = {node: daemon.get("/status") for node, daemon in self._daemons.items()}
        return max(NODES, key=lambda node: (bool(statuses[node]["worker"]), statuses[node]["running"]))

    def _start(self, node: str) -> TempDaemon:
        mqtt = {"url": self.url, "node": node, "rules": self._rules}
        return self._stack.enter_context(temp_daemon(self._config | {"mqtt": mqtt}))

    def _await_boards(self) -> None:
        client, deadline = edge.Client(mqtt=self.url), time.monotonic() + DEADLINE
        while [board["state"] for board in client.status()] != ["ready"] * len(NODES):
            if time.monotonic() > deadline:
                raise TimeoutError("a board did not come back")
            time.sleep(0.1)


@contextmanager
def fleet_of(models: dict[str, Any], rules: Sequence[Rule], clients: int) -> Iterator[Fleet]:
    """`models` is as in a daemon's config."""
    with ExitStack() as stack:
        yield Fleet(stack, models, rules, queue=(clients + len(rules)) // 2)  # two boards have room for all

"""`edge status`: the boards behind a broker, or one daemon's models and the settings in use."""

import argparse
import json
import sys
from typing import Any

from edge.board.memory import show_size
from edge.cli.client_options import add_daemon_options, client_from
from edge.util.table import table

_Status = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a list of the statuses as JSON")
    add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    """The exit status is 1 unless some daemon is ready."""
    statuses = client_from(args).status()
    if args.json:
        print(json.dumps(statuses, indent=2))
    elif args.mqtt is None:
        print(_daemon(statuses[0]))
    elif statuses:
        print(_fleet(statuses))
    if not statuses:
        print("No board has left a status there. Start one with `edge serve --mqtt URL`.", file=sys.stderr)
    return 0 if any(status["state"] == "ready" for status in statuses) else 1


def _fleet(boards: list[_Status]) -> str:
    heading = ["node", "state", "running", "waiting", "models", "fingerprint", "tokens/s", "°C", "threads"]
    rows = [
        [
            board["node"],
            _state(board) if board["version"] else board["state"],
            board["running"],
            board["waiting"],
            ", ".join(each["name"] for each in board["models"]) or board["model"],
            (board["fingerprint"] or "")[:12],
            _speeds(board),
            board["temperature"],
            " / ".join(str(phase.get("threads")) for phase in _phases(board["settings"]).values()),
        ]
        for board in boards
    ]
    return f"{printable_table(heading, rows)}\n\nSpeeds and threads are for prefill / decode."


def _daemon(status: _Status) -> str:
    lines = [f"{_state(status)}: {status['running']} running, {status['waiting']} waiting"]
    if speeds := _speeds(status):
        lines.append(f"tokens/s, prefill / decode: {speeds}")
    if status["temperature"] is not None:
        lines.append(f"temperature: {status['temperature']:.0f} °C")
    if status["step_down"]:
        lines.append(f"stepped down by {status['step_down']}, for heat or contention")
    if budget := status.get("write_budget"):  # an older daemon has none
        lines.append(f"write budget: {show_size(budget['left'])} left, {show_size(budget['daily'])} a day")
    if restarts := status["counters"]["worker_restarts"]:
        lines.append(f"worker restarts: {restarts}{'; the GPU is off' if status['gpu_disabled'] else ''}")
    rows = [
        [
            *(model[key] for key in ("name", "engine", "quant", "context")),
            "yes" if model["loaded"] else "no",
            (model["fingerprint"] or "")[:12],
        ]
        for model in status["models"]
    ]
    lines += ["", printable_table(["model", "engine", "quant", "context", "loaded", "fingerprint"], rows)]
    for model in status["models"]:
        if model["loaded"] and (settings := model["settings"]):
            phases = _phases(settings)
            common = {key: value for key, value in settings.items() if key not in phases}
            lines += ["", f"{model['name']}: {_listed(common)}"]
            lines += [f"  {name}: {_listed(phase)}" for name, phase in phases.items()]
    return "\n".join(lines)


def _state(status: _Status) -> str:
    return "full" if status["state"] == "ready" and not status["room"] else str(status["state"])


def _speeds(status: _Status) -> str:
    speeds = [status[f"{phase}_speed"] for phase in ("prefill", "decode")]
    return " / ".join(f"{speed:.1f}" if speed else "-" for speed in speeds) if any(speeds) else ""


def _phases(settings: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    return {name: phase for name, phase in (settings or {}).items() if isinstance(phase, dict)}


def _listed(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in settings.items())


def printable_table(heading: list[str], rows: list[list[Any]]) -> str:
    def shown(value: Any) -> str:
        """Escape control characters, since any client of the broker could publish a status."""
        text = "" if value is None else str(value)
        return text if text.isprintable() else repr(text)

    return table(heading, [[shown(value) for value in row] for row in rows])

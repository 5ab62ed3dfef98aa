"""The daemon's state: for a probe, for `edge status` and for Prometheus. None of it waits for the engine."""

from collections.abc import Iterator, Mapping
from typing import get_args

import msgspec
from aiohttp import web

from edge.daemon.http.routes.common import STATE, json_response
from edge.protocol.status import State, Status
from edge.util.version import __version__

routes = web.RouteTableDef()

_Samples = list[tuple[Mapping[str, str | None], float | None]]  # labels, and a value where it is known
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


@routes.get("/")
async def _alive(http: web.Request) -> web.Response:
    """Ollama's clients check this route first."""
    return web.Response(text="Edge is running\n")


@routes.get("/health")
async def _health(http: web.Request) -> web.Response:
    status = http.app[STATE].service.status()
    if (state := "loading" if http.app[STATE].starting else status.state) != "ready":
        return json_response({"state": state}, 503)
    about = {"model": status.default.name, "engine": status.default.engine}
    return json_response({"state": "ready", **about, "requests": status.running + status.waiting})


@routes.get("/status")
async def _status(http: web.Request) -> web.Response:
    status = msgspec.structs.asdict(http.app[STATE].service.status())
    return json_response(status | {"version": __version__, "limits": http.app[STATE].limits})


@routes.get("/metrics")
async def _metrics(http: web.Request) -> web.Response:
    text = "".join(_lines(http.app[STATE].service.status(), http.app[STATE].started))
    return web.Response(
        body=text.encode(), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    )


def _lines(status: Status, started: int) -> Iterator[str]:
    """Prometheus's text format."""
    for name, meaning, samples in _readings(status, started):
        yield f"# HELP edge_{name} {meaning}\n"
        yield f"# TYPE edge_{name} {'counter' if name.endswith('_total') else 'gauge'}\n"
        for labels, value in samples if isinstance(samples, list) else [({}, samples)]:
            pairs = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items() if text)
            if value is not None:
                yield f"edge_{name}{pairs and '{' + pairs + '}'} {float(value)}\n"


def _readings(status: Status, started: int) -> Iterator[tuple[str, str, _Samples | float | None]]:
    counters = status.counters
    outcomes = {"stop": 0, "length": 0} | counters.requests
    yield "info", "The release.", [({"version": __version__}, 1)]
    yield "start_time_seconds", "When the daemon started, in Unix time.", started
    yield (
        "state",
        "1 for the present state.",
        [({"state": each}, each == status.state) for each in get_args(State)],
    )
    yield "room", "1 if a request would be accepted.", status.room
    yield "requests_running", "Requests that are being answered.", status.running
    yield "requests_waiting", "Requests in the queue.", status.waiting
    yield (
        "requests_total",
        "Requests by finish reason or error.",
        [({"outcome": o}, n) for o, n in outcomes.items()],
    )
    yield "prompt_tokens_total", "Tokens in prompts, cached or not.", counters.prompt_tokens
    yield "cached_tokens_total", "Tokens in prompts that the cache supplied.", counters.cached_tokens
    yield "completion_tokens_total", "Tokens in replies.", counters.completion_tokens
    yield "drafted_tokens_total", "Draft tokens that were verified.", counters.drafted_tokens
    yield "accepted_tokens_total", "Draft tokens that were right.", counters.accepted_tokens
    yield "prefill_tokens_per_second", "The latest speed of reading prompts.", status.prefill_speed
    yield "decode_tokens_per_second", "The latest speed of writing replies.", status.decode_speed
    yield "temperature_celsius", "The board's temperature.", status.temperature
    yield "step_down_level", "Levels below its settings at which the engine runs.", status.step_down
    yield "gpu_disabled", "1 if the GPU was given up after crashes.", status.gpu_disabled
    if budget := status.write_budget:
        yield "write_budget_daily_bytes", "What the prefix cache may write to the disk a day.", budget.daily
        yield "write_budget_left_bytes", "What it may write now.", budget.left
    yield "worker_restarts_total", "Restarts of the engine's process.", counters.worker_restarts
    models = [({"model": each.name}, each) for each in status.models]
    yield "model_loaded", "1 if the model is in memory.", [(labels, each.loaded) for labels, each in models]
    yield "model_memory_bytes", "Its share of the budget.", [(labels, each.memory) for labels, each in models]
    yield "model_context_tokens", "Its context.", [(labels, each.context) for labels, each in models]
    about: _Samples = [
        ({"model": each.name, "engine": each.engine, "quant": each.quant, "fingerprint": each.fingerprint}, 1)
        for each in status.models
    ]
    yield "model_info", "What a model is, once it has been loaded.", about

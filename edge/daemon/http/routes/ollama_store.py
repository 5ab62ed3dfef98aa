"""Ollama's routes that download and delete models."""

import asyncio
import hashlib
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from edge.daemon.config import Config
from edge.daemon.http.access import ForbiddenError
from edge.daemon.http.routes.common import KEEP_ALIVE, STATE, connection_of, loaded_status, read, start_stream
from edge.daemon.http.routes.ollama import NDJSON, error_body, line
from edge.daemon.http.routes.ollama_requests import Named
from edge.daemon.service import store_tasks
from edge.daemon.service.service import Service
from edge.daemon.service.store_tasks import Step
from edge.errors import ConflictError, EdgeError, NotFoundError
from edge.formats.file_names import split_path
from edge.protocol.reply_json import Json
from edge.store import pulled
from edge.store.catalogue import on_hub, relatives
from edge.store.hub_names import parse_name

log = logging.getLogger(__name__)

routes = web.RouteTableDef()

_SUCCESS = line({"status": "success"})


@routes.post("/api/pull")
async def _pull(http: web.Request) -> web.StreamResponse:
    body = await read(http, Named)
    loaded_status(http)
    source = await asyncio.to_thread(_to_pull, http.app[STATE].service, body.wanted, _may_manage(http))
    if source is not None and body.stream is not False:
        return await _stream(http, source)
    if source is not None:
        await _download(http, source, lambda step: None)
    return web.Response(body=_SUCCESS, content_type="application/json")


@routes.delete("/api/delete")
async def _delete(http: web.Request) -> web.Response:
    body, state = await read(http, Named), http.app[STATE]
    loaded_status(http)
    if not _may_manage(http):
        raise _forbidden("delete")
    client = connection_of(http).client
    async with state.store_lock:
        await asyncio.to_thread(_remove, state.service, body.wanted, client)
    return web.Response()


def _may_manage(http: web.Request) -> bool:
    return connection_of(http).is_local or http.app[STATE].service.config.http_manage_models


def _forbidden(verb: str) -> ForbiddenError:
    return ForbiddenError(
        f"a client on TCP may not {verb} models; use the Unix socket, or set http_manage_models in the config"
    )


def _to_pull(service: Service, name: str, allowed: bool) -> str | None:
    """The name to download, or None if there is nothing to do. It is never a path."""
    try:
        spec, model = service.find(name)
    except NotFoundError:
        if not service.config.serve_pulled:
            raise
    else:
        # Some clients pull a model before each use. One whose `load` picks its files is fetched at its load.
        is_plain = allowed and not (model.engine or spec.keywords.keys() & {"quant", "engine"})
        return spec.source if is_plain and _is_on_hub(spec.source) else None
    if not allowed:
        raise _forbidden("pull")
    if not _is_on_hub(name):
        near = f"; did you mean {', '.join(names)}?" if (names := relatives(name[:100])) else ""
        raise NotFoundError(
            f"{name[:100]!r} is neither a short name nor a hub name such as owner/model{near}"
        )
    return name


def _is_on_hub(name: str) -> bool:
    """Not if a local folder has the same name, since that would be opened in its place."""
    is_name = len(name) < 256 and parse_name(on_hub(name) or name) is not None
    return is_name and not os.path.lexists(split_path(name)[0])


async def _download(http: web.Request, source: str, report: Callable[[Step], None]) -> None:
    """`report` is called on the event loop. A client that goes away cancels the download."""
    state, cancelled, loop = http.app[STATE], threading.Event(), asyncio.get_running_loop()

    def tell(step: Step) -> None:
        with suppress(RuntimeError):  # the daemon has stopped
            loop.call_soon_threadsafe(report, step)

    log.info("%r pulls %a", connection_of(http).client, source)
    try:
        async with state.store_lock:
            await asyncio.to_thread(store_tasks.pull, source, tell, cancelled)
    except EdgeError as error:
        log.error("the pull failed: %s", error)
        raise
    finally:
        cancelled.set()
    await asyncio.to_thread(state.service.rescan)


async def _stream(http: web.Request, source: str) -> web.StreamResponse:
    response, steps = await start_stream(http, NDJSON), asyncio.Queue[Step | None]()
    download = asyncio.create_task(_download(http, source, steps.put_nowait))
    download.add_done_callback(lambda _: steps.put_nowait(None))
    step: Step | None = Step("pulling manifest")
    try:
        while step is not None:
            if not connection_of(http).keeps_up():
                raise ConnectionResetError
            await response.write(line(_progress(step)))
            with suppress(TimeoutError):  # the same line is sent again
                async with asyncio.timeout(KEEP_ALIVE):
                    step = await steps.get()
        download.result()
        await response.write(_SUCCESS)
    except EdgeError as error:
        await response.write(line(error_body(error)))
    finally:
        download.cancel()
    return response


def _progress(step: Step) -> Json:
    if not step.total:
        return {"status": step.status}
    # Clients draw a bar for each digest. This one is of the file's name.
    digest = f"sha256:{hashlib.sha256(step.status.encode()).hexdigest()}"
    return {"status": step.status, "digest": digest, "total": step.total, "completed": step.done}


def _remove(service: Service, name: str, client: str) -> None:
    spec, model = service.find(name)
    found = pulled.find(spec.source) if spec.pulled else None
    if found is None or any(_goes_with(found, each) for each in _sources(service.config)):
        raise ConflictError(f"the daemon's config uses {model.name}; take it out of the config first")
    if found.in_ollama:
        raise ConflictError(f"{found.name} is in Ollama's store, where Edge deletes nothing; use ollama rm")
    store_tasks.remove(found.name)
    log.info("%r deleted %s", client, found.name)
    service.rescan()


def _sources(config: Config) -> list[str]:
    models = config.named_models().values()
    names = [each for model in models for each in (model.model, model.load.get("draft"))]
    return [name for name in names if isinstance(name, str)]


def _goes_with(deleted: pulled.Pulled, source: str) -> bool:
    """A name without a tag deletes the repository in every quantisation."""
    found = pulled.find(source)
    return found is not None and deleted.source in (found.source, found.source.partition(":")[0])

"""OpenAI's routes, and Edge's conversations beside them."""

import asyncio
from functools import partial

from aiohttp import web

from edge.daemon.http.routes.common import STATE, answer, connection_of, json_response, loaded_status, read
from edge.daemon.openai.bodies import Body
from edge.daemon.openai.replies import Completion, error_body, model_body
from edge.daemon.openai.requests import messages_of, raw_prompt, request_from
from edge.errors import RequestError
from edge.protocol.reply_json import Json

routes = web.RouteTableDef()


def _bodies(http: web.Request) -> dict[str, Json]:
    models, started = loaded_status(http).models, http.app[STATE].started
    return {model.name: model_body(model.name, model.engine, started) for model in models}


@routes.get("/v1/models")
async def _models(http: web.Request) -> web.Response:
    return json_response({"object": "list", "data": list(_bodies(http).values())})


@routes.get("/v1/models/{name:.+}")  # a hub name has a slash
async def _model(http: web.Request) -> web.Response:
    bodies, name = _bodies(http), http.match_info["name"]
    if name in bodies:
        return json_response(bodies[name])
    unknown = RequestError(f"there is no model {name[:100]!r}; this daemon serves {', '.join(bodies)}")
    return json_response(error_body(unknown), 404)


@routes.post("/v1/chat/completions")
async def _chat(http: web.Request) -> web.StreamResponse:
    body = await read(http, Body)
    return await answer(http, request_from(body, messages_of(body)), partial(Completion, chat=True))


@routes.post("/v1/completions")
async def _completion(http: web.Request) -> web.StreamResponse:
    body = await read(http, Body)
    return await answer(http, request_from(body, raw_prompt(body)), partial(Completion, chat=False))


@routes.post("/v1/conversations")
@routes.get("/v1/conversations")
async def _conversations(http: web.Request) -> web.Response:
    fields = await read(http, Json) if http.method == "POST" else {"action": "list"}
    return await _perform(http, fields)


@routes.delete("/v1/conversations/{name:.+}")
@routes.get("/v1/conversations/{name:.+}")
async def _conversation(http: web.Request) -> web.Response:
    action = "delete" if http.method == "DELETE" else "show"
    return await _perform(http, {"action": action, "conversation": http.match_info["name"]})


async def _perform(http: web.Request, fields: Json) -> web.Response:
    loaded_status(http)
    connection = connection_of(http)
    connection.mark_busy()
    return json_response(await asyncio.to_thread(http.app[STATE].service.perform, fields, connection.client))

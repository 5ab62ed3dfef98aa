"""OpenAI's routes, and Edge's conversations beside them."""

import asyncio
from functools import partial

import msgspec
from aiohttp import web

from edge.daemon.http.routes.common import STATE, answer, connection_of, json_response, loaded_status, read
from edge.daemon.openai.bodies import Body, check_size
from edge.daemon.openai.replies import Completion, model_body
from edge.daemon.openai.requests import messages_of, raw_prompt, request_from, take_count
from edge.daemon.openai.responses import ResponsesBody, input_items, responses_request, settings_of
from edge.daemon.openai.responses_reply import Response
from edge.protocol.reply_json import Json

routes = web.RouteTableDef()


@routes.get("/v1/models")
async def _models(http: web.Request) -> web.Response:
    loaded_status(http)
    models, started = await asyncio.to_thread(http.app[STATE].service.rescan), http.app[STATE].started
    return json_response(
        {"object": "list", "data": [model_body(m.name, m.engine, started) for _, m in models]}
    )


@routes.get("/v1/models/{name:.+}")  # a hub name has a slash
async def _model(http: web.Request) -> web.Response:
    loaded_status(http)
    _, model = await asyncio.to_thread(http.app[STATE].service.find, http.match_info["name"])
    return json_response(model_body(model.name, model.engine, http.app[STATE].started))


@routes.post("/v1/chat/completions")
async def _chat(http: web.Request) -> web.StreamResponse:
    count = take_count(body := await read(http, Body))
    return await answer(http, request_from(body, messages_of(body)), partial(Completion, chat=True), count)


@routes.post("/v1/completions")
async def _completion(http: web.Request) -> web.StreamResponse:
    count = take_count(body := await read(http, Body))
    return await answer(http, request_from(body, raw_prompt(body)), partial(Completion, chat=False), count)


@routes.post("/v1/responses")
async def _respond(http: web.Request) -> web.StreamResponse:
    body, store = await read(http, ResponsesBody), http.app[STATE].responses
    items = [] if body.previous_response_id is None else store.items(body.previous_response_id)
    items += input_items(body, store.output_item)
    check_size(
        msgspec.json.encode(items), http.app[STATE].limits
    )  # as if the earlier items had been sent too
    keep = (lambda response: None) if body.store is False else partial(store.keep, items)
    form = partial(Response, settings=settings_of(body), keep=keep)
    return await answer(http, responses_request(body, items), form)


@routes.get("/v1/responses/{id}")
async def _response(http: web.Request) -> web.Response:
    return json_response(http.app[STATE].responses.response(http.match_info["id"]))


@routes.delete("/v1/responses/{id}")
async def _delete_response(http: web.Request) -> web.Response:
    http.app[STATE].responses.delete(http.match_info["id"])
    return json_response({"id": http.match_info["id"], "object": "response", "deleted": True})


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

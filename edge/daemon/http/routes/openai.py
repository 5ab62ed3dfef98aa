"""OpenAI's routes, and Edge's conversations beside them."""

import asyncio
from typing import Any

from aiohttp import web

from edge.daemon.http.routes.common import Front, Json, Served, connection_of, json_response
from edge.daemon.openai import replies as openai
from edge.daemon.openai.bodies import Body
from edge.daemon.openai.requests import messages_of, raw_prompt, request_from
from edge.errors import RequestError


class OpenAi:
    def __init__(self, front: Front) -> None:
        self._front = front
        self.routes = [
            web.get("/v1/models", self._models),
            web.get("/v1/models/{name:.+}", self._model),  # a hub name has a slash
            web.post("/v1/chat/completions", self._chat),
            web.post("/v1/completions", self._completion),
            web.get("/v1/conversations", self._conversations),
            web.post("/v1/conversations", self._conversations),
            web.get("/v1/conversations/{name:.+}", self._conversation),
            web.delete("/v1/conversations/{name:.+}", self._conversation),
        ]

    def _bodies(self) -> dict[str, Json]:
        models, started = self._front.loaded_status().models, self._front.started
        return {model.name: openai.model_body(model.name, model.engine, started) for model in models}

    async def _models(self, _: web.Request) -> web.Response:
        return json_response({"object": "list", "data": list(self._bodies().values())})

    async def _model(self, http: web.Request) -> web.Response:
        bodies, name = self._bodies(), http.match_info["name"]
        if name in bodies:
            return json_response(bodies[name])
        unknown = RequestError(f"there is no model {name[:100]!r}; this daemon serves {', '.join(bodies)}")
        return json_response(openai.error_body(unknown), 404)

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        body = await self._front.read(http, Body)
        return await self._front.answer(http, request_from(body, messages_of(body)), _chat_shape)

    async def _completion(self, http: web.Request) -> web.StreamResponse:
        body = await self._front.read(http, Body)
        return await self._front.answer(http, request_from(body, raw_prompt(body)), _text_shape)

    async def _conversations(self, http: web.Request) -> web.Response:
        fields = await self._front.read(http, dict[str, Any]) if http.method == "POST" else {"action": "list"}
        return await self._perform(http, fields)

    async def _conversation(self, http: web.Request) -> web.Response:
        action = "delete" if http.method == "DELETE" else "show"
        return await self._perform(http, {"action": action, "conversation": http.match_info["name"]})

    async def _perform(self, http: web.Request, fields: Json) -> web.Response:
        self._front.loaded_status()
        connection = connection_of(http)
        connection.mark_busy()
        return json_response(await asyncio.to_thread(self._front.service.perform, fields, connection.client))


def _chat_shape(served: Served) -> openai.Completion:
    return openai.Completion(served.request, served.model, served.engine, chat=True)


def _text_shape(served: Served) -> openai.Completion:
    return openai.Completion(served.request, served.model, served.engine, chat=False)

"""`focus` as a key of the config and as a request's field, through a real daemon and broker."""

import json

import pytest

import edge
from tests.daemon.parts import Daemon, call, short_folder
from tests.text.focus.home import TOOLS, chat

ASKED = {"messages": chat("turn on the fan"), "tools": TOOLS[:3]}
NARROWED = {"reason": "command", "tools": ["intent__HassTurnOn"], "values": {"name": ["Desk Fan"]}}


@pytest.fixture(scope="module")
def focusing(broker, model_name):
    config = {"focus": True, "log_requests": True, "mqtt": {"url": broker.url, "prefix": "focus"}}
    with short_folder() as path, Daemon(path, model_name, config=config) as running:
        yield running


@pytest.mark.parametrize("route", ["/v1/chat/completions", "/api/chat"])
def test_the_config_is_the_default_and_the_reply_says_what_was_narrowed(focusing, route):
    body = ASKED | {"stream": False, "max_tokens": 1, "options": {"num_predict": 1}}
    assert call(focusing.socket, route, body)[1]["focus"] == NARROWED
    assert "focus" not in call(focusing.socket, route, body | {"focus": False})[1]
    assert "focus: command ['intent__HassTurnOn']" in focusing.log.read_text()


def test_the_client_gets_it_on_both_transports(focusing, broker):
    for address in ({"socket": focusing.socket}, {"mqtt": broker.url, "prefix": "focus"}):
        reply = edge.Client(**address).generate(ASKED["messages"], tools=ASKED["tools"], focus=True)
        assert reply.focus == edge.Focus(**NARROWED)
        assert json.loads(reply.tool_calls[0]["function"]["arguments"]) == {"name": "Desk Fan"}

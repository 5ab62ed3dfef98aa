"""The key, and web pages."""

import socket

import ollama
import openai
import pytest

from edge.daemon.config import Config
from edge.daemon.http import access
from edge.daemon.http.server import HttpServer
from edge.errors import SettingsError
from tests.daemon.parts import call
from tests.daemon.web import config_of, serving

KEY = "k" * 16
PAGE = "http://localhost:3000"


@pytest.fixture
def key_file(tmp_path):
    (tmp_path / "key").write_text(KEY + "\n")
    return tmp_path / "key"


def test_only_loopback_may_go_without_a_key(key_file):
    for address in ("localhost:80", "127.0.0.2:80", "[::1]:80"):
        access.check(config_of(http=address))
    for address in ("0.0.0.0:80", "[::]:80", "192.0.2.1:80"):
        access.check(config_of(http=address, http_key_file=str(key_file)))
        with pytest.raises(SettingsError, match=r"needs a key.*http_key_file"):
            access.check(config_of(http=address))


def test_a_socket_that_is_handed_over_needs_the_key_too():
    with socket.socket() as unbound, pytest.raises(SettingsError, match=r"0\.0\.0\.0 needs a key"):
        HttpServer([unbound], Config(), None)


@pytest.mark.parametrize("text", ["", "short", f"{KEY}\n{KEY}", f"Bearer {KEY}", "é" * 16])
def test_a_weak_or_unclear_key_is_refused(key_file, text):
    key_file.write_text(text)
    with pytest.raises(SettingsError, match=str(key_file)):
        access.check(config_of(http_key_file=str(key_file)))


def test_every_route_on_the_port_needs_the_key_and_the_socket_needs_none(model, key_file):
    key_file.write_bytes(f"\ufeff {KEY} \r\n\r\n".encode())
    with serving(model, http_key_file=str(key_file)) as site:
        for route in (
            "/",
            "/health",
            "/status",
            "/metrics",
            "/v1/conversations",
            "/api/tags",
            "/api/v1/model",
        ):
            for wrong in ("", KEY, f"Basic {KEY}", f"Bearer {KEY}k", "Bearer é"):
                assert site.fetch(route, headers={"Authorization": wrong}).status == 401
            assert site.fetch(f"/key/{KEY[1:]}{route}").status == 401
            assert site.fetch(f"/key/{KEY}{route}").status == 200
            assert (
                site.fetch(route, headers={"Authorization": f"bearer {KEY}", "Host": "board"}).status == 200
            )
        assert site.fetch("/nowhere").headers["WWW-Authenticate"] == "Bearer"
        assert call(site.socket, "/health")[0] == 200

        assert site.openai(KEY).models.list().data[0].id == model.name
        assert site.ollama(key=KEY).list() == site.ollama(f"/key/{KEY}").list()
        with pytest.raises(openai.AuthenticationError, match="key is wrong"):
            site.openai().models.list()
        with pytest.raises(ollama.ResponseError, match=r"key is wrong.*401"):
            site.ollama().list()


def test_a_reload_changes_the_key_or_nothing(model, key_file):
    config = config_of(http_key_file=str(key_file))
    with serving(model, http_key_file=str(key_file)) as site:
        key_file.write_text("short")
        with pytest.raises(SettingsError):
            site.server.reload(config)
        assert site.fetch(f"/key/{KEY}/health").status == 200
        key_file.write_text(KEY.upper())
        site.server.reload(config)
        assert [site.fetch(f"/key/{key}/health").status for key in (KEY, KEY.upper())] == [401, 200]


def test_a_web_page_cannot_use_a_port_without_a_key(model):
    with serving(model) as site:
        for headers in ({"Origin": PAGE}, {"Origin": "null"}, {"Host": "rebound.invalid:80"}):
            status, reply = site.call(
                "/v1/completions", {"prompt": "a"}, headers | {"Content-Type": "text/plain"}
            )
            assert (status, reply["error"]["code"]) == (403, "forbidden")
            assert "http_origins" in reply["error"]["message"]
        for host in ("localhost", "LOCALHOST:8080", "[::1]:8080", "app.localhost", socket.gethostname()):
            assert site.fetch("/health", headers={"Host": host}).status == 200


def test_a_listed_page_can(model, key_file):
    with serving(model, http_origins=[f"{PAGE}/", "HTTPS://Panel.invalid:443"]) as site:
        body = {"prompt": "a", "max_tokens": 1, "stream": True}
        for headers in ({"Origin": PAGE}, {"Origin": "https://panel.invalid", "Host": "panel.invalid"}):
            response = site.fetch("/v1/completions", body, headers)
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (
                200,
                headers["Origin"],
            )
        assert site.fetch("/health", headers={"Origin": f"{PAGE}0"}).status == 403

        site.server.reload(config_of(http_origins=[PAGE], http_key_file=str(key_file)))
        asking = {"Origin": PAGE, "Access-Control-Request-Headers": "authorization"}
        response = site.fetch("/api/chat", headers=asking, method="OPTIONS")
        assert (response.status, response.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
        assert site.fetch("/health", headers=asking).status == 401
    with pytest.raises(SettingsError, match="must list sites"):
        access.check(config_of(http_origins=["*"]))

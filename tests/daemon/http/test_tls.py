"""TLS on the TCP port."""

import ssl
from contextlib import ExitStack, closing
from http.client import HTTPException, HTTPSConnection

import ollama
import pytest

from edge.daemon.http import access
from edge.errors import SettingsError
from tests.daemon.http.test_limits import ended
from tests.daemon.parts import CHAT, DEADLINE, call, output_of, until
from tests.daemon.web import config_of, serving


def certificate(folder, name, protection="-nodes"):
    files = {"http_cert_file": str(folder / f"{name}.crt"), "http_cert_key_file": str(folder / f"{name}.key")}
    request = (
        f"openssl req -x509 -newkey ed25519 {protection} -subj /CN=board -addext subjectAltName=IP:127.0.0.1"
    )
    output_of(*request.split(), "-out", files["http_cert_file"], "-keyout", files["http_cert_key_file"])
    return files


def trusting(files):
    return ssl.create_default_context(cafile=files["http_cert_file"])


def health(site, files):
    with closing(
        HTTPSConnection("127.0.0.1", site.port, timeout=DEADLINE, context=trusting(files))
    ) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status


def test_the_port_speaks_only_tls_and_a_reload_renews_its_certificate(model, answer, tmp_path, caplog):
    old, new = certificate(tmp_path, "old"), certificate(tmp_path, "new")
    with serving(model, **old) as site:
        with ollama.Client(f"https://127.0.0.1:{site.port}", verify=trusting(old), trust_env=False) as client:
            assert (
                "".join(part.message.content for part in client.chat(model.name, CHAT, stream=True))
                == answer.text
            )
            assert client.chat(model.name, CHAT).message.content == answer.text
        with pytest.raises((ConnectionError, HTTPException)):
            site.fetch("/health")
        assert call(site.socket, "/health")[0] == 200
        with pytest.raises(ssl.SSLCertVerificationError):
            health(site, new)
        site.server.reload(config_of(**new))
        assert health(site, new) == 200
    assert not caplog.text


def test_connections_that_never_shake_hands_make_way(model, tmp_path, caplog):
    files = certificate(tmp_path, "a")
    with serving(model, limits={"connections": 4}, **files) as site, ExitStack() as stack:
        crowd = [stack.enter_context(site.connect()) for _ in range(10)]
        assert health(site, files) == 200
        until(lambda: len(ended(crowd)) >= 7)
    assert not caplog.text


def test_wrong_files_are_named(tmp_path):
    good, other = certificate(tmp_path, "good"), certificate(tmp_path, "other")
    for files, cause in (
        (good | {"http_cert_key_file": other["http_cert_key_file"]}, "with its own key in .*other.key"),
        (good | {"http_cert_key_file": None}, "no http_cert_key_file"),
        (good | {"http_cert_key_file": str(tmp_path / "gone")}, "can't read .*gone"),
        (certificate(tmp_path, "locked", "-passout pass:secret"), "locked.key has a passphrase"),
    ):
        with pytest.raises(SettingsError, match=cause):
            access.check(config_of(**files))

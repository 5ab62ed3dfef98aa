"""Who may use the TCP port: those with the key or, on loopback, any program but a web page. And its TLS."""

import hmac
import ipaddress
import os
import re
import socket
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from edge.daemon.config import Config
from edge.errors import RequestError, SettingsError
from edge.protocol.addresses import tcp_address
from edge.util.secrets import read_secret

KEY_PREFIX = "/key/{key}"  # may precede any route, for clients that can't set a header

_SHORTEST = 16
_IN_PATH = re.compile(r"/key/([^/?]*)")
_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*://)([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]+)?")
_USUAL_PORTS = {("http://", ":80"), ("https://", ":443")}
_PORT = re.compile(r":[0-9]*$")
_MAKE_ONE = "make one with `openssl rand -hex 24`"


class UnauthorizedError(RequestError):
    """A request lacks the key."""

    code = "unauthorized"


class ForbiddenError(RequestError):
    """A request comes from a web page that the config doesn't list, or asks for what it doesn't allow."""

    code = "forbidden"


class Access:
    def __init__(self, config: Config) -> None:
        self._key = None if config.http_key_file is None else _read_key(config.http_key_file)
        self.origins = dict(map(_origin, config.http_origins))  # maps each allowed origin to its host
        self.tls = _tls(config.http_cert_file, config.http_cert_key_file) if config.http_cert_file else None

    def check_listener(self, host: str) -> None:
        address = ipaddress.ip_address(host)
        if self._key is None and not (getattr(address, "ipv4_mapped", None) or address).is_loopback:
            raise SettingsError(
                f"http on {host} needs a key, or anyone on the network could use the daemon: "
                f"{_MAKE_ONE}, and name its file as http_key_file in the config"
            )

    def check_request(self, path: str, headers: Mapping[str, str]) -> None:
        if self._key is None:
            self._refuse_pages(headers)
            return
        scheme, _, token = headers.get("Authorization", "").partition(" ")
        offered = [token.strip()] if scheme.lower() == "bearer" else []
        if in_path := _IN_PATH.match(path):
            offered.append(unquote(in_path[1]))
        if not offered:
            raise UnauthorizedError(
                "this port needs a key: send `Authorization: Bearer KEY`, or start the path with /key/KEY"
            )
        if not any(each.isascii() and hmac.compare_digest(each, self._key) for each in offered):
            raise UnauthorizedError("the key is wrong")

    def _refuse_pages(self, headers: Mapping[str, str]) -> None:
        """Refuse web pages. Any page can post to loopback, and with DNS rebinding can read the reply too."""
        if (origin := headers.get("Origin")) is not None and origin not in self.origins:
            raise ForbiddenError(
                f"a web page at {origin[:100]!a} may not use this port; add it to http_origins in the config"
            )
        host = _PORT.sub("", headers.get("Host", "localhost").lower()[:300])
        own = ("localhost", socket.gethostname().lower(), *self.origins.values())
        if not (host in own or host.endswith(".localhost") or _is_address(host)):
            raise ForbiddenError(
                f"without a key, this port answers to localhost and to addresses, not to {host!a}; "
                "set http_key_file in the config, or add that name's URL to http_origins"
            )


def check(config: Config) -> None:
    """Check the key, the certificate, the origins and the address before any port is opened."""
    access = Access(config)
    if config.http is not None:
        access.check_listener(tcp_address(config.http)[0])


def without_key(path: str) -> str:
    return path[found.end() :] if (found := _IN_PATH.match(path)) else path


def _read_key(path: str) -> str:
    key = read_secret(path, "key for HTTP").strip()
    if not re.fullmatch(rf"[!-~]{{{_SHORTEST},}}", key):
        raise SettingsError(
            f"the key in {path} must be at least {_SHORTEST} ASCII characters, without spaces; {_MAKE_ONE}"
        )
    return key


def _tls(certificate: str, key: str | None) -> ssl.SSLContext:
    certificate, key = os.path.expanduser(certificate), key and os.path.expanduser(key)

    def refuse_passphrase() -> str:
        raise SettingsError(
            f"the key in {key or certificate} has a passphrase, which the daemon can't ask for"
        )

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        for path in filter(None, (certificate, key)):
            Path(path).read_bytes()  # OpenSSL's own error wouldn't say which file is missing
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except ssl.SSLError as error:
        where = key or "the same file, since there is no http_cert_key_file"
        raise SettingsError(
            f"http_cert_file, {certificate}, must be a PEM certificate, with its own key in {where}: {error}"
        ) from None
    except OSError as error:
        raise SettingsError(
            f"can't read {error.filename}, for TLS on the TCP port: {error.strerror}"
        ) from None
    return context


def _origin(url: str) -> tuple[str, str]:
    """The origin as a browser sends it in the Origin header, and its host."""
    if not (found := _ORIGIN.fullmatch(url.strip().lower().removesuffix("/"))):
        raise SettingsError(f"http_origins must list sites, such as http://localhost:3000, not {url!r}")
    scheme, host, port = found.groups("")
    return scheme + host + ("" if (scheme, port) in _USUAL_PORTS else port), host


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True

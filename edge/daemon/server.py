"""Starts the daemon's parts in order, and stops them in reverse."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from types import FrameType
from typing import Any

from edge.api import Model
from edge.daemon.config import Config
from edge.daemon.http import HttpServer
from edge.daemon.listeners import socket_path, tcp_listener, unix_listener
from edge.daemon.mqtt import MqttLink
from edge.daemon.mqtt_config import Mqtt
from edge.daemon.requests import conversation
from edge.daemon.service import Service
from edge.errors import RequestError, SettingsError
from edge.generation.records import check_name
from edge.loading import load
from edge.settings import PHASES

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def serve(config: Config) -> None:
    """Run on the main thread until SIGTERM or SIGINT."""
    with _until_signal(), ExitStack() as stack:
        # Sockets come first: a taken one is reported before a long download, and /health can say "loading".
        path = socket_path(config.socket)
        listeners = [stack.enter_context(unix_listener(path))]
        log.info("listening on %s", path)
        if config.http is not None:
            listeners.append(stack.enter_context(tcp_listener(config.http)))
            log.info(
                "listening on http://%s:%d", config.http.rpartition(":")[0], listeners[-1].getsockname()[1]
            )

        def loaded(source: str, **keywords: Any) -> Model:
            model = stack.enter_context(load(source, **keywords))
            _warm(model)
            if config.mqtt.url is not None:
                _check_plain_text(config.mqtt, model)
            return model

        service = Service(config, loaded)
        stack.enter_context(closing(HttpServer(listeners, config, service)))
        link = stack.enter_context(closing(MqttLink(service, config, path))) if config.mqtt.url else None
        try:
            service.start()
        finally:
            stack.callback(service.close)  # while the link can still tell clients that their jobs have ended
        if link:
            link.start()
        model = service.model
        threads = ", ".join(f"{phase} {model.settings[phase]['threads']}" for phase in PHASES)
        about = f"{model.name}, with a context of {model.context} tokens"
        log.info("ready: %s; engine: %s; threads: %s", about, model.engine.name, threads)
        while True:
            signal.pause()


def _warm(model: Model) -> None:
    """Map the weights in and compile the template, so that the first request doesn't wait for either."""
    model.logits([0])
    with suppress(RequestError):  # it may have no template
        model.encode(conversation("Hello"))


def _check_plain_text(config: Mqtt, model: Model) -> None:
    """A form or a name that would fail every request stops the start instead."""
    sections = {f"clients.{name}": config.plain_text_for(name) for name in config.clients}
    for where, section in ({"plain_text": config.plain_text} | sections).items():
        options = section.options()
        try:
            check_name(options.pop("conversation", "none"))
            model.stream([0], **options).close()
        except RequestError as error:
            raise SettingsError(f"mqtt.{where} in the config: {error}") from None


@contextmanager
def _until_signal() -> Iterator[None]:
    """The first signal unwinds the main thread, even out of a download. A second one kills."""

    def stop(number: int, frame: FrameType | None) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    with suppress(KeyboardInterrupt):
        yield
    log.info("stopped")

"""`edge serve --check`: all that can be known of a config without a network, a socket or a loaded model."""

from edge.config import schema
from edge.daemon.config import Config
from edge.daemon.http import access
from edge.daemon.service.catalogue import ModelSpec, ServedModel, specs_of
from edge.daemon.worker.loader import size_of
from edge.errors import EdgeError, RequestError, SettingsError
from edge.generation.options import check_options
from edge.protocol.addresses import socket_path
from edge.protocol.mqtt.broker import Broker
from edge.store.catalogue import resolve
from edge.store.listing import is_downloaded
from edge.store.locate import hub_name, local_adapter, local_draft, locate_for
from edge.store.verdict import Verdict, check_fit
from edge.text.chat.reasoning import ReplyStart
from edge.text.chat.tool_syntaxes import TAGGED
from edge.text.grammar.constraint import check_grammar
from edge.text.grammar.reply_grammar import reply_grammar


def check(config: Config) -> list[str]:
    """Raises the first mistake, or returns what the daemon would do, a line for each thing."""
    lines = [f"socket: {socket_path(config.socket)}"]
    access.check(config)
    if config.http is not None:
        lines.append(f"http: {config.http}{', with TLS' if config.http_cert_file else ''}")
    if config.mqtt.url is not None:
        config.mqtt.check_files()
        lines.append(f"mqtt: {Broker.parse(config.mqtt.url)}, as node {config.mqtt.node}")
    for where, options in config.mqtt.plain_text_options().items():
        try:
            if form := check_options(options).format:
                check_grammar(reply_grammar(form, None, TAGGED, ReplyStart(), spaced=False))
        except RequestError as error:
            raise SettingsError(f"{where} in the config: {error}") from None
    for spec in specs_of(config):
        where = "model" if spec.name is None else f"models.{spec.name}"
        try:
            lines.append(f"{where}: {_checked(spec)}")
        except EdgeError as error:
            raise SettingsError(f"{where} in the config: {error}") from None
    return [*lines, "the config is sound"]


def _checked(spec: ModelSpec) -> str:
    source, requested = spec.source, schema.check(spec.keywords)
    if (on_hub := hub_name(resolve(source, requested.quant))) and not is_downloaded(on_hub, requested.quant):
        local_adapter(requested)
        local_draft(requested)
        return f"{source} (a hub name, not looked up)"
    checked = source
    for key in ("adapter", "draft"):
        if hub_name(resolve(name := requested.general.get(key, schema.OFF))):
            checked += f" with {name} (a hub name, not looked up)"
            requested = requested.with_general(**{key: schema.OFF})
    files = locate_for(source, requested)
    if not files.packed:  # a download that was dropped has none
        _ = files.source.checkpoint  # finds damaged headers, which a cached estimate would hide
    check_fit(files, requested)
    verdict = Verdict(files, requested, share=spec.budget)
    if (context := requested.general.get("context", 0)) > (trained := verdict.estimate.trained):
        raise SettingsError(f"context is {context}, but {files.source.name} was trained on {trained} tokens")
    if spec.sharers and (error := ServedModel(spec, size=size_of(verdict)).over_budget()):
        raise error
    return checked

"""Gives a model from Ollama's store what its Modelfile says about chats.

Ollama's own templates are in Go, and many of its files hold no other. So Edge has its own, in Jinja.
"""

import hashlib
import logging
from dataclasses import replace
from importlib.resources import files

import msgspec

from edge.errors import ModelError, RequestError
from edge.formats.packed import Packed
from edge.store.ollama import OllamaModel
from edge.text.tokenizers.chat_template import ChatTemplate

log = logging.getLogger(__name__)

# The files in templates/, by the manifest's renderer, or else by a token that its template writes.
_BY_RENDERER = {
    "gemma4": "gemma4",
    "gemma4-small": "gemma4",
    "gemma4-large": "gemma4",
    "qwen3.5": "qwen3_5",
    "lfm2": "lfm2",
    "lfm2-thinking": "lfm2",
}
_BY_TOKEN = {"<start_of_turn>": "gemma3", "<|start_header_id|>": "llama3", "<|im_start|>": "chatml"}


class _Message(msgspec.Struct):
    role: str
    content: str = ""


def with_modelfile(packed: Packed, model: OllamaModel) -> Packed:
    """The packed file stays as it is, since several Modelfiles may share its weights."""
    if "encoder" in packed.config or not (template := packed.text.template or _template(packed, model)):
        return packed
    template = _opening(template, packed, model) + template
    if template == packed.text.template:
        return packed
    text_hash = hashlib.sha256(f"{packed.text_hash} {template}".encode()).hexdigest()
    return replace(packed, text=msgspec.structs.replace(packed.text, template=template), text_hash=text_hash)


def family_template(name: str) -> str:
    return (files(__package__) / "templates" / f"{name}.jinja").read_text(encoding="utf-8")


def _template(packed: Packed, model: OllamaModel) -> str | None:
    renderer, theirs = model.setting("renderer"), model.text("template")
    by_token = next((name for token, name in _BY_TOKEN.items() if token in theirs), None)
    if not (name := _BY_RENDERER.get(renderer) if renderer else by_token):
        if renderer or theirs.strip() not in ("", "{{ .Prompt }}"):
            what = f"renderer {renderer}" if renderer else "TEMPLATE"
            log.warning("%s can only continue a text, since Edge doesn't have its %s", model.name, what)
        return None
    large = name == "gemma4" and not packed.config.get("per_layer_width")
    return "{% set needs_empty_thought = true %}" * large + family_template(name)


def _opening(template: str, packed: Packed, model: OllamaModel) -> str:
    """Jinja that puts SYSTEM before a chat that has no system message, and then each MESSAGE."""
    try:
        history = msgspec.json.decode(model.text("messages") or "[]", type=list[_Message])
    except msgspec.DecodeError as error:
        raise ModelError(f"the messages of {model.name}, in Ollama's store, are damaged: {error}") from error
    system = [_Message("system", text)] if (text := model.text("system")) else []
    try:
        if system and not ChatTemplate(template, packed.text.named_tokens).has_system_role:
            log.warning("the SYSTEM of %s is left out, since its template has no such role", model.name)
            system = []
    except RequestError:  # a chat will report the template's fault
        return ""
    if not system and not history:
        return ""
    own = "messages[0].role == 'system'"
    first = f"(messages[:1] if {own} else {_literal(system)})"
    return f"{{% set messages = {first} + {_literal(history)} + messages[({own}) | int:] %}}"


def _literal(messages: list[_Message]) -> str:
    """Every character is escaped, since a template's source is searched for its family's markers."""

    def text(value: str) -> str:
        return "'" + "".join(f"\\U{ord(character):08x}" for character in value) + "'"

    return (
        "[" + ", ".join(f"{{'role': {text(m.role)}, 'content': {text(m.content)}}}" for m in messages) + "]"
    )

"""The tokenizer and chat template of a Hugging Face folder."""

import codecs
from pathlib import Path
from typing import Any

import msgspec

from edge.errors import ModelError
from edge.formats.text_spec import TextSpec
from edge.text.tokenizers.build_spec import added_token, build_spec, components


def tokenizer_json(folder: Path) -> dict[str, Any]:
    if not (tokenizer := _json(folder / "tokenizer.json")):
        raise ModelError("it has no tokenizer.json")
    return tokenizer


def read(folder: Path, model_config: dict[str, Any]) -> TextSpec:
    tokenizer = tokenizer_json(folder)
    config = _json(folder / "tokenizer_config.json")

    added = tokenizer.setdefault("added_tokens", [])
    known = {token["id"] for token in added}
    for token, entry in config.get("added_tokens_decoder", {}).items():
        if int(token) not in known:
            added.append(added_token(int(token), entry["content"], False) | entry)

    named = {}
    for source in (_json(folder / "special_tokens_map.json"), config):
        for name in ("bos_token", "eos_token", "unk_token", "pad_token"):
            if value := source.get(name):
                named[name] = value["content"] if isinstance(value, dict) else value

    end_ids: list[int] = []
    for source in (model_config, _json(folder / "generation_config.json")):
        value = source.get("eos_token_id")
        end_ids += [value] if isinstance(value, int) else value or []

    add_bos = bool(config.get("add_bos_token")) or _starts_with(tokenizer, named.get("bos_token"))
    return build_spec(tokenizer, _template(folder, config), named, add_bos, end_ids)


def _json(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()  # as a str, Gemma's 33 MB would take four times that
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ModelError(f"can't read {path.name} as JSON in UTF-8: {error}") from error


def _template(folder: Path, config: dict[str, Any]) -> str | None:
    path = folder / "chat_template.jinja"
    try:
        template: Any = path.read_text("utf-8-sig") if path.exists() else None
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f"can't read {path.name} as UTF-8: {error}") from error
    key = "chat_template"
    template = template or config.get(key) or _json(folder / "chat_template.json").get(key)
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return msgspec.convert(template, str) if template else None


def _starts_with(tokenizer: dict[str, Any], bos: str | None) -> bool:
    """Whether the tokenizer's post-processor puts `bos` before a text."""
    return bos is not None and any(
        part["type"] == "TemplateProcessing" and part["single"][0].get("SpecialToken", {}).get("id") == bos
        for part in components(tokenizer.get("post_processor"))
    )

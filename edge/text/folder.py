"""The tokenizer and chat template of a Hugging Face folder."""

from pathlib import Path
from typing import Any

import msgspec

from edge.errors import ModelError
from edge.text.vocabulary import Vocabulary, added_token, components


def read(folder: Path, model_config: dict[str, Any]) -> Vocabulary:
    tokenizer = _json(folder / "tokenizer.json")
    if not tokenizer:
        raise ModelError("it has no tokenizer.json")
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
    return Vocabulary(tokenizer, _template(folder, config), named, add_bos, end_ids)


def _text(path: Path) -> str | None:
    try:
        return path.read_text(encoding="utf-8")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeDecodeError) as error:
        raise ModelError(f"can't read {path.name}: {error}") from error


def _json(path: Path) -> dict[str, Any]:
    text = _text(path)
    try:
        return {} if text is None else msgspec.json.decode(text, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise ModelError(f"can't read {path.name}: {error}") from error


def _template(folder: Path, config: dict[str, Any]) -> str | None:
    template = _text(folder / "chat_template.jinja") or config.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return msgspec.convert(template, str) if template else None


def _starts_with(tokenizer: dict[str, Any], bos: str | None) -> bool:
    """Whether the tokenizer's post-processor puts `bos` before a text."""
    return bos is not None and any(
        part["type"] == "TemplateProcessing" and part["single"][0].get("SpecialToken", {}).get("id") == bos
        for part in components(tokenizer.get("post_processor"))
    )

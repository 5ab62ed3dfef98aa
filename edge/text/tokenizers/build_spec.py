"""Builds a BPE tokenizer's `TextSpec`: finds its control and end tokens, in the same way for every format."""

import json
import re
from typing import Any

from edge.errors import ModelError, RequestError, UnsupportedError
from edge.formats.text_spec import Control, TextSpec
from edge.text.tokenizers.bpe_tables import extract_tables
from edge.text.tokenizers.chat_template import ChatTemplate
from edge.text.tokenizers.merges import needed_merges

# Files often name one end token, though the model was trained to stop with another of these.
END_SPELLINGS = (
    "</s>",
    "<eos>",
    "<end_of_turn>",
    "<turn|>",
    "<|end|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|im_end|>",
    "<|tool_response>",  # Gemma 4 ends its calls with it, and the template adds the results after it
)
# Some files leave the `special` flag off their role markers, so an added token of this shape counts too.
# Gemma 4 opens with <|name> and closes with <name|>, and earlier Gemmas open with <start_of_turn>.
MARKER = re.compile(r"<[|｜].+[|｜]>|<\|\w+>|<\w+\|>|<start_of_turn>")


def added_token(token: int, spelling: str, special: bool) -> dict[str, Any]:
    """An entry for tokenizer.json's `added_tokens`."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": token, "content": spelling, "special": special, **flags}


def components(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """The parts of one stage of a tokenizer, with sequences flattened."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    (parts,) = (value for value in stage.values() if isinstance(value, list))
    return [component for part in parts for component in components(part)]


def build_spec(
    tokenizer: dict[str, Any], template: str | None, named: dict[str, str], add_bos: bool, end_ids: list[int]
) -> TextSpec:
    """`tokenizer` is in the form of tokenizer.json, and is changed. `named` has "bos_token" and the like."""
    model = tokenizer["model"]
    if model.get("type", "BPE") != "BPE":
        raise UnsupportedError(f"its tokenizer is of type {model['type']}; Edge reads BPE")
    decoders = {part["type"]: part for part in components(tokenizer.get("decoder"))}
    if not decoders.keys() & {"ByteLevel", "ByteFallback", "Metaspace"}:
        raise UnsupportedError("its tokenizer is neither byte-level nor SentencePiece")

    added = {token["content"]: token for token in tokenizer.get("added_tokens", [])}
    ids = model["vocab"] | {spelling: token["id"] for spelling, token in added.items()}
    if min(ids.values()) < 0 or max(ids.values()) >= 2 * len(ids):
        raise ModelError(f"its tokenizer has {len(ids)} tokens, but ids up to {max(ids.values(), key=abs)}")
    bos, eos = (named.get(name) for name in ("bos_token", "eos_token"))
    ends = {spelling for spelling, token in ids.items() if token in end_ids or spelling == eos}
    usual = {end for end in END_SPELLINGS if end in added or (end in ids and MARKER.fullmatch(end))}
    ends |= usual - {"</s>"} if "</b>" in added else usual  # for Gemma it is one of many HTML tags

    # An ordinary token, such as a newline, may serve as an end token. Text must still encode to it.
    for spelling in ends | ({bos} if bos and bos in ids else set()):
        if spelling in added or re.fullmatch(r"<.+>", spelling):
            added.setdefault(spelling, added_token(ids[spelling], spelling, True))["special"] = True
    for spelling, token in added.items():
        token["special"] = token["special"] or bool(MARKER.fullmatch(spelling))
    entries = sorted(added.values(), key=lambda token: token["id"])
    controls = [Control(t["id"], t["content"], t["lstrip"], t["rstrip"]) for t in entries if t["special"]]

    model["merges"] = needed_merges(model["merges"], {control.spelling for control in controls})
    model["dropout"] = None
    tokenizer |= {"added_tokens": entries, "post_processor": None, "truncation": None, "padding": None}
    tables = extract_tables(tokenizer, byte_level="ByteLevel" in decoders)
    return TextSpec(
        # As ASCII: one emoji would make Python spend four bytes on every character of it.
        tokenizer=json.dumps(tokenizer, separators=(",", ":")),
        tables=tables,
        alphabet="bytes" if "ByteLevel" in decoders else "sentencepiece",
        space_prefix="Strip" in decoders
        or ("Metaspace" in decoders and decoders["Metaspace"].get("prepend_scheme") != "never"),
        longest_token=max(map(len, ids)),
        template=template,
        named_tokens=named,
        bos_id=ids.get(bos),
        eos_id=ids.get(eos),
        add_bos=add_bos and bos in ids,
        end_ids=tuple(sorted({ids[end] for end in ends} | _turn_ends(template, named, controls))),
        controls=tuple(controls),
    )


def _turn_ends(source: str | None, named: dict[str, str], controls: list[Control]) -> set[int]:
    """The control token that the template puts after an answer, if any."""
    if source is None:
        return set()
    answer = "The answer to the first question"
    turns = [("user", "One?"), ("assistant", answer), ("user", "Two?")]
    try:
        template = ChatTemplate(source, named)
        text = template.render([{"role": role, "content": content} for role, content in turns])
    except RequestError:
        return set()  # the model can still continue text, and a chat will report the template's fault
    rest = text.partition(answer)[2].lstrip()
    return {control.id for control in controls if rest.startswith(control.spelling)}

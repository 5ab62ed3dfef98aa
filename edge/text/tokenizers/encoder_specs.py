"""Reads an encoder's tokenizer from tokenizer.json, or rebuilds it from GGUF metadata."""

import base64
import json
from typing import Any

import msgspec

from edge.errors import UnsupportedError
from edge.formats.text_spec import Control, Frame, TextSpec
from edge.text.tokenizers.build_spec import added_token
from edge.text.tokenizers.encoders import frame_of, load
from edge.text.tokenizers.from_gguf import CONTROL, UNKNOWN, UNUSED

GGUF_KINDS = ("bert", "t5")  # tokenizer.ggml.model, for WordPiece and for Unigram
_LONGEST_WORD = 100  # characters; WordPiece takes a longer one as unknown


def from_json(tokenizer: dict[str, Any]) -> TextSpec:
    """`tokenizer` is in the form of tokenizer.json."""
    added, model = tokenizer.get("added_tokens", []), tokenizer["model"]
    controls = tuple(Control(token["id"], token["content"]) for token in added if token["special"])
    if isinstance(pieces := model["vocab"], list):
        # Unigram would find a control token's spelling in a text, but no word that it sees has a space.
        hidden = {each.id for each in controls if each.id < len(pieces)}
        for token in hidden:
            pieces[token] = [f" {pieces[token][0]}", pieces[token][1]]
        added = [token for token in added if token["id"] not in hidden]
    tokenizer = tokenizer | {"added_tokens": added, "truncation": None, "padding": None}
    return TextSpec(
        tokenizer=json.dumps(tokenizer, separators=(",", ":")),
        tables=None,
        alphabet="encoder",
        space_prefix=True,
        longest_token=_LONGEST_WORD,
        template=None,
        named_tokens={},
        bos_id=None,
        eos_id=None,
        add_bos=False,
        end_ids=(),
        controls=controls,
    )


def from_gguf(metadata: dict[str, Any]) -> TextSpec:
    keys = _tokenizer_keys(metadata)
    kinds = (CONTROL,) if keys["model"] == "bert" else (CONTROL, UNKNOWN, UNUSED)
    controls = {
        token: keys["tokens"][token] for token, kind in enumerate(keys["token_type"]) if kind in kinds
    }
    tokenizer = _word_piece(keys, controls) if keys["model"] == "bert" else _unigram(keys)
    return from_json(tokenizer | {"added_tokens": [added_token(*each, True) for each in controls.items()]})


def framed(spec: TextSpec, frame: Frame) -> TextSpec:
    """A language model's tokenizer, for an encoder."""
    if not spec.tables:
        raise UnsupportedError("Edge runs an encoder's tokenizer only if it is WordPiece, Unigram or BPE")
    return msgspec.structs.replace(spec, frame=frame, template=None)


def json_frame(post_processor: object) -> Frame:
    model = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    return frame_of(load(json.dumps({"model": model, "post_processor": post_processor})))


def gguf_frame(metadata: dict[str, Any], spec: TextSpec) -> Frame:
    """A pair is framed as RoBERTa's is, which is the only cross-encoder with such a tokenizer."""
    keys = _tokenizer_keys(metadata)
    before = (int(keys["bos_token_id"]),) if spec.add_bos else ()
    after = (int(keys["eos_token_id"]),) if keys.get("add_eos_token") else ()
    return Frame(before, after, 2 * after)


def _tokenizer_keys(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}


def _word_piece(keys: dict[str, Any], controls: dict[int, str]) -> dict[str, Any]:
    """GGUF marks the start of a word with "▁", where WordPiece marks the rest of one with "##"."""
    ids = {
        name if token in controls else name[1:] if name.startswith("▁") else f"##{name}": token
        for token, name in enumerate(keys["tokens"])
    }
    lowercase = keys.get("normalizer.lowercase", True)
    case = {"lowercase": lowercase, "strip_accents": keys.get("normalizer.strip_accents", lowercase)}
    words = {"continuing_subword_prefix": "##", "max_input_chars_per_word": _LONGEST_WORD}
    marks = {"sep": ["[SEP]", ids["[SEP]"]], "cls": ["[CLS]", ids["[CLS]"]]}
    return {
        "normalizer": {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True} | case,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "vocab": ids, "unk_token": "[UNK]"} | words,
        "post_processor": {"type": "BertProcessing"} | marks,
    }


def _unigram(keys: dict[str, Any]) -> dict[str, Any]:
    """XLM-RoBERTa's, from SentencePiece."""
    tokens, normalizer = list(keys["tokens"]), None
    if table := bytes(code % 256 for code in map(int, keys.get("precompiled_charsmap", ()))):
        normalizer = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(table).decode()}
    prefix = "always" if keys.get("add_space_prefix", True) else "never"
    stages = [{"type": "WhitespaceSplit"}] * bool(keys.get("remove_extra_whitespaces"))
    stages.append({"type": "Metaspace", "replacement": "▁", "prepend_scheme": prefix})
    pieces = [[name, float(score)] for name, score in zip(tokens, keys["scores"], strict=True)]
    marks = {"sep": ["</s>", tokens.index("</s>")], "cls": ["<s>", tokens.index("<s>")]}
    return {
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": stages},
        "model": {"type": "Unigram", "vocab": pieces, "unk_id": list(keys["token_type"]).index(UNKNOWN)},
        "post_processor": {"type": "RobertaProcessing", "trim_offsets": False, "add_prefix_space": False}
        | marks,
    }

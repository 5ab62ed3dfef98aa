import json
from pathlib import Path

import msgspec
import pytest

from edge.errors import ModelError, SettingsError, UnsupportedError
from edge.formats.checkpoint import Checkpoint
from edge.formats.gguf import read_gguf
from edge.formats.text_spec import TextSpec
from edge.text.tokenizers.from_checkpoint import text_spec
from edge.text.tokenizers.tokenizer import Tokenizer

TOKENS = ["<s>", "</s>", "<|eot_id|>", "[DONE]", "[TOOL]", *"123abc<s>Ġ'SÃ©", "12", "123", "abc", "<s", "'S"]


def from_gguf(template=None, **keys):
    keys = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": TOKENS,
        "token_type": [3] * 5 + [1] * (len(TOKENS) - 5),
        "merges": ["1 2", "12 3", "< s", "' S"],
        "bos_token_id": 0,
        "eos_token_id": 1,
    } | keys
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items() if value is not None}
    if template:
        metadata["tokenizer.chat_template"] = template
    return text_spec(Checkpoint("gguf", Path("tiny.gguf"), "llama", metadata, {}))


def tokenizer_json():
    model = {"vocab": {token: index for index, token in enumerate(TOKENS)}, "merges": ["1 2", "12 3", "< s"]}
    tokenizer = json.loads(from_gguf().tokenizer)
    return tokenizer | {"model": tokenizer["model"] | model}


def from_folder(folder, **files):
    files = {"tokenizer": tokenizer_json()} | files
    for name, content in files.items():
        (folder / f"{name}.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return text_spec(Checkpoint("safetensors", folder, "llama", {}, {}))


def test_both_formats_describe_the_real_model_alike(spec, gguf_bf16):
    assert (spec.bos_id, spec.eos_id, spec.add_bos, spec.end_ids) == (1, 2, False, (0, 2))
    assert msgspec.structs.replace(text_spec(read_gguf(gguf_bf16)), tokenizer=spec.tokenizer) == spec
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(spec), type=TextSpec) == spec


@pytest.mark.parametrize(
    ("rule", "text", "words"),
    [
        ("gpt-2", "1123", "1 123"),
        ("smollm", "1123", "1 1 2 3"),
        ("qwen2", "1123", "1 1 2 3"),
        ("llama-bpe", "1123", "1 12 3"),
        ("gpt-2", "abc'S", "a b c ' S"),
        ("qwen2", "abc'S", "a b c 'S"),
        ("llama-bpe", "abc'S", "abc 'S"),
        ("qwen2", "e\u0301", "Ã ©"),
    ],
)
def test_each_family_splits_by_its_own_rule(rule, text, words):
    assert [TOKENS[token] for token in Tokenizer(from_gguf(pre=rule)).encode(text)] == words.split()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"pre": "newest"}, "unknown splitting rule 'newest'"),
        ({"pre": "default"}, "unknown splitting rule 'default'"),
        ({"pre": None}, "no splitting rule"),
        ({"model": "bert"}, "unknown tokenizer 'bert'"),
        ({"tokens": None}, "no tokenizer"),
        ({"tokens": 7}, "malformed"),
        ({"token_type": [1]}, "malformed"),
        ({"merges": None}, "malformed"),
        ({"merges": ["x y"]}, "malformed"),
    ],
)
def test_bad_metadata_is_named(keys, cause):
    with pytest.raises(ModelError, match=f"tiny.gguf: .*{cause}") as caught:
        from_gguf(**keys)
    assert isinstance(caught.value, UnsupportedError) == cause.startswith("unknown")


@pytest.mark.parametrize("format", ["gguf", "safetensors"])
def test_a_file_with_its_own_tokenizer_takes_no_other(format):
    with pytest.raises(SettingsError, match="has its own tokenizer"):
        text_spec(Checkpoint(format, Path("tiny"), "rwkv7", {}, {}), "world")


def test_end_tokens_come_from_metadata_spellings_and_the_template():
    assert from_gguf().end_ids == (1, 2)
    assert from_gguf(eom_token_id=4).end_ids == (1, 2, 4)
    assert from_gguf("{% for m in messages %}[TOOL]{{ m.content }} [DONE]{% endfor %}").end_ids == (1, 2, 3)
    assert from_gguf("{% broken").end_ids == (1, 2)


@pytest.mark.parametrize("marker", ["<|user|>", "<|tool_call>", "<channel|>", "<start_of_turn>"])
def test_a_user_defined_marker_is_a_control_token(marker):
    types = [3] * 5 + [1] * (len(TOKENS) - 5) + [4]
    tokenizer = Tokenizer(from_gguf(tokens=[*TOKENS, marker], token_type=types))
    assert tokenizer.encode(marker, special=True) == [len(TOKENS)]
    assert len(TOKENS) not in tokenizer.encode(marker)


def test_merges_cannot_build_a_control_token(tmp_path):
    tokenizer = tokenizer_json()
    tokenizer["pre_tokenizer"] = None
    tokenizer["model"]["merges"].append("<s >")
    spec = from_folder(tmp_path, tokenizer=tokenizer)
    assert [TOKENS[token] for token in Tokenizer(spec).encode("<s>")] == ["<s", ">"]


def test_a_repeated_token_leaves_the_last_id_alone():
    tokens = [*TOKENS, "a", "z"]
    tokenizer = Tokenizer(from_gguf(tokens=tokens, token_type=[3] * 5 + [1] * (len(tokens) - 5)))
    assert tokenizer.encode("z<s>z", special=True) == [len(tokens) - 1, 0, len(tokens) - 1]


def test_a_folder_is_read_from_all_its_files(tmp_path):
    tokenizer = tokenizer_json()
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    processors = [{"type": "ByteLevel"}, {"type": "TemplateProcessing", "single": single}]
    tokenizer["post_processor"] = {"type": "Sequence", "processors": processors}
    tokenizer["truncation"] = {"max_length": 2, "strategy": "LongestFirst", "stride": 0}
    config = {
        "bos_token": {"content": "<s>"},
        "chat_template": [{"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}],
        "added_tokens_decoder": {len(TOKENS): {"content": "<|user|>", "special": False}},
    }
    spec = from_folder(
        tmp_path,
        tokenizer=tokenizer,
        tokenizer_config=config,
        special_tokens_map={"eos_token": "</s>"},
        generation_config={"eos_token_id": [1, 4]},
    )
    assert (spec.bos_id, spec.eos_id, spec.add_bos, spec.end_ids) == (0, 1, True, (1, 2, 4))
    assert spec.template == "D"
    assert spec.controls[-1].spelling == "<|user|>"
    assert len(Tokenizer(spec).encode("aaaaa<|user|>", special=True)) == 6

    (tmp_path / "chat_template.jinja").write_text("F")
    assert from_folder(tmp_path).template == "F"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"tokenizer": "{"}, "can't read tokenizer.json"),
        ({"tokenizer_config": "[]"}, "can't read tokenizer_config.json"),
        ({"tokenizer": {"model": {"type": "WordPiece"}}}, "WordPiece"),
        ({"tokenizer": {"model": 3}}, "malformed"),
    ],
)
def test_a_bad_folder_is_named(tmp_path, files, cause):
    with pytest.raises(ModelError, match=cause):
        from_folder(tmp_path, **files)


@pytest.mark.parametrize("name", ["chat_template.jinja", "generation_config.json"])
def test_a_file_in_another_encoding_is_named(tmp_path, name):
    (tmp_path / name).write_text("{}", "utf-16")
    with pytest.raises(ModelError, match=f"can't read {name} as .*UTF-8"):
        from_folder(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_folder_saved_on_windows_is_the_same(tmp_path, encoding):
    (tmp_path / "chat_template.jinja").write_bytes("{{ bos_token }}\né\n".encode())
    files = {
        "tokenizer_config": {"bos_token": "<s>"},
        "special_tokens_map": {"eos_token": "</s>"},
        "generation_config": {"eos_token_id": 4},
    }
    clean = from_folder(tmp_path, **files)
    assert (clean.bos_id, clean.eos_id, clean.end_ids) == (0, 1, (1, 2, 4))
    for path in tmp_path.iterdir():
        text = path.read_bytes().decode()
        text = json.dumps(json.loads(text), indent=1, ensure_ascii=False) if path.suffix == ".json" else text
        path.write_text(text, encoding, newline="\r\n")
    assert text_spec(Checkpoint("safetensors", tmp_path, "llama", {}, {})) == clean


def test_a_template_may_be_in_a_json_file_of_its_own(tmp_path):
    files = {"chat_template": {"chat_template": "J"}, "tokenizer_config": {"chat_template": None}}
    assert from_folder(tmp_path, **files).template == "J"


def test_a_folder_needs_a_tokenizer(tmp_path):
    with pytest.raises(ModelError, match=r"no tokenizer\.json"):
        text_spec(Checkpoint("safetensors", tmp_path, "llama", {}, {}))

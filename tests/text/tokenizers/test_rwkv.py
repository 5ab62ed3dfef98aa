"""RWKV's tokenizers and turn format."""

import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import tokenizers
from rwkv.rwkv_tokenizer import TRIE_TOKENIZER

from edge.errors import RequestError, SettingsError
from edge.formats.checkpoint import Checkpoint
from edge.text.tokenizers.chat_template import ChatTemplate
from edge.text.tokenizers.from_checkpoint import text_spec
from edge.text.tokenizers.from_rwkv import NEOX_REPO
from edge.text.tokenizers.tokenizer import Tokenizer
from edge.util.download import hub_file
from tests.conftest import ROOT
from tests.text.samples import texts
from tools.fixtures import llamacpp

WORLD = files("rwkv") / "rwkv_vocab_v20230424.txt"
BYTES = [bytes([byte]) for byte in range(256)]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": " One?\r\n\r\nAssistant: No.\n \t\n\n  User: Ha\n"},
    {"role": "assistant", "content": "<think>Hm.</think>\n\nYes.\n\nSure."},
    {"role": "user", "content": "Two?"},
]
TURNS = "System: Be brief.\n\nUser: One?\nAssistant: No.\n  User: Ha\n\nAssistant: Yes.\nSure.\n\n"
TURNS += "User: Two?\n\nAssistant:"


def from_bin(size, tokenizer=None, architecture="rwkv6"):
    return text_spec(Checkpoint("rwkv", Path("m.bin"), architecture, {"vocabulary": size}, {}), tokenizer)


def from_gguf(values, template=None, architecture="rwkv6"):
    """As llama.cpp's converter writes it."""
    metadata = {
        "tokenizer.ggml.model": "rwkv",
        "tokenizer.ggml.tokens": ["<s>", *(repr(value)[2:-1] for value in values), "[PAD]"],
        "tokenizer.ggml.token_type": [3, *[1] * len(values), 5],
        "tokenizer.ggml.eos_token_id": 0,
        "tokenizer.ggml.eot_token_id": 261,
    }
    metadata |= {"tokenizer.chat_template": template} if template else {}
    return text_spec(Checkpoint("gguf", Path("m.gguf"), architecture, metadata, {}))


def render(spec, **options):
    return ChatTemplate(spec.template, spec.named_tokens).render(CHAT, **options)


@pytest.fixture(scope="module")
def original():
    return TRIE_TOKENIZER(WORLD)


@pytest.fixture(scope="module")
def world():
    return from_bin(65536)


@pytest.mark.parametrize("format", ["bin", "gguf"])
def test_world_equals_the_rwkv_package(format, original, world):
    tokenizer = Tokenizer(world if format == "bin" else from_gguf(original.idx2token.values()))
    extra = ["<s>", "<|endoftext|>", "[PAD]", "\\x41", "\\n", " " * 150, "-" * 90]
    for text in ["", *texts(5, 2000, extra), (ROOT / "README.md").read_text(encoding="utf-8")]:
        tokens = tokenizer.encode(text)
        assert tokens == original.encode(text), text
        assert tokenizer.decode(tokens) == text
    assert {token: tokenizer.token_bytes(token) for token in original.idx2token} == original.idx2token
    assert tokenizer.decode(range(65530, 65536)) == ""
    assert tokenizer.encode("a" + tokenizer.decode([0]), special=True) == [*original.encode("a"), 0]
    assert tokenizer.spec.end_ids == (0,)  # and not the blank line, which raw text runs past
    assert (render(tokenizer.spec), tokenizer.spec.chat_stops) == (TURNS, ("\n\n",))


@pytest.mark.parametrize(("size", "name"), [(256, None), (300, "Bytes")])
def test_bytes(size, name):
    tokenizer = Tokenizer(from_bin(size, name, "rwkv7"))
    for text in texts(6, 50):
        assert tokenizer.encode(text, special=True) == list(text.encode())
        assert tokenizer.decode([*text.encode(), size - 1][: -1 if size == 256 else None]) == text
    spec = tokenizer.spec
    assert (render(spec), spec.end_ids, spec.chat_stops) == (TURNS, (0,), ("\n\n",))


def test_20b():
    spec, path = from_bin(50277, architecture="rwkv4"), hub_file(NEOX_REPO, "tokenizer.json")
    assert from_bin(50304) == from_bin(60000, "20B") == from_bin(50277, str(path)) == spec
    tokenizer, original = Tokenizer(spec), tokenizers.Tokenizer.from_file(str(path))
    for text in texts(7, 500):
        tokens = tokenizer.encode(text)
        assert tokens == original.encode(text).ids
        assert tokenizer.decode(tokens) == original.decode(tokens)
    assert (spec.end_ids, spec.chat_stops) == ((0,), ("\n\n",))
    assert render(spec) == (
        "Be brief.\n\nBob: One?\nAssistant: No.\n  User: Ha\n\nAlice: Yes.\nSure.\n\nBob: Two?\n\nAlice:"
    )


def test_20b_needs_the_network_once(tmp_path):
    def offline(**variables):
        command = [
            sys.executable,
            "-c",
            "from edge.text.tokenizers.from_rwkv import for_bin; for_bin('rwkv4', 50277, None)",
        ]
        environment = os.environ | {"HF_HUB_OFFLINE": "1"} | variables
        return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)

    hub_file(NEOX_REPO, "tokenizer.json")
    assert offline().returncode == 0
    error = offline(EDGE_HOME=str(tmp_path)).stderr.splitlines()[-1]
    assert "set `tokenizer` to the path of rwkv.cpp's 20B_tokenizer.json" in error


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_world_vocabulary_may_be_a_file(tmp_path, encoding, newline):
    path = tmp_path / "my vocabulary.txt"
    path.write_text("1 'a' 1\n2 ' ' 1\n3 'a é' 4\n4 b'\\xc3' 1\n\n", encoding, newline=newline)
    tokenizer = Tokenizer(from_bin(5, str(path)))
    assert tokenizer.encode("a a é") == [1, 2, 3]
    assert tokenizer.token_bytes(4) == b"\xc3"
    with pytest.raises(RequestError, match="no token for the byte 0x62"):
        tokenizer.encode("b")


@pytest.mark.parametrize(
    ("size", "name", "cause"),
    [
        (1000, None, "no usual tokenizer has its 1,000 tokens; set `tokenizer`"),
        (50277, "WORLD", "65,530 tokens, but the model has only 50,277"),
        (50276, "20b", "50,277 tokens, but the model has only 50,276"),
        (255, "bytes", "256 tokens"),
        (256, "wrold", 'no file wrold; `tokenizer` is "world"'),
        (256, "", "no file"),
    ],
)
def test_a_wrong_choice_is_named(size, name, cause):
    with pytest.raises(SettingsError, match=f"m.bin: .*{cause}"):
        from_bin(size, name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"1 'a' 1\n2 'b' 2\n", "line 2"),
        (b"1 print(1) 1\n", "line 1"),
        (b"1 'a 1\n", "line 1"),
        (b"99999999999 'a' 1\n", "missing"),
        (b"", "missing"),
        (b"{", "truncated"),
        (b'{"bos_token": "<s>"}', "model"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, content, cause):
    (tmp_path / "wrong").write_bytes(content)
    with pytest.raises(SettingsError, match=f"wrong is neither: .*{cause}"):
        from_bin(65536, str(tmp_path / "wrong"))


def test_a_file_in_another_encoding_is_named(tmp_path):
    (tmp_path / "wide").write_text("1 'a' 1\n", "utf-16")
    with pytest.raises(SettingsError, match="wide as UTF-8"):
        from_bin(65536, str(tmp_path / "wide"))


def test_rwkv_7_may_reason_and_answer_in_paragraphs():
    spec = from_gguf([*BYTES, b"ab"], architecture="rwkv7")
    assert set(spec.chat_stops) == {"\n\nUser:", "\n\nAssistant:", "\n\nSystem:"}
    assert render(spec) == TURNS
    assert render(spec, reasoning=True) == TURNS + " <think>"
    assert render(spec, reasoning=False) == TURNS + " <think>\n</think>"
    assert render(from_gguf([*BYTES, b"ab"]), reasoning=False) == TURNS


def test_a_ggufs_template_is_kept_only_if_it_is_another_format():
    converters = (llamacpp.sources() / "models/templates/llama-cpp-rwkv-world.jinja").read_text()
    assert render(from_gguf(BYTES, "rwkv-world")) == TURNS
    assert render(from_gguf(BYTES, converters)) == "<s>" + TURNS
    assert render(from_gguf(BYTES, "Q: {{ messages[-1].content }}\n\nA:")) == "Q: Two?\n\nA:"

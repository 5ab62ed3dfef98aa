"""Each family's tokenizer, on the real vocabularies that come with llama.cpp."""

import ast
import hashlib
import io
import json
import re

import pytest
import sentencepiece
import tokenizers

from edge.formats.checkpoint import Checkpoint
from edge.formats.gguf import read_gguf
from edge.text.tokenizers import from_gguf
from edge.text.tokenizers.from_checkpoint import text_spec
from edge.text.tokenizers.from_gguf import CONTROL, NORMAL, UNKNOWN, USER_DEFINED
from edge.text.tokenizers.merges import needed_merges
from edge.text.tokenizers.pre_tokenizers import RULES
from edge.text.tokenizers.tokenizer import Tokenizer
from tests.conftest import ROOT
from tests.text.samples import texts
from tools.fixtures import llamacpp


def vocabulary(name):
    return llamacpp.sources() / "models" / f"ggml-vocab-{name}.gguf"


def load(name, template=None, **keys):
    checkpoint = read_gguf(vocabulary(name))
    metadata = checkpoint.metadata | {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    if template:
        metadata["tokenizer.chat_template"] = template
    return Tokenizer(from_gguf.read(checkpoint.architecture, metadata))  # `text_spec` would load it twice


def check_vectors(tokenizer, path):
    separator = "\n__ggml_vocab_test__\n"
    inputs = path.with_suffix(".gguf.inp").read_bytes().decode().removesuffix(separator).split(separator)
    outputs = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(inputs) > 40
    for text, line in zip(inputs, outputs, strict=True):
        tokens = [int(token) for token in line.split()]
        assert tokenizer.encode(text) == tokens, text
        assert tokenizer.decode(tokens) == text


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_public_vectors(shared_data, name):
    path = shared_data / "vocab" / f"ggml-vocab-{name}.gguf"
    check_vectors(Tokenizer(text_spec(read_gguf(path))), path)


@pytest.mark.parametrize(
    "name", ["gpt-2", "llama-bpe", "llama-spm", "mpt", "phi-3", "qwen2", "qwen35", "refact", "starcoder"]
)
def test_llamacpp_vectors(name):
    check_vectors(load(name), vocabulary(name))


def test_gpt_neox_has_the_vectors_of_mpt_which_borrowed_its_tokenizer():
    check_vectors(load("gpt-neox", pre="olmo"), vocabulary("mpt"))


def test_gemma_4():
    tokenizer = load("gemma-4")
    check_vectors(tokenizer, vocabulary("gemma-4"))
    assert [tokenizer.decode([token]) for token in tokenizer.spec.end_ids] == [
        "<eos>",
        "<|tool_response>",
        "<turn|>",
    ]
    assert len(tokenizer.spec.tables.merges) // 12 < 262_144  # of 514,906


def test_gemma_3():
    """Gemma 4's pieces, as the converter writes Gemma 3's: scores for merges, and user-defined pieces."""
    metadata = read_gguf(vocabulary("gemma-4")).metadata
    tokens, types = list(metadata["tokenizer.ggml.tokens"]), list(metadata["tokenizer.ggml.token_type"])
    for token, piece in enumerate(tokens):
        if types[token] == NORMAL and (token < 238 or re.fullmatch("\t+", piece)):
            tokens[token], types[token] = piece.replace("▁", " "), USER_DEFINED
    scores = [-token for token in range(len(tokens))]
    tokenizer = load("gemma-4", model="llama", tokens=tokens, token_type=types, scores=scores)
    check_vectors(tokenizer, vocabulary("gemma-4"))
    (strike,) = tokenizer.encode("</s>")  # an HTML tag, which must not end a reply or vanish from it
    assert strike not in tokenizer.spec.end_ids
    assert strike not in tokenizer.controls.ids


@pytest.mark.parametrize(("name", "rule"), [("llama-bpe", "smaug-bpe"), ("gpt-neox", "olmo")])
def test_the_converter_gives_a_borrowed_vocabulary_this_name(name, rule):
    """It recognises a tokenizer by the hash of one text's tokens, as the model's own tokenizer gave them."""
    source = (llamacpp.sources() / "conversion" / "base.py").read_text(encoding="utf-8")
    tokenizer = load(name, pre=rule)
    assert not tokenizer.spec.add_bos
    tokens = tokenizer.encode(ast.literal_eval(re.search("chktxt = (.*)", source)[1]))
    digest = hashlib.sha256(str(tokens).encode()).hexdigest()
    assert re.findall(rf'(?s){digest}.*?res = "(.*?)"', source)[-1] == rule


@pytest.mark.parametrize(
    ("rule", "case"),
    [("tekken", "TEKKEN"), ("gpt-4o", "GPT4O"), ("dbrx", "LLAMA3"), ("lfm2", "LLAMA3"), ("qwen35", "QWEN35")],
)
def test_rules_split_as_their_makers_patterns_do(rule, case):
    """These have no vocabulary here, but llama.cpp's source quotes the pattern in their tokenizer.json."""
    source = (llamacpp.sources() / "src" / "llama-vocab.cpp").read_text(encoding="utf-8")
    quoted = re.search(rf'(?s)case LLAMA_VOCAB_PRE_TYPE_{case}:.*?original regex.*?("[^\n]*")', source)[1]
    ours, theirs = (
        tokenizers.pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
        for pattern in (RULES[rule].pattern, json.loads(quoted))
    )
    for text in texts(2, 1000, extra=["camelCase", "HTTPServer", "ǅ", "ʰ"]):
        assert ours.pre_tokenize_str(text) == theirs.pre_tokenize_str(text)


@pytest.mark.parametrize("prefix", [True, False])
def test_sentencepiece_itself_agrees(tmp_path, prefix):
    """With a prefix as Llama 2 has it, or with user-defined pieces as Gemma has them."""
    defined = [] if prefix else ["▁▁", "▁▁▁", "\n", "\n\n", "<b>", "</b>"]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*(ROOT / "LICENSE").read_text().splitlines(), *texts(3, 500)]),
        model_writer=model,
        model_type="bpe",
        vocab_size=1000,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=prefix,
        user_defined_symbols=defined,
        minloglevel=2,
    )
    original = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [original.id_to_piece(token) for token in range(1000)]
    types = [UNKNOWN, CONTROL, CONTROL] + [USER_DEFINED] * len(defined) + [6] * 256
    keys = {
        "model": "llama",
        "tokens": [piece.replace("▁", " ") if piece in defined else piece for piece in pieces],
        "token_type": types + [NORMAL] * (1000 - len(types)),
        "scores": [original.get_score(token) for token in range(1000)],
        "add_space_prefix": prefix,
    }
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    tokenizer = Tokenizer(text_spec(Checkpoint("gguf", tmp_path, "llama", metadata, {})))
    for text in texts(4, 1000, extra=["<b>", "</b>", "<s>"]):
        assert tokenizer.encode(text) == original.encode(text), text
        assert tokenizer.decode(tokenizer.encode(text)) == text


def test_dropping_unreachable_merges_changes_no_tokens():
    metadata = read_gguf(vocabulary("llama-bpe")).metadata
    tokens, merges = list(metadata["tokenizer.ggml.tokens"]), list(metadata["tokenizer.ggml.merges"])
    needed = needed_merges(list(merges), set())
    assert len(needed) < len(merges) / 2
    ids = {spelling: token for token, spelling in enumerate(tokens)}
    whole, cut = (
        tokenizers.Tokenizer(tokenizers.models.BPE(ids, [tuple(merge.split(" ")) for merge in kept]))
        for kept in (merges, needed)
    )
    for start in range(0, 128_000, 1000):
        text = "".join(tokens[start : start + 1000])
        assert cut.encode(text).ids == whole.encode(text).ids


def test_phi_3s_role_markers_swallow_the_line_end():
    tokenizer = load("phi-3")
    hi = tokenizer.encode("Hi")
    tokens = tokenizer.encode("<|user|>\nHi<|end|>\n<|assistant|>\n", special=True)
    assert tokens == [32010, *hi, 32007, 32001]
    assert tokenizer.encode("<s>\nHi", special=True) == [1, *tokenizer.encode("\nHi")]
    assert tokenizer.spec.end_ids == (2, 32000, 32007)


def test_mistrals_space_after_a_control_is_not_doubled():
    """Its own tokenizer encodes each stretch between controls apart, which puts one space before it."""
    tokenizer = load("llama-spm", template="{{ bos_token }} [INST] {{ messages[0].content }} [/INST]")
    turn = "[INST] Hi [/INST]"
    for text in (f"<s> {turn}", f"<s>{turn}"):
        assert tokenizer.encode(text, special=True) == [1, *tokenizer.encode(turn)]
    assert tokenizer.decode(tokenizer.encode(" Hi")) == " Hi"

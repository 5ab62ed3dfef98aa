"""A real model that only llama.cpp runs."""

import tempfile
from pathlib import Path

import pytest
import transformers

import edge
from edge.errors import ContextError
from edge.store.hub import hub_folder
from tests.small_models import logits_of, mean_kl
from tools.fixtures import llamacpp

NAME = "distilbert/distilgpt2"
END = "<|endoftext|>"
PROMPT = "The Raspberry Pi is a small computer that"


def oracle(kind):
    return kind.from_pretrained(hub_folder(NAME))


def gpt2_file():
    """The published weights include attention masks, which the converter rejects. Saving again drops them."""
    path = llamacpp.FOLDER / "gguf" / f"{NAME}-F16.gguf"
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            for kind in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer):
                oracle(kind).save_pretrained(folder)
            llamacpp.convert(Path(folder), path, "f16")
    return str(path)


@pytest.fixture(scope="module")
def gpt2():
    with edge.load(gpt2_file(), threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def tokenizer():
    return oracle(transformers.AutoTokenizer)


def test_it_is_picked_up_and_agrees_with_transformers(gpt2, tokenizer):
    reply = gpt2.generate(PROMPT, max_tokens=12, temperature=0)
    assert reply.engine == gpt2.settings["engine"] == "llamacpp"
    prompt = tokenizer.encode(PROMPT)
    tokens = prompt + reply.tokens
    expected = logits_of(oracle(transformers.AutoModelForCausalLM), tokens)
    assert reply.tokens == expected[len(prompt) - 1 : -1].argmax(axis=1).tolist()
    assert reply.text == tokenizer.decode(reply.tokens) and len(reply.tokens) == 12
    assert mean_kl(expected, gpt2.logits(tokens)) < 1e-3


@pytest.mark.parametrize(
    "text", ["", " two  spaces\n\n\tand a tab ", "naïve 日本語 🦙", "a\0b", "it's 12345"]
)
def test_tokens_are_those_of_transformers(gpt2, tokenizer, text):
    assert gpt2.tokenize(text) == tokenizer.encode(text)
    assert gpt2.detokenize(gpt2.tokenize(text)) == text


@pytest.mark.parametrize("letter", ["z", " ", "é"])
def test_a_very_long_word_is_read(gpt2, letter):
    assert gpt2.detokenize(gpt2.tokenize(letter * 20_000)) == letter * 20_000


def test_a_control_token_spelled_by_a_user_stays_text(gpt2, tokenizer):
    text = f"a{END}b"
    assert tokenizer.eos_token_id in gpt2.tokenize(text, special=True)
    for tokens in (gpt2.tokenize(text), gpt2.encode([{"role": "user", "content": text}])):
        assert tokenizer.eos_token_id not in tokens
        assert text in gpt2.detokenize(tokens)


def test_a_chat_without_a_template_is_a_transcript(gpt2):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    assert gpt2.detokenize(gpt2.encode(chat)) == "System: Be brief.\n\nUser: Hello\n\nAssistant:"


def test_a_prompt_beyond_the_context_is_refused(gpt2):
    with pytest.raises(ContextError, match="1025 tokens, but the context holds 1024"):
        gpt2.generate([5] * 1025)

import pytest

from edge.formats.gguf import read_gguf
from edge.formats.safetensors import read_safetensors
from edge.text.tokenizers.from_checkpoint import text_spec
from edge.text.tokenizers.tokenizer import Tokenizer


@pytest.fixture(scope="session")
def spec(model_folder):
    return text_spec(read_safetensors(model_folder))


@pytest.fixture(scope="session")
def tokenizer(spec):
    return Tokenizer(spec)


@pytest.fixture(scope="session")
def sentencepiece(shared_data):
    """Llama 2's tokenizer, which wants a BOS and puts a space before the text."""
    return Tokenizer(text_spec(read_gguf(shared_data / "vocab" / "ggml-vocab-llama-spm.gguf")))


@pytest.fixture(scope="session")
def reference(model_folder):
    from transformers import PreTrainedTokenizerFast

    # This class follows tokenizer.json, where AutoTokenizer rebuilds GPT-2's splitting rule.
    return PreTrainedTokenizerFast.from_pretrained(model_folder)

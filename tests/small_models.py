"""Real text, and small random models whose shapes are awkward for the core."""

import shutil
from pydoc_data.topics import topics

import numpy as np
import pytest

SMALL_VOCABULARY = 203


def assert_same_bits(actual, expected):
    assert actual.shape == expected.shape and actual.size
    different = (actual.view(np.uint32) != expected.view(np.uint32)).any(axis=-1)
    assert not different.any(), f"rows {np.flatnonzero(different)[:10]} differ"


def mean_kl(reference, logits):
    def log_softmax(x):
        x = x.astype(np.float64) - x.max(axis=-1, keepdims=True)
        return x - np.log(np.exp(x).sum(axis=-1, keepdims=True))

    p, q = log_softmax(reference), log_softmax(logits)
    return (np.exp(p) * (p - q)).sum(axis=-1).mean()


def logits_of(oracle, tokens):
    import torch

    with torch.no_grad():
        return oracle(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def small_tokens(count, seed=0):
    return np.random.default_rng(seed).integers(SMALL_VOCABULARY, size=count).tolist()


@pytest.fixture(scope="session")
def prose(model):
    """600 tokens of the Python reference: more than a span of attention."""
    return model.tokenize(topics["execmodel"])[:600]


@pytest.fixture(scope="session")
def make_small(tmp_path_factory, model_folder):
    """Returns a folder, and the transformers model that was saved in it. Every parameter is random."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models

    def make(heads, kv_heads, head_size, window=None):
        shape = {
            "vocab_size": SMALL_VOCABULARY,
            "hidden_size": 32 * heads,
            "intermediate_size": 160,
            "num_hidden_layers": 3,
            "num_attention_heads": heads,
            "num_key_value_heads": kv_heads,
            "head_dim": head_size,
            "max_position_embeddings": 2048,
            "rope_theta": 5000.0,
            "rms_norm_eps": 1e-3,
            "tie_word_embeddings": False,
        }
        torch.manual_seed(heads)
        if window:  # Mistral is llama with a window
            config = transformers.MistralConfig(**shape, sliding_window=window)
        else:
            config = transformers.LlamaConfig(**shape)
        oracle = transformers.AutoModelForCausalLM.from_config(config)
        for weights in oracle.parameters():
            if weights.ndim == 1:
                weights.data.uniform_(0.5, 1.5)
            else:
                weights.data.normal_(std=1.2 / weights.shape[1] ** 0.5)
        folder = tmp_path_factory.mktemp("small")
        oracle.save_pretrained(folder)
        real = Tokenizer.from_file(str(model_folder / "tokenizer.json"))
        vocabulary = {real.id_to_token(i): i for i in range(SMALL_VOCABULARY)}
        tokenizer = Tokenizer(models.BPE(vocabulary, []))
        tokenizer.pre_tokenizer, tokenizer.decoder = real.pre_tokenizer, decoders.ByteLevel()
        tokenizer.save(str(folder / "tokenizer.json"))
        shutil.copy(model_folder / "tokenizer_config.json", folder)
        return folder, oracle.eval().requires_grad_(False)

    return make


@pytest.fixture(scope="session")
def small_folder(make_small):
    return make_small(heads=6, kv_heads=2, head_size=48)[0]

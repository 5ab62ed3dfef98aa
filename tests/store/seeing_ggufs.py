"""The language models of tests/models/seeing.py, as llama.cpp's converter writes them."""

import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.formats.rewrite import with_keys
from tests.models.seeing import SPECIALS
from tools.fixtures.random_model import tokens_and_merges


@pytest.fixture(scope="session")
def seeing_ggufs(seeing, tmp_path_factory):
    root = tmp_path_factory.mktemp("ggufs")
    folders = {
        name: shutil.copytree(seeing[name].folder, root / name.replace(".", ""))
        for name in ("gemma4", "qwen3.5")
    }
    subprocess.run([sys.executable, "-m", "tests.models.convert", *folders.values()], check=True, cwd=ROOT)
    tokens, merges = tokens_and_merges(300)
    return {
        name: with_keys(
            folder.with_suffix(".gguf"),
            folder.with_suffix(".gguf"),
            tokenizer__ggml__tokens=tokens + SPECIALS,
            tokenizer__ggml__token_type=[1] * len(tokens) + [3] * len(SPECIALS),
            tokenizer__ggml__merges=[" ".join(pair) for pair in merges],
            tokenizer__chat_template=(folder / "chat_template.jinja").read_text(),
        )
        for name, folder in folders.items()
    }

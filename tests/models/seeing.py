"""Small random models that see, as transformers saves them, with llama.cpp's two GGUF files of each."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import pytest

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ 'IMAGE' if p.type == 'image' else p.text }}{% endfor %}{% endif %}\n"
    "{% endfor %}assistant:"
)
_SMOLVLM = ["<fake_token_around_image>", "<global-img>", "<image>"]
_SMOLVLM += [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)]
SPECIALS = [
    *_SMOLVLM,
    "<|image>",
    "<|image|>",
    "<image|>",
    "<|vision_start|>",
    "<|image_pad|>",
    "<|vision_end|>",
]
IDS = {name: 300 + number for number, name in enumerate(SPECIALS)}


class Seeing(NamedTuple):
    folder: Path
    gguf: Path
    mmproj: Path
    oracle: Any


def configs():
    """Heads of 24 values and MLPs of 80 need padding, as the larger published towers' 72 and 4304 do."""
    from tests.models.variants import VARIANTS

    def text(name, **more):
        return VARIANTS[name] | {"vocab_size": 336, "max_position_embeddings": 2048} | more

    def tower(heads, width, hidden):
        sizes = {"hidden_size": width, "intermediate_size": hidden, "num_attention_heads": heads}
        return sizes | {"num_hidden_layers": 2, "patch_size": 4}

    def gemma(name, heads, width, hidden, vision, **more):
        own = {"num_key_value_heads": heads, "head_dim": width // heads, "position_embedding_size": 900}
        return {
            "model_type": "gemma4",
            "architectures": ["Gemma4ForConditionalGeneration"],
            "text_config": text(name, vocab_size_per_layer_input=336, pad_token_id=0, **more),
            "vision_config": tower(heads, width, hidden) | own | vision,
            "image_token_id": IDS["<|image|>"],
        }

    qwen = text("qwen3.5")
    qwen["rope_parameters"] = qwen["rope_parameters"] | {"rope_theta": 50.0}  # so that every axis matters
    return {
        "smolvlm": {
            "model_type": "idefics3",
            "architectures": ["Idefics3ForConditionalGeneration"],
            "text_config": text("llama3"),
            "vision_config": tower(4, 96, 80) | {"image_size": 32, "hidden_act": "gelu_pytorch_tanh"},
            "scale_factor": 2,
            "image_token_id": IDS["<image>"],
            "pad_token_id": 0,
        },
        "gemma4": gemma("gemma4", 2, 64, 96, {"use_clipped_linears": True}),
        "gemma4-experts": gemma(
            "gemma4-experts", 4, 96, 80, {"standardize": True}, use_bidirectional_attention="vision"
        ),
        "qwen3.5": {
            "model_type": "qwen3_5",
            "architectures": ["Qwen3_5ForConditionalGeneration"],
            "text_config": qwen,
            "vision_config": {
                **{"depth": 2, "hidden_size": 96, "intermediate_size": 80, "num_heads": 4, "patch_size": 4},
                **{"num_position_embeddings": 49, "out_hidden_size": qwen["hidden_size"]},
            },
            "image_token_id": IDS["<|image_pad|>"],
            "tie_word_embeddings": True,
        },
    }


def make_one(folder, config):
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    from tests.models.checkpoints import randomise
    from tools.fixtures.random_model import tokens_and_merges

    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    oracle = transformers.AutoModelForImageTextToText.from_config(
        transformers.AutoConfig.from_pretrained(folder), dtype=torch.float32, attn_implementation="eager"
    ).eval()
    randomise(oracle, config["text_config"])
    for name, weights in [*oracle.named_parameters(), *oracle.named_buffers()]:
        if name.endswith(("_min", "_max")):  # tight enough to cut about a tenth of the values
            weights.data.uniform_(1.2, 2).mul_(-1 if name.endswith("_min") else 1)
        elif name.endswith(("std_bias", "std_scale")) or (".visual." in name and "norm" in name):
            weights.data.uniform_(0.5, 1.5)
        elif "pos" in name and weights.ndim > 1:
            weights.data.normal_(std=0.7)
        elif weights.ndim > 3:
            weights.data.normal_(std=0.2)
    oracle.save_pretrained(folder)

    tokens, merges = tokens_and_merges(300)
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.save(str(folder / "tokenizer.json"))
    marks = {"idefics3": "<image>", "gemma4": "<|image|>", "qwen3_5": "".join(SPECIALS[-3:])}
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("IMAGE", marks[config["model_type"]]))
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    files = folder.with_suffix(".gguf"), folder.with_name(f"mmproj-{folder.name}.gguf")
    return Seeing(folder, *files, oracle.requires_grad_(False))


def add_vocabulary(writer, folder):
    """The folder's tokenizer and template, for a GGUF file."""
    from gguf import TokenType

    from tools.fixtures.random_model import tokens_and_merges

    tokens, merges = tokens_and_merges(300)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens + SPECIALS)
    writer.add_token_types([TokenType.NORMAL] * len(tokens) + [TokenType.CONTROL] * len(SPECIALS))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)
    writer.add_chat_template((folder / "chat_template.jinja").read_text())


def make_all(root):
    made = {name: make_one(root / name, config) for name, config in configs().items()}
    command = [
        sys.executable,
        "-m",
        "tests.models.convert",
        "--mmproj",
        *(each.folder for each in made.values()),
    ]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    return made


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    return make_all(tmp_path_factory.mktemp("seeing"))


if __name__ == "__main__":
    make_all(Path(sys.argv[1]))

"""Random checkpoints of every variant: as transformers saves them, as they are published, and as GGUF."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import torch
import transformers
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.models.variants import LEFT_OUT, NOT_IN_GGUF, VARIANTS, VOCABULARY
from tests.small_models import logits_of, small_tokens
from tools.fixtures.random_model import tokens_and_merges

TOKENS = small_tokens(150)
SHORT = 64  # LongRope's original context


@dataclass(frozen=True)
class Made:
    saved: Path  # with transformers 5's config.json
    published: Path  # the same weights, with the config as it is in VARIANTS
    gguf: Path
    logits: np.ndarray  # transformers', of TOKENS
    short_logits: np.ndarray  # and of a prompt of only the first SHORT


def make_all(root):
    made = {name: make_one(root / name, config) for name, config in VARIANTS.items()}
    folders = [files.published for name, files in made.items() if name not in NOT_IN_GGUF]
    subprocess.run(
        [sys.executable, "-m", "tests.models.convert", *folders], check=True, cwd=Path(__file__).parents[2]
    )
    for name, keys in LEFT_OUT.items():
        path = made[name].gguf
        rewrite_gguf(path.rename(path.with_name("converted.gguf")), path, keys)
    return made


def adds_one(config, name):
    """Whether the family multiplies by 1 + this vector."""
    family = config["model_type"]
    return (
        family == "gemma"
        or family.startswith(("gemma2", "gemma3"))
        or (family.startswith("qwen3_5") and "linear_attn" not in name)
    )


def randomise(model, config):
    for name, weights in model.named_parameters():
        if name.endswith("bias"):
            weights.data.normal_(std=0.5)
        elif name.endswith("A_log"):  # from a memory of some dozen tokens to none
            weights.data.uniform_(-4, 1)
        elif name.endswith("k_norm.weight") and config["model_type"].startswith("gemma4"):
            weights.data.uniform_(0.5, 1.5).div_(
                len(weights) ** 0.5
            )  # it takes the place of the scores' scale
        elif weights.ndim == 1:
            weights.data.uniform_(0.5, 1.5).sub_(adds_one(config, name) * 1.0)
        else:
            weights.data.normal_(std=1.2 / weights.shape[-1] ** 0.5)
    for name, buffer in model.named_buffers():
        if name.endswith(("layer_scalar", "expert_bias")):
            buffer.uniform_(0.6, 1.1)


def make_one(root, config):
    saved, published = root / "saved", root / "published"
    published.mkdir(parents=True)
    (published / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    settings = transformers.AutoConfig.from_pretrained(published)
    model = transformers.AutoModelForCausalLM.from_config(
        settings, dtype=torch.float32, attn_implementation="eager"
    ).eval()
    randomise(model, config)
    model.save_pretrained(saved)

    tokens, merges = tokens_and_merges(VOCABULARY)
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(saved / "tokenizer.json"))
    for name in ("model.safetensors", "tokenizer.json"):
        shutil.copy(saved / name, published)
    if "mtp_num_hidden_layers" in config:
        add_draft_head(published / "model.safetensors", config)
    short = logits_of(model, TOKENS[:SHORT])
    return Made(saved, published, published.with_suffix(".gguf"), logits_of(model, TOKENS), short)


def add_draft_head(path, config):
    """Published Qwen3.5 files have one, which transformers ignores and llama.cpp's converter keeps."""
    tensors, width = load_file(path), config["hidden_size"]
    layer = f"model.layers.{config['layer_types'].index('full_attention')}."
    head = {name.replace(layer, "mtp.layers.0."): tensors[name] for name in tensors if name.startswith(layer)}
    random = np.random.default_rng(0)
    head["mtp.fc.weight"] = random.normal(scale=width**-0.5, size=(width, 2 * width)).astype(np.float32)
    for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        head[f"mtp.{norm}.weight"] = random.uniform(-0.5, 0.5, width).astype(np.float32)
    save_file(tensors | head, path)


def rewrite_gguf(source, target, keys, rename=None, added=None):
    """A copy with other values of the architecture's keys; None drops one. `rename` does so for tensors.

    `added` holds more tensors, by name.
    """
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    keys = {f"{architecture}.{key}": value for key, value in keys.items()}
    writer = gguf.GGUFWriter(target, architecture)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key not in ("general.architecture", *keys):
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        if name := (rename or {}).get(tensor.name, tensor.name):
            writer.add_tensor(name, tensor.data)
    for name, data in (added or {}).items():
        writer.add_tensor(name, data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


if __name__ == "__main__":
    make_all(Path(sys.argv[1]))

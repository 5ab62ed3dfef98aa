"""The valid models that mutations start from. All are small, and have random weights."""

import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from edge.store.locate import locate
from tools.fixtures import random_model, random_rwkv
from tools.fixtures.shapes import Shape
from tools.stress.mutants import WORK
from tools.stress.mutants.writers import write

FOLDER = WORK / "originals"
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make() -> None:
    if FOLDER.exists():
        return
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as temporary:
        scratch, made = Path(temporary), Path(temporary, "made")
        made.mkdir()
        _families(scratch, made)
        _encoders_and_towers(scratch, made)
        quantised_and_recurrent(made)
        made.rename(FOLDER)


def quantised_and_recurrent(folder: Path) -> None:
    random_model.write(folder / "q4_0.gguf", Shape(64, 96, 2, 4, 2, 275, "Q4_0"))
    random_model.write(folder / "q4_k_m.gguf", Shape(256, 512, 2, 4, 2, 275, "Q4_K_M", "qwen3"))
    random_model.write(
        folder / "q4_experts.gguf", Shape(64, 96, 2, 4, 2, 275, "Q4_0", "qwen3moe", experts=16, chosen=3)
    )
    random_model.write(
        folder / "q4_delta_net.gguf", Shape(64, 96, 2, 2, 1, 275, "Q4_0", "qwen35", 64, period=2)
    )
    for version in (4, 5, 6, 7):
        shape = random_rwkv.Shape(version, 64, 96, 2, 256, head_size=16)
        random_rwkv.write_bin(
            folder / f"rwkv{version}.bin", shape, random_rwkv.checkpoint(shape), version > 5
        )


def _families(scratch: Path, made: Path) -> None:
    """Every variant that the tests compare with transformers, in both formats, with a chat template."""
    subprocess.run([sys.executable, "-m", "tests.models.checkpoints", scratch / "families"], check=True)
    for variant in (scratch / "families").iterdir():
        if variant.name == "gemma3-27b":  # 62 layers are slow, and add nothing
            continue
        folder = shutil.copytree(variant / "published", made / variant.name)
        config = {"chat_template": TEMPLATE, "bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        if (variant / "published.gguf").exists():
            checkpoint = locate(variant / "published.gguf").source.checkpoint
            metadata = checkpoint.metadata | {"tokenizer.chat_template": TEMPLATE}
            write(replace(checkpoint, metadata=metadata), made / f"{variant.name}.gguf")
    for version in (6, 7):
        shape = random_rwkv.Shape(version, 128, 96, 2, 300)
        random_rwkv.write_gguf(made / f"rwkv{version}.gguf", shape, random_rwkv.checkpoint(shape), "f16")


def _encoders_and_towers(scratch: Path, made: Path) -> None:
    """Folders and GGUF files. A tower's file, mmproj-NAME.gguf, is for the model in the folder NAME."""
    for module in ("encoding", "seeing"):
        (root := scratch / module).mkdir()
        subprocess.run([sys.executable, "-m", f"tests.models.{module}", root], check=True)
        for path in sorted(root.iterdir()):
            # A folder has no suffix, and the names must differ from those of the language models.
            name = path.name.removesuffix(".gguf").replace(".", "_") + f"-{module}"
            path = path.rename(made / (name if path.is_dir() else f"{name}.gguf"))
            if path.is_dir() and not (config := path / "tokenizer_config.json").exists():
                config.write_text('{"add_bos_token": false}')

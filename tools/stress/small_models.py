"""Small models of every family, with random weights, for the stress tests. They are made once, in build/."""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from edge.store.locate import locate
from tools.fixtures import llamacpp, random_model, random_rwkv
from tools.fixtures.shapes import SMALL_MIXTURE, Shape
from tools.stress.mutants.writers import write

_ROOT = Path(__file__).parents[2]
_RECIPES = [
    Path(__file__),
    *(_ROOT / f"tests/models/{name}.py" for name in ("variants", "checkpoints", "encoding", "seeing")),
]
# Named after its recipes, so that a family that is added to the tests gets here too.
FOLDER = (
    _ROOT / "build/small-models" / hashlib.sha256(b"".join(map(Path.read_bytes, _RECIPES))).hexdigest()[:8]
)
STREAMED = "q4_streamed.gguf"  # with `experts_mb=STREAMED_MB`, a third of its experts are in memory
STREAMED_MB = 2
_PUBLISHED_TEMPLATES = {"gemma4": "google-gemma-4-31B-it", "qwen3_5": "Qwen3.5-4B"}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make() -> None:
    if FOLDER.exists():
        return
    print("Making small models of every family", file=sys.stderr)
    shutil.rmtree(FOLDER.parent, ignore_errors=True)
    FOLDER.parent.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=FOLDER.parent) as temporary:
        scratch, made = Path(temporary), Path(temporary, "made")
        made.mkdir()
        _families(scratch, made)
        _encoders_and_towers(scratch, made)
        quantised_and_recurrent(made)
        random_model.write(scratch / STREAMED, SMALL_MIXTURE)
        _with_template(scratch / STREAMED, made / STREAMED)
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


def _with_template(gguf: Path, copy: Path) -> None:
    checkpoint = locate(gguf).source.checkpoint
    write(replace(checkpoint, metadata=checkpoint.metadata | {"tokenizer.chat_template": TEMPLATE}), copy)


def _make_with(module: str, folder: Path) -> None:
    """With a module of tests/models. Its long output is shown only if it fails."""
    command = [sys.executable, "-m", f"tests.models.{module}", str(folder)]
    if (result := subprocess.run(command, stderr=subprocess.PIPE, text=True)).returncode:
        raise SystemExit(result.stderr)


def _families(scratch: Path, made: Path) -> None:
    """Every variant that the tests compare with transformers, in both formats, with a chat template."""
    _make_with("checkpoints", scratch / "families")
    for variant in (scratch / "families").iterdir():
        if variant.name == "gemma3-27b":  # 62 layers are slow, and add nothing
            continue
        folder = shutil.copytree(variant / "published", made / variant.name)
        config = {"chat_template": TEMPLATE, "bos_token": "<|im_start|>", "eos_token": "<|im_end|>"}
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
        if (variant / "published.gguf").exists():
            _with_template(variant / "published.gguf", made / f"{variant.name}.gguf")
    for version in (6, 7):
        shape = random_rwkv.Shape(version, 128, 96, 2, 300)
        random_rwkv.write_gguf(made / f"rwkv{version}.gguf", shape, random_rwkv.checkpoint(shape), "f16")


def _encoders_and_towers(scratch: Path, made: Path) -> None:
    """Folders and GGUF files. A tower's file, mmproj-NAME.gguf, is for the model in the folder NAME."""
    for module in ("encoding", "seeing"):
        (root := scratch / module).mkdir()
        _make_with(module, root)
        for path in sorted(root.iterdir()):
            # A folder has no suffix, and the names must differ from those of the language models.
            name = path.name.removesuffix(".gguf").replace(".", "_") + f"-{module}"
            path = path.rename(made / (name if path.is_dir() else f"{name}.gguf"))
            if path.is_dir() and not (config := path / "tokenizer_config.json").exists():
                config.write_text('{"add_bos_token": false}')
    for family, template in _PUBLISHED_TEMPLATES.items():  # which bring reasoning and a syntax for tools
        folder = shutil.copytree(made / f"{family}-seeing", made / f"{family}-chatting")
        shutil.copyfile(
            llamacpp.sources() / f"models/templates/{template}.jinja", folder / "chat_template.jinja"
        )

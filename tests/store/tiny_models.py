"""Tiny models to put on the mock hub, and what tests do to them."""

import json
import os

import numpy as np

import edge
from tests.formats.samples import tensor_of, tiny_folder, tiny_tensors, write_safetensors, write_shards


def runnable_folder(folder):
    """In shards, and with an MLP of whole tiles, so that it can run."""
    config = tiny_folder(folder) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"intermediate_size": 64}))
    (folder / "model.safetensors").unlink()
    tensors = tiny_tensors("safetensors")
    square = tensors["model.layers.0.self_attn.o_proj.weight"]
    write_shards(folder, {name: square if ".mlp." in name else each for name, each in tensors.items()})
    return folder


def write_adapter(folder, width):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2}')
    values, module = (
        np.random.default_rng(0).normal(size=(2, width)),
        "base_model.model.model.layers.0.self_attn.q_proj",
    )
    factors = {"A": values, "B": values.T.copy()}
    tensors = {f"{module}.lora_{key}.weight": tensor_of(each) for key, each in factors.items()}
    write_safetensors(folder / "adapter_model.safetensors", tensors)
    return folder


def logits(name, **keywords):
    with edge.load(name, threads=1, **keywords) as model:
        return model.logits([1, 2, 3]).tobytes()


def flip(path, position, mask=0x40):
    """As a failing card would, with no change to the file's time."""
    state = path.stat()
    with path.open("r+b") as file:
        position %= state.st_size
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, position)[0] ^ mask]), position)
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))

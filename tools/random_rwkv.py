"""RWKV checkpoints with random weights, as rwkv.cpp's files and as GGUF, for tests and for timing."""

import json
import re
import struct
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

from edge.formats.rwkv import MAGIC
from tools import llamacpp

Tensors = dict[str, NDArray[Any]]

VOCABULARY_FILE = "rwkv_vocab_v20230424.txt"


class Shape(NamedTuple):
    version: int  # 5 is 5.2
    width: int
    hidden: int
    layers: int
    vocabulary: int
    head_size: int = 64


SHAPES = {"RWKV-4-169M": Shape(4, 768, 3072, 12, 50_277), "RWKV-7-0.4B": Shape(7, 1024, 4096, 24, 65_536)}
_RANKS = {"w": 64, "a": 64, "v": 32, "g": 128}  # version 7's, at 0.4B


def checkpoint(shape: Shape) -> Tensors:
    """With the names and shapes that RWKV's own training code saves."""
    random, width = np.random.default_rng(shape.version), shape.width
    heads = (width // shape.head_size, shape.head_size)

    def uniform(low: float, high: float, *size: int) -> NDArray[np.float32]:
        return low + (high - low) * random.random(size or (1, 1, width), np.float32)

    def matrix(rows: int, columns: int, inputs: int = 0) -> NDArray[np.float32]:
        return uniform(-2, 2, rows, columns) / np.float32((inputs or columns) ** 0.5)

    def norm(name: str) -> Tensors:
        return {f"{name}.weight": uniform(0.5, 1.5, width), f"{name}.bias": uniform(-0.3, 0.3, width)}

    def shares(prefix: str, letters: str) -> Tensors:
        return {f"{prefix}_{letter}": uniform(0, 1) for letter in letters}

    def low_rank(name: str, rank: int) -> Tensors:
        return {f"att.{name}1": matrix(width, rank, width), f"att.{name}2": matrix(rank, width, rank)}

    def layer() -> Tensors:
        square = ["att.receptance", "att.key", "att.value", "att.output"]
        square += ["att.gate"] * (shape.version in (5, 6)) + ["ffn.receptance"] * (shape.version < 7)
        own = norm("ln1") | norm("ln2") | (norm("att.ln_x") if shape.version > 4 else {})
        own |= {f"{name}.weight": matrix(width, width) for name in square}
        own |= {
            "ffn.key.weight": matrix(shape.hidden, width),
            "ffn.value.weight": matrix(width, shape.hidden),
        }
        if shape.version == 4:
            own |= shares("att.time_mix", "kvr") | shares("ffn.time_mix", "kr")
            own |= {"att.time_decay": uniform(-5, 2, width), "att.time_first": uniform(-2, 2, width)}
        elif shape.version == 5:
            own |= shares("att.time_mix", "kvrg") | shares("ffn.time_mix", "kr")
            own |= {"att.time_decay": uniform(-5, 1, *heads), "att.time_faaaa": uniform(-1, 1, *heads)}
        elif shape.version == 6:
            own |= (
                shares("att.time_maa", "xwkvrg") | shares("ffn.time_maa", "kr") | low_rank("time_decay_w", 64)
            )
            own |= {"att.time_decay": uniform(-5, 1), "att.time_faaaa": uniform(-1, 1, *heads)}
            own["att.time_maa_w1"] = matrix(width, 5 * 32, width)
            own["att.time_maa_w2"] = uniform(-0.1, 0.1, 5, 32, width)
        else:
            own |= shares("att.x", "rwkvag") | shares("ffn.x", "k") | shares("att.k", "ka")
            own |= {f"att.{name}0": uniform(-4, 1) for name in "wav"} | {
                "att.r_k": uniform(-0.2, 0.2, *heads)
            }
            for name, rank in _RANKS.items():
                own |= low_rank(name, rank)
        return own

    tensors = {"emb.weight": matrix(shape.vocabulary, width)} | norm("blocks.0.ln0")
    for number in range(shape.layers):
        tensors |= {f"blocks.{number}.{name}": tensor for name, tensor in layer().items()}
    return tensors | norm("ln_out") | {"head.weight": matrix(shape.vocabulary, width)}


def write_bin(path: Path, shape: Shape, tensors: Tensors, half: bool = False) -> None:
    """`half` stores the large matrices as F16."""
    with path.open("wb") as file:
        version = 100 if shape.version == 4 else 101  # the rwkv-cpp package reads only the first
        file.write(MAGIC + struct.pack("<5I", version, shape.vocabulary, shape.width, shape.layers, half))
        for name, tensor in _as_rwkv_cpp(shape, tensors).items():
            narrow = half and tensor.ndim == 2 and name.endswith(".weight")
            fields = (tensor.ndim, len(name), narrow, *tensor.shape[::-1])
            file.write(struct.pack(f"<{len(fields)}I", *fields) + name.encode())
            file.write(tensor.astype("<f2" if narrow else "<f4").tobytes())


def _as_rwkv_cpp(shape: Shape, tensors: Tensors) -> Tensors:
    stored = {}
    for name, tensor in tensors.items():
        if ".time_" in name:
            tensor = tensor.squeeze()
        if re.search(r"[._][wavg][12]$", name):
            tensor = tensor.swapaxes(-1, -2)
        if name.endswith("time_decay") and shape.version < 6:
            tensor = -np.exp(tensor) if shape.version == 4 else np.exp(-np.exp(tensor))
        if ".att.x_" not in name:
            stored[name] = tensor
        elif name.endswith("x_r"):
            stored[f"{name}wkvag"] = np.concatenate([tensors[name[:-1] + letter] for letter in "rwkvag"])
    return stored


def write_vocabulary(path: Path, size: int) -> None:
    """The start of the World vocabulary, which leaves out token 0."""
    world = Path(str(distribution("rwkv").locate_file(f"rwkv/{VOCABULARY_FILE}")))
    path.write_bytes(b"".join(world.read_bytes().splitlines(keepends=True)[: size - 1]))


def write_gguf(path: Path, shape: Shape, tensors: Tensors, outtype: str, halve_every: int = 0) -> None:
    """Version 6 or 7, through llama.cpp's converter."""
    config = {
        "architectures": [f"Rwkv{shape.version}ForCausalLM"],
        "vocab_size": shape.vocabulary,
        "hidden_size": shape.width,
        "intermediate_size": shape.hidden,
        "num_hidden_layers": shape.layers,
        "head_size": shape.head_size,
        "layer_norm_epsilon": 1e-5,
        "rescale_every": halve_every,
        "lora_rank_decay": _RANKS["w"],
        "lora_rank_iclr": _RANKS["a"],
        "lora_rank_value_residual_mix": _RANKS["v"],
        "lora_rank_gate": _RANKS["g"],
    }
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        folder = Path(scratch)
        (folder / "config.json").write_text(json.dumps(config))
        write_vocabulary(folder / VOCABULARY_FILE, shape.vocabulary)
        named = {_hub_name(name, shape.version): tensor for name, tensor in tensors.items()}
        save_file(named, folder / "model.safetensors")
        llamacpp.convert(folder, path, outtype)


def _hub_name(name: str, version: int) -> str:
    root = "rwkv." if version == 6 else "model."
    changes = {"emb.": "embeddings.", ".att.": ".attention.", ".ffn.": ".feed_forward."}
    changes["blocks.0.ln0"] = "blocks.0.pre_ln" if version == 6 else "pre_ln"
    for old, new in changes.items():
        name = name.replace(old, new)
    return name if name == "head.weight" else root + name

"""Reads a LoRA adapter: a folder as PEFT saves it, or a GGUF file from llama.cpp's converter."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np

from edge.errors import ModelError, UnsupportedError
from edge.formats.checkpoint import Tensor
from edge.formats.file_names import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from edge.formats.files import read_json
from edge.formats.floats import FLOAT_TYPES, widen
from edge.formats.gguf import read_gguf
from edge.formats.safetensors import read_tensors

# Keys of adapter_config.json that, when set, make it something other than W + scale * B A.
_VARIANTS = {
    "use_dora": "DoRA",
    "modules_to_save": "modules that were trained whole",
    "trainable_token_indices": "tokens that were trained whole",
    "alora_invocation_tokens": "activated LoRA",
    "invocation_string": "activated LoRA",
    "target_parameters": "LoRA on experts or other bare parameters",
    "lora_bias": "LoRA with biases",
    "layer_replication": "repeated layers",
    "use_qalora": "QA-LoRA",
    "use_bdlora": "block-diagonal LoRA",
    "arrow_config": "Arrow routing",
    "kasa_config": "KaSA",
    "monteclora_config": "MonteCLoRA",
}
# These initialisations change the base's weights, so the adapter is right only on that changed base.
_CHANGING_THE_BASE = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
_PEFT_NAME = re.compile(r"(.+)\.lora_(?:([AB])\.weight|embedding_([AB]))")
_GGUF_NAME = re.compile(r"(.+)\.weight\.lora_([ab])")

_Rank = Annotated[int, msgspec.Meta(ge=1)]
_Alpha = Annotated[float, msgspec.Meta(ge=-(2**30), le=2**30)]


class Factors(NamedTuple):
    """A matrix W becomes W + scale * B A."""

    a: Tensor  # [rank, inputs]. An embedding's inputs are the tokens
    b: Tensor  # [outputs, rank]
    scale: float


@dataclass(frozen=True)
class Adapter:
    format: Literal["peft", "gguf"]
    path: Path
    factors: dict[str, Factors]  # by the matrix's name in this format, without ".weight"
    base: str | None  # the model that it says it was trained on
    architecture: str | None = None  # only GGUF tells
    every_layer: bool = False  # its config says that what it adapts in one layer, it adapts in all


class _Config(msgspec.Struct):
    """The defaults are PEFT's."""

    r: _Rank = 8
    lora_alpha: _Alpha = 8
    use_rslora: bool | None = None
    rank_pattern: dict[str, _Rank] | None = None
    alpha_pattern: dict[str, _Alpha] | None = None
    base_model_name_or_path: str | None = None
    target_modules: list[str] | str | None = None


def read_adapter(path: Path) -> Adapter:
    if path.name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS) and path.is_file():
        raise ModelError(f"{path} is only one file of an adapter; give its folder, {path.parent}")
    adapter = _read_peft(path) if path.is_dir() else _read_gguf(path)
    if not adapter.factors:
        raise ModelError(f"the adapter {path} has no tensors")
    return adapter


def _unsupported(path: Path, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"the adapter {path} has {what}, which Edge can't apply; merge it into its model, and load the result"
    )


def _read_peft(folder: Path) -> Adapter:
    settings = read_json(folder / ADAPTER_CONFIG)
    _refuse_variants(folder, settings)
    try:
        config = msgspec.convert(settings, _Config)
    except msgspec.ValidationError as error:
        raise ModelError(f"{folder / ADAPTER_CONFIG} is not valid: {error}") from error
    if not (folder / ADAPTER_WEIGHTS).exists() and (folder / "adapter_model.bin").exists():
        raise ModelError(
            f"{folder} has its weights in adapter_model.bin, a PyTorch checkpoint, which Edge doesn't read;"
            f" save the adapter again with PEFT, to get {ADAPTER_WEIGHTS}"
        )
    # PEFT saves an adapted embedding or head whole, beside its factors. Training leaves that copy as it was.
    tensors = {
        name.removeprefix("base_model.model."): tensor
        for name, tensor in read_tensors(folder / ADAPTER_WEIGHTS).items()
        if not name.endswith(("embed_tokens.base_layer.weight", "lm_head.base_layer.weight"))
    }
    factors = {}
    for module, a, b in _pairs(folder, tensors, _PEFT_NAME):
        rank = _by_pattern(folder, config.rank_pattern, module, config.r)
        alpha = _by_pattern(folder, config.alpha_pattern, module, config.lora_alpha)
        if rank != a.shape[0]:
            raise ModelError(
                f"the adapter {folder}: {a.name} has rank {a.shape[0]}, but {ADAPTER_CONFIG} says {rank}"
            )
        factors[module] = Factors(a, b, alpha / (math.sqrt(rank) if config.use_rslora else rank))
    targets = config.target_modules
    every_layer = (
        isinstance(targets, list)
        and not any(re.search(r"(^|\.)\d+(\.|$)", each) for each in targets)
        and settings.get("layers_to_transform") is None
        and not settings.get("exclude_modules")
    )
    return Adapter("peft", folder, factors, config.base_model_name_or_path, every_layer=every_layer)


def _refuse_variants(folder: Path, settings: dict[str, Any]) -> None:
    if (kind := settings.get("peft_type")) != "LORA":
        raise UnsupportedError(f"the adapter {folder} has the peft_type {kind!r}; Edge applies only 'LORA'")
    for key, what in _VARIANTS.items():
        if settings.get(key):
            raise _unsupported(folder, f"{what} ({key})")
    if settings.get("bias") not in (None, "none"):
        raise _unsupported(folder, "biases that were trained (bias)")
    if str(start := settings.get("init_lora_weights")).lower().startswith(_CHANGING_THE_BASE):
        raise _unsupported(folder, f"a base that {start} changed (init_lora_weights)")


def _by_pattern(folder: Path, patterns: Mapping[str, float] | None, module: str, default: float) -> float:
    """As in PEFT, the first regular expression that matches the end of the module's name wins."""
    for pattern, value in (patterns or {}).items():
        try:
            if re.fullmatch(rf"(?:.*\.)?(?:{pattern})", module):
                return value
        except re.error as error:
            raise ModelError(
                f"{folder / ADAPTER_CONFIG}: {pattern!r} is not a regular expression ({error.msg})"
            ) from error
    return default


def _read_gguf(path: Path) -> Adapter:
    checkpoint = read_gguf(path)
    metadata = checkpoint.metadata
    if metadata.get("general.type") != "adapter":
        raise ModelError(f"{path} is a model, not an adapter")
    if (kind := metadata.get("adapter.type")) != "lora":
        raise UnsupportedError(f"the adapter {path} has the adapter.type {kind!r}; Edge applies only 'lora'")
    if "adapter.alora.invocation_tokens" in metadata:
        raise _unsupported(path, "activated LoRA (adapter.alora.invocation_tokens)")
    alpha = metadata.get("adapter.lora.alpha", 0)
    if type(alpha) not in (int, float) or not abs(alpha) <= 2**30:
        raise ModelError(f"the adapter {path}: adapter.lora.alpha must be a number, not {alpha!r}")
    tensors = {name: _as_floats(tensor) for name, tensor in checkpoint.tensors.items()}
    if (a := tensors.get(name := "token_embd.weight.lora_a")) and len(a.shape) == 2 and a.type in FLOAT_TYPES:
        tensors[name] = transposed(a)  # GGUF keeps it with a row for each token
    factors = {
        module: Factors(a, b, alpha / a.shape[0] if alpha else 1.0)  # llama.cpp reads 0 as no scaling
        for module, a, b in _pairs(path, tensors, _GGUF_NAME)
    }
    base = metadata.get("general.base_model.0.repo_url")
    name_on_hub = "/".join(base.split("/")[-2:]) if isinstance(base, str) else None
    return Adapter("gguf", path, factors, name_on_hub, checkpoint.architecture)


def _pairs(
    path: Path, tensors: Mapping[str, Tensor], pattern: re.Pattern[str]
) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each adapted matrix's name, with its A and its B."""
    found: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        if re.search(r"\.experts\.|_exps\.", name):
            raise _unsupported(path, f"LoRA on experts (tensor {tensor.name})")
        if not (match := pattern.fullmatch(name)):
            raise _unsupported(path, f"tensor {tensor.name}, not a factor of LoRA")
        if tensor.type not in FLOAT_TYPES or len(tensor.shape) != 2 or 0 in tensor.shape:
            raise _unsupported(path, f"tensor {tensor.name}, of {tensor.type} {tensor.shape}")
        found.setdefault(match[1], {})[match[match.lastindex or 0].upper()] = tensor
    for module, pair in found.items():
        if len(pair) < 2:
            raise ModelError(f"the adapter {path} has only factor {next(iter(pair))} of {module}")
        a, b = pair["A"], pair["B"]
        if a.shape[0] != b.shape[1]:
            raise ModelError(
                f"the adapter {path}: {module} has factors {b.shape} and {a.shape}, of two ranks"
            )
        yield module, a, b


def transposed(tensor: Tensor) -> Tensor:
    bits = FLOAT_TYPES[tensor.type].bits(tensor.data).reshape(tensor.shape)
    return Tensor(tensor.name, tensor.type, tensor.shape[::-1], bits.T.ravel().view(np.uint8))


def _as_floats(tensor: Tensor) -> Tensor:
    """Q8_0 is the one block type that the converter writes. Its values are exact in float32."""
    if tensor.type != "Q8_0":
        return tensor
    blocks = tensor.data.reshape(-1, 34)
    with np.errstate(invalid="ignore"):  # packing refuses what is not finite
        floats = widen(blocks[:, :2].copy(), "F16") * blocks[:, 2:].view(np.int8)
    return Tensor(tensor.name, "F32", tensor.shape, floats.ravel().view(np.uint8))

"""Fits a LoRA adapter to a packed model, and packs its factors for `Graph` to multiply by."""

import hashlib
import logging
import mmap
import re
from collections.abc import Iterator

import numpy as np

from edge.errors import ModelError, UnsupportedError
from edge.formats.adapter import Adapter, Factors, transposed
from edge.formats.blocks import Bytes
from edge.formats.checkpoint import Tensor
from edge.formats.file_names import TAG
from edge.formats.floats import FLOAT_TYPES
from edge.formats.pack import TILE_ROWS, pack_matrix
from edge.formats.packed import Packed, PackedWeight
from edge.models import ARCHITECTURES
from edge.models.adapter_targets import Indices, Target, Targets
from edge.models.ops import LowRank, PackedAdapter
from edge.models.recorder import LINE

log = logging.getLogger(__name__)


def pack_adapter(adapter: Adapter, packed: Packed) -> PackedAdapter:
    """The factors keep their float type. Zeros fill a rank up to whole tiles, and add nothing to a sum."""
    found = _fitted(adapter, packed)
    _warn_of_another_name(adapter, packed)
    pieces: list[Bytes] = []
    size = 0

    def add(tensor: Tensor) -> PackedWeight:
        nonlocal size
        data = np.concatenate(list(pack_matrix(tensor)))
        weight = PackedWeight(tensor.type, tensor.shape[0], tensor.shape[1], size, data.size)
        pieces.append(np.pad(data, (0, -data.size % LINE)))
        size += pieces[-1].size
        return weight

    updates = {}
    for name in dict.fromkeys([*packed.weights, "head"]):  # in the order in which a step reads them
        if name in found:
            (_, rows, columns), (a, b, scale) = found[name]
            outputs = len(rows) if name in ("embedding", "head") else packed.weights[name].rows
            a, b = transposed(_padded(transposed(a), columns, len(columns))), _padded(b, rows, outputs)
            updates[name] = LowRank(add(transposed(a) if name == "embedding" else a), add(b), scale)
    # A mapping starts at a page, so the core can use these bytes where they are.
    data = np.concatenate(pieces, out=np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8))
    return PackedAdapter(updates, data, hashlib.sha256(data.data).hexdigest())


def packed_size(adapter: Adapter) -> int:
    """About what `pack_adapter` will take, before the model is known."""
    size = 0
    for a, b, _ in adapter.factors.values():
        rank = a.shape[0]
        size += (a.data.size + b.data.size) // rank * (rank + -rank % TILE_ROWS)
    return size


def _padded(tensor: Tensor, rows: Indices, count: int) -> Tensor:
    """Those rows, with zeros up to `count` rows and to whole tiles of columns."""
    bits = FLOAT_TYPES[tensor.type].bits(tensor.data).reshape(tensor.shape)[rows]
    bits = np.pad(bits, ((0, count - len(rows)), (0, -tensor.shape[1] % TILE_ROWS)))
    return Tensor(tensor.name, tensor.type, bits.shape, bits.ravel().view(np.uint8))


def _fitted(adapter: Adapter, packed: Packed) -> dict[str, tuple[Target, Factors]]:
    """By the packed weight's name."""
    if packed.architecture.startswith("rwkv"):
        raise ModelError(f"{packed.name} is an RWKV model, and Edge applies adapters only to transformers")
    if adapter.architecture and _family(adapter.architecture) is not _family(packed.architecture):
        raise _misfit(
            adapter, packed, f"its architecture is {adapter.architecture}, not {packed.architecture}"
        )
    if adapter.architecture == "granitehybrid" and not packed.config["linear_heads"]:
        raise _misfit(adapter, packed, "its architecture is granitehybrid, and the model has no Mamba layers")
    targets = Targets(packed, adapter.format == "gguf")
    used = {module: each for module, each in adapter.factors.items() if not targets.is_unused(module)}
    if not used:
        raise _misfit(adapter, packed, "it adapts nothing that text passes through")
    found: dict[str, tuple[Target, Factors]] = {}
    for module, factors in used.items():
        for target in _choose(adapter, packed, module, targets.candidates(module)):
            if found.setdefault(target.weight, (target, factors))[0] is not target:
                raise ModelError(f"the adapter {adapter.path} adapts the matrix of {module} twice")
    kinds = {re.sub(r"\.\d+\.", ".0.", module, count=1) for module in used} if adapter.every_layer else ()
    if missing := [
        name for kind in sorted(kinds) for name in targets.in_every_layer(kind) if name not in used
    ]:
        raise _misfit(adapter, packed, f"it is for every layer, but has nothing for {missing[0]}")
    return found


def _choose(
    adapter: Adapter, packed: Packed, module: str, candidates: Iterator[list[Target]]
) -> list[Target]:
    a, b, _ = adapter.factors[module]
    shape, own = (b.shape[0], a.shape[1]), []
    for targets in candidates:
        own.append((sum(len(target.rows) for target in targets), len(targets[0].columns)))
        if own[-1] == shape:
            return targets
    if own:
        raise _misfit(adapter, packed, f"its {module} has shape {shape}, and the model's has {own[0]}")
    if module.endswith(("embed_tokens_per_layer", "per_layer_token_embd")):
        raise UnsupportedError(f"the adapter {adapter.path} adapts {module}, which Edge can't do")
    raise _misfit(adapter, packed, f"its tensor {a.name} matches no matrix of the model")


def _misfit(adapter: Adapter, packed: Packed, cause: str) -> ModelError:
    base = f". It was made for {adapter.base}" if adapter.base else ""
    return ModelError(f"the adapter {adapter.path} is not for {packed.name}: {cause}{base}")


def _family(architecture: str) -> object:
    """GGUF files call a Mistral a llama."""
    family = ARCHITECTURES.get(architecture)
    return ARCHITECTURES["llama"] if family is ARCHITECTURES["mistral"] else family


def _warn_of_another_name(adapter: Adapter, packed: Packed) -> None:
    """A model and its fine-tunes have the same shapes. Only names tell them apart, and files get renamed."""

    def plain(name: str) -> str:
        return re.sub(r"UNSLOTH|BNB|\dBIT|[^A-Z0-9]", "", TAG.sub("", name.upper()))

    on_hub = re.fullmatch(r"\w[\w.-]*/([\w.-]+)", adapter.base or "")
    if on_hub and not plain(packed.name).endswith(plain(on_hub[1])):
        log.warning(
            "the adapter %s was made for %s. It fits %s, but may answer badly if that is another model",
            *(adapter.path, adapter.base, packed.name),
        )

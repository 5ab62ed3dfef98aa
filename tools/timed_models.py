"""The model files that comparisons time, made on first use under build/."""

from pathlib import Path

from tools import llamacpp, random_model, random_rwkv

FOLDER = Path(__file__).parent.parent / "build" / "random-models"

QUANTS = ("Q4_0", "Q4_K_M", "Q8_0")
RWKV_7 = ("RWKV-7-0.4B-Q8_0", "RWKV-7-0.4B-Q4_0")


def model_file(hub_name: str, name: str) -> Path:
    """`name` is a quantisation of the hub's model, or else a shape, which gets random weights."""
    if name in QUANTS:
        return llamacpp.gguf_file(hub_name, name)
    path = FOLDER / f"{name}.{'bin' if name.startswith('RWKV-4') else 'gguf'}"
    if path.exists():
        return path
    FOLDER.mkdir(parents=True, exist_ok=True)
    if name in RWKV_7:
        base, _, quant = name.rpartition("-")
        return llamacpp.quantize(model_file(hub_name, base), path, quant)
    if name in random_model.SHAPES:
        random_model.write(path, random_model.SHAPES[name])
        return path
    shape = random_rwkv.SHAPES[name]
    if path.suffix == ".gguf":
        random_rwkv.write_gguf(path, shape, random_rwkv.checkpoint(shape), "f16")
        return path
    partial = path.with_suffix(".partial")
    random_rwkv.write_bin(partial, shape, random_rwkv.checkpoint(shape), half=True)
    return partial.replace(path)

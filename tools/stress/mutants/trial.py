"""One mutation: made from its number, then loaded and run."""

import re
import shutil
import traceback
from pathlib import Path
from random import Random
from typing import Any

import msgspec

import edge
from edge.formats.packed import Packed
from edge.store.prepare import prepare
from tools.fixtures.pictures import noise
from tools.stress.mutants.changes import CHANGES
from tools.stress.small_models import STREAMED, STREAMED_MB

# What a model is counted as: that of the first pattern that is found in its file's name.
_KINDS = {
    "-encoding": "encoders",
    "-seeing|-chatting": "models that see",
    "streamed": "experts from disk",
    "gemma4": "Gemma 4",
    r"qwen3\.5|delta_net": "Qwen3.5",
    "granite4-h": "Mamba-2",
    "moe|experts": "other experts",
    "": "other families",
}


class Mutant(msgspec.Struct):
    format: str
    kind: str
    change: str
    path: str
    keywords: dict[str, Any]


def make(number: int, originals: Path, folder: Path) -> Mutant:
    random, format = Random(number), list(CHANGES)[number % len(CHANGES)]
    original = random.choice(
        sorted(each for each in originals.iterdir() if format in (_format(each), "packed"))
    )
    path = folder / original.name
    (shutil.copytree if original.is_dir() else shutil.copyfile)(original, path)
    keywords: dict[str, Any] = {
        "quant": None
        if original.name.startswith("q4")
        else random.choice((None, None, "F16", "Q4_0", "Q5_1")),
        "kv": random.choice(("f16", "q8")),
        "context": random.choice((None, 160)),
        "threads": 1 + random.randrange(2),
        "isa": edge.isas()[random.randrange(60) % len(edge.isas())],
        "tokenizer": "bytes" if original.suffix == ".bin" else None,
    }
    if original.name == STREAMED:
        keywords["experts_mb"] = STREAMED_MB
    target = path
    if original.name.startswith("mmproj-"):
        keywords["mmproj"], path = str(path), originals / original.stem.removeprefix("mmproj-")
    if format == "packed":
        target = _packed(path, keywords)
    change = random.choice(CHANGES[format])(random, target)
    kind = next(kind for pattern, kind in _KINDS.items() if re.search(pattern, original.name))
    return Mutant(format, kind, f"{original.name}: {change}", str(path), keywords)


def _packed(path: Path, keywords: dict[str, Any]) -> Path:
    """The tower's packed file if the keywords name one, and otherwise the model's."""
    if "mmproj" not in keywords:
        return prepare(path, keywords["quant"], keywords["tokenizer"]).path
    with edge.load(path, gpu="off", **keywords) as model:
        assert model.vision
        return model.vision.tower.engine.packed.path


def _format(path: Path) -> str:
    return "safetensors" if path.is_dir() else {".gguf": "gguf", ".bin": "rwkv"}[path.suffix]


def outcome(mutant: Mutant) -> str:
    """Either "ran", "refused", or the traceback of an error that is not Edge's."""
    try:
        with edge.load(mutant.path, engine="native", gpu="off", cache_mb=8, **mutant.keywords) as model:
            if model.encodes:
                _encode(model)
                return "ran"
            if model.sees:
                model.generate(
                    [{"role": "user", "content": "hi", "images": [noise(24, 24, 0)]}], max_tokens=2
                )
            vocabulary = model.engine.vocabulary
            model.logits([(vocabulary - 1 - 7 * i) % vocabulary for i in range(min(70, model.context))])
            model.generate("abc, de é", max_tokens=3)
            model.generate([0], max_tokens=3, temperature=1, top_k=9, top_p=0.9, repeat_penalty=1.1, seed=1)
            if isinstance(model.packed, Packed) and model.packed.text.template:
                model.generate(
                    [{"role": "user", "content": "hi"}], max_tokens=2, logprobs=True, top_logprobs=2
                )
    except edge.EdgeError:
        return "refused"
    except KeyboardInterrupt:
        raise
    except BaseException:  # a panic in a Rust library is no Exception
        return traceback.format_exc()
    return "ran"


def _encode(model: edge.Model) -> None:
    texts = ["abc, de é", "", "a block " * 70]
    if model.require_encoder().scores:
        model.rerank("a name", texts, truncate=True)
    else:
        model.embed(texts, truncate=True)

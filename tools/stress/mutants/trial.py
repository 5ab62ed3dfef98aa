"""One mutation: made from its number, then loaded and run."""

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

_SUFFIXES = {"gguf": (".gguf",), "safetensors": ("",), "rwkv": (".bin",), "packed": (".gguf", "", ".bin")}


class Mutant(msgspec.Struct):
    format: str
    change: str
    path: str
    keywords: dict[str, Any]


def make(number: int, originals: Path, folder: Path) -> Mutant:
    random, format = Random(number), list(CHANGES)[number % len(CHANGES)]
    original = random.choice(sorted(each for each in originals.iterdir() if each.suffix in _SUFFIXES[format]))
    path = folder / original.name
    (shutil.copytree if original.is_dir() else shutil.copyfile)(original, path)
    keywords: dict[str, Any] = {
        "quant": None
        if original.name.startswith("q4")
        else random.choice((None, None, "F16", "Q4_0", "Q5_1")),
        "kv": random.choice(("f16", "q8")),
        "context": random.choice((None, 96)),
        "threads": 1 + random.randrange(2),
        "isa": edge.isas()[random.randrange(60) % len(edge.isas())],
        "tokenizer": "bytes" if original.suffix == ".bin" else None,
    }
    target = prepare(path, keywords["quant"], keywords["tokenizer"]).path if format == "packed" else path
    change = random.choice(CHANGES[format])(random, target)
    if original.name.startswith("mmproj-"):
        keywords["mmproj"], path = str(path), originals / original.stem.removeprefix("mmproj-")
    return Mutant(format, f"{original.name}: {change}", str(path), keywords)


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

"""SmolVLM on a photograph: how near its logits are to transformers', and how soon its first token comes.

Edge and llama.cpp get the same Q8_0 files, the same tokens, and the same tile of 512 by 512 pixels.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from PIL import Image

import edge
from edge.bench.stats import Stats
from edge.store.hub import hub_folder
from edge.util.table import table
from tools.fixtures import llamacpp
from tools.fixtures.llamacpp_vision import Peer
from tools.fixtures.oracles import Logits, mean_kl
from tools.fixtures.pictures import colour_variants, grey_variants, photograph, saved
from tools.fixtures.real_models import SMOLVLM

SIDE = 512
QUESTION, SECOND_QUESTION = "Describe this image.", "What is the headline?"
# Model-written. Logits are compared at each of its tokens.
DESCRIPTION = (
    "The image is the front page of The New York Times. Its headline reads MEN WALK ON MOON, and a smaller"
    " one below says that astronauts land on a plain, collect rocks and plant a flag. The page is black and"
    " white, with several columns of text. Two photographs near the middle show the surface of the moon and"
    " a figure in a space suit. The paper is old, and the date at the top is July 21, 1969."
)


def square(image: Image.Image, box: tuple[float, float, float, float] | None = None) -> Image.Image:
    return image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.LANCZOS, box)


def asking(image: object, text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text, "images": [image]}]


def chat_about(image: Image.Image) -> list[dict[str, Any]]:
    return [*asking(image, QUESTION), {"role": "assistant", "content": DESCRIPTION}]


def reference_logits(images: list[Image.Image]) -> tuple[list[int], list[Logits]]:
    """The tokens and the logits of `chat_about`, from transformers' own processor and model, in float32."""
    import torch
    import transformers

    folder = hub_folder(SMOLVLM)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    resizer = transformers.Idefics3ImageProcessorPil(
        do_resize=False, do_image_splitting=False, max_image_size={"longest_edge": SIDE}
    )
    processor = transformers.Idefics3Processor(resizer, tokenizer, image_seq_len=64)
    messages = chat_about(images[0])
    messages[0] = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}
    text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    inputs = [processor(text=text, images=[image], return_tensors="pt") for image in images]
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = [model(**each, use_cache=False).logits[0].numpy() for each in inputs]
    return inputs[0]["input_ids"][0].tolist(), logits


def around_image(model: edge.Model, tokens: list[int]) -> tuple[list[int], list[int]]:
    [placeholder] = model.tokenize("<image>", special=True)
    start = tokens.index(placeholder)
    return tokens[:start], tokens[start + tokens.count(placeholder) :]


def quality(files: tuple[Path, Path], threads: int) -> str:
    """One picture's figure is noisy, so this takes the photograph and each of its four corners."""
    whole = Image.open(photograph())
    width, height = whole.size
    corners = [(x, y, x + 0.8 * width, y + 0.8 * height) for x in (0, width / 5) for y in (0, height / 5)]
    images = [square(whole, box) for box in (None, *corners)]
    tokens, expected = reference_logits(images)
    results = {}
    for kv in ("q8", "f16"):
        with edge.load(files[0], mmproj=files[1], threads=threads, kv=kv) as model:
            before, after = around_image(model, tokens)
            results[f"Edge, with kv {kv}"] = [
                model.logits(chat_about(each))[-len(after) :] for each in images
            ]
    for flash in (True, False):
        peer = Peer(*files, threads, flash, logits_all=True)
        name = "llama.cpp" + ", without flash attention" * (not flash)
        results[name] = [peer.read(before, image, after) for image in images]
    expected = [each[-len(after) :] for each in expected]
    rows = [[name, f"{mean_kl(expected, each):.5f}"] for name, each in results.items()]
    return table(["engine", f"mean KL over {len(images) * len(after)} tokens"], rows)


def seconds(work: Callable[[], object]) -> float:
    started = perf_counter()
    work()
    return perf_counter() - started


def speed(files: tuple[Path, Path], image: Image.Image, threads: int, repeats: int) -> str:
    """Each round's file differs in a comment, so no cache knows it. Only Edge has to decode it."""
    with edge.load(files[0], mmproj=files[1], threads=threads, disk_cache_mb=0) as model:
        before, after = around_image(model, model.encode(asking(image, QUESTION)))
        peers = [partial(Peer(*files, threads, flash).read, before, image, after) for flash in (True, False)]
        peer, rounds = min(peers, key=seconds), []
        for number in range(repeats + 1):
            file = saved(image, "JPEG", comment=str(number))
            first, second = (
                seconds(partial(model.generate, asking(file, text), max_tokens=1))
                for text in (QUESTION, SECOND_QUESTION)
            )
            rounds.append((first, second, seconds(peer)))
    rows = [
        [
            name,
            f"{Stats.of(each[at] for each in rounds[1:]).median:.3f}",
            f"{Stats.of(each[2] / each[at] for each in rounds[1:]):.2f}",
        ]
        for at, name in enumerate(("Edge, a new image", "Edge, a second question", "llama.cpp, a new image"))
    ]
    return table(["first token", "seconds", "times sooner than llama.cpp"], rows)


def variants() -> str:
    clean = Image.open(photograph()).convert("RGB")
    files = {"clean": saved(clean)} | colour_variants(clean) | grey_variants(clean)
    with edge.load(SMOLVLM) as model:
        rows = [[name, model.generate(asking(file, SECOND_QUESTION)).text] for name, file in files.items()]
    return table(["file", SECOND_QUESTION], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--rows", nargs="+", choices=(every := ["quality", "speed", "variants"]), default=every
    )
    args = parser.parse_args()
    llamacpp.use_tuned_vision_library()
    pair, tile = (
        (llamacpp.gguf_file(SMOLVLM, "Q8_0"), llamacpp.mmproj_file(SMOLVLM)),
        square(Image.open(photograph())),
    )
    parts = {
        "quality": partial(quality, pair, args.threads),
        "speed": partial(speed, pair, tile, args.threads, args.repeats),
        "variants": partial(variants),
    }
    for row in args.rows:
        print(parts[row](), end="\n\n", flush=True)

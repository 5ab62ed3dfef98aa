"""What is asked of the fleet, with the answers that the models give in this process."""

from collections.abc import Iterator
from random import Random
from typing import Any, NamedTuple

import edge
from edge.bench.prompts import PROSE
from tools.fixtures.pictures import noise, saved

_QUESTION = "What is this?"
_FORM = {"regex": "[a-z]{24}", "max_tokens": 32}  # without it, a random model may have nothing to say


class Generation(NamedTuple):
    kind: str
    prompt: Any
    options: dict[str, Any]
    expected: edge.Reply


class Encoding(NamedTuple):
    kind: str
    model: str
    query: str | None  # None to embed the texts
    texts: list[str]
    expected: list[Any]


class Rule(NamedTuple):
    kind: str
    config: dict[str, Any]  # without its topics
    answers: dict[bytes, bytes]  # by payload


Case = Generation | Encoding


def cases_of(name: str, model: edge.Model, count: int, tokens: int) -> Iterator[Case]:
    """The replies are sampled, so one that is continued wrongly, or sent to the wrong client, differs."""
    for seed in range(count):
        text = PROSE[seed % len(PROSE)][:80]
        if model.encodes:
            yield _encoding(name, model, text, Random(seed))
            continue
        options: dict[str, Any] = {"max_tokens": tokens, "temperature": 0.9, "seed": seed, "ignore_eos": True}
        # Text that might begin a stop string is held back, which puts tokens and text out of step.
        if seed % 3 == 0:
            options["stop"] = " the end of it all"
        kind, prompt = (
            (f"{name}: image", _chat(text, _picture(seed)))
            if model.sees and seed % 2
            else (f"{name}: text", text)
        )
        yield Generation(kind, prompt, options | {"model": name}, model.generate(prompt, **options))


def rule_of(name: str, model: edge.Model, count: int) -> Rule:
    """About a camera's frames if the model sees, and otherwise about a sensor's readings."""
    if model.sees:
        kind, prompt = "image", _QUESTION
        chats = {frame: _chat(_QUESTION, frame) for frame in map(_picture, range(count))}
    else:
        kind, prompt = "JSON", "{{ value_json.power }} W"
        chats = {b'{"power": %d}' % watts: _chat(f"{watts} W") for watts in range(0, 137 * count, 137)}
    options: dict[str, Any] = _FORM | {"reasoning": False} if model.reasons else _FORM
    answers = {payload: model.generate(chat, **options).text.encode() for payload, chat in chats.items()}
    return Rule(f"{name}: rule on {kind}", options | {"model": name, "prompt": prompt}, answers)


def _encoding(name: str, model: edge.Model, query: str, random: Random) -> Encoding:
    texts = [random.choice(PROSE)[: random.randint(1, 200)] for _ in range(random.choice((1, 3, 40)))]
    if model.require_encoder().scores:
        return Encoding(f"{name}: scores", name, query, texts, model.rerank(query, texts).tolist())
    return Encoding(f"{name}: vectors", name, None, texts, model.embed(texts).tolist())


def _picture(seed: int) -> bytes:
    return saved(noise(40 + seed, 30, seed), ("PNG", "JPEG", "WEBP")[seed % 3])


def _chat(text: str, *images: bytes) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text} | ({"images": list(images)} if images else {})]

"""Awkward text."""

import random

FRAGMENTS = [
    *"aZ09.,'\"<>|[]_-/\\ \t\n\r",
    *["  ", "\n\n", "    ", "\u00a0", "\u3000", "\u200d", "\x00", "\x7f", "\u00ad", "\uffff"],
    *[
        "the",
        " The",
        "'s",
        "'LL",
        " don't",
        "12345",
        " 3.14",
        "²",
        "٣",
        "Ⅷ",
        "def f(x):",
        "<|",
        "|>",
        "im_end",
    ],
    *["é", "e\u0301", "ß", "Привет", "你好", "한국어", "नमस्ते", "🙂", "👩‍👩‍👧", "Ġ"],
]


def texts(seed, count, extra=()):
    rng = random.Random(seed)
    return ["".join(rng.choices([*FRAGMENTS, *extra], k=rng.randint(1, 24))) for _ in range(count)]

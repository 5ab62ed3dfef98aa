"""Scales small pieces of work up to a layer of SmolLM2-360M's shape. Every figure is cycles for one token."""

from collections.abc import Callable
from typing import NamedTuple

from tools.bench.mca.drivers import Piece

WIDTH, HIDDEN, KV_HEADS, HEAD = 960, 2560, 5, 64  # as in piece.h
PREFILL = 128  # tokens in a step

_ROWS = 32
_SPAN = 512
_ATTENTION_TOKENS = 64  # the fewest for which llama.cpp's flash attention works in tiles
_REST_TOKENS = 16


class Engine(NamedTuple):
    cycles: Callable[[Piece], float]
    caches: tuple[str, ...]  # the attention variants to try; the fastest counts
    quantises_in_products: bool  # or else in the rest of the layer


class Line(NamedTuple):
    fixed: float
    slope: float


def product(engine: Engine, layout: str, tokens: int, columns: int) -> Line:
    """Cycles as a line in the matrix's rows. The fixed part starts a step, or quantises the input."""
    return _line(lambda rows: engine.cycles(Piece("product", layout, tokens, columns, rows)) / tokens, _ROWS)


def attention(engine: Engine, tokens: int, depth: int) -> float:
    tokens = min(tokens, _ATTENTION_TOKENS)

    def cost(cache: str) -> float:
        line = _line(lambda length: engine.cycles(Piece("attend", cache, tokens, length)) / tokens, _SPAN)
        return KV_HEADS * (line.fixed + line.slope * depth)

    return min(map(cost, engine.caches))


def rest(engine: Engine, tokens: int) -> float:
    tokens = min(tokens, _REST_TOKENS)
    return engine.cycles(Piece("rest", engine.caches[0], tokens)) / tokens


def layer(engine: Engine, layout: str, tokens: int, depth: int) -> float:
    total = attention(engine, tokens, depth) + rest(engine, tokens)
    kv = KV_HEADS * HEAD
    for columns, matrices in ((WIDTH, (WIDTH, kv, kv, WIDTH, HIDDEN, HIDDEN)), (HIDDEN, (WIDTH,))):
        line = product(engine, layout, tokens, columns)
        total += line.slope * sum(matrices) + engine.quantises_in_products * line.fixed * len(matrices)
    return total


def _line(cost: Callable[[int], float], step: int) -> Line:
    once, twice = cost(step), cost(2 * step)
    return Line(2 * once - twice, (twice - once) / step)

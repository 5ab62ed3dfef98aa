"""Scales small pieces of work up to a layer of a real model. Every figure is cycles for one token."""

from collections.abc import Callable
from typing import NamedTuple

from tools.bench.mca.drivers import Cycles, Piece

WIDTH, HIDDEN, KV_HEADS, HEAD = 960, 2560, 5, 64  # SmolLM2-360M's, as in piece.h
MIXTURE_WIDTH, EXPERT_HIDDEN, CHOSEN = 1024, 512, 8  # Granite 3.1 1B-A400M's: a quarter of its experts
DELTA_WIDTH, DELTA_HEADS, DELTA_HEAD = 1024, 16, 128  # Qwen3.5-0.8B's
PREFILL = 128  # tokens in a step

_ROWS = 32
_COLUMNS = 1024  # whole units of every layout
_SPAN = 512
_ATTENTION_TOKENS = 64  # the fewest for which llama.cpp's flash attention works in tiles
_REST_TOKENS = 16


class Engine(NamedTuple):
    cycles: Cycles
    caches: tuple[str, ...]  # the attention variants to try; the fastest counts
    quantises_in_products: bool  # or else in the rest of the layer


class Line(NamedTuple):
    fixed: float
    slope: float


def product(engine: Engine, layout: str, tokens: int, columns: int, kind: str = "product") -> Line:
    """Cycles as a line in the matrix's rows. The fixed part starts a step, or quantises the input."""
    return _line(lambda rows: engine.cycles(Piece(kind, layout, tokens, columns, rows)) / tokens, _ROWS)


def multiply_add(engine: Engine, layout: str, tokens: int) -> float:
    """The cycles of one multiply-add in a tall matrix, where the product's fixed part is negligible."""
    return product(engine, layout, tokens, _COLUMNS).slope / _COLUMNS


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


def experts(engine: Engine, layout: str, tokens: int) -> float:
    """A layer's mixture of experts, in which each expert gets a quarter of the step's tokens."""
    total = engine.cycles(Piece("route", "-", few := min(tokens, _REST_TOKENS))) / few
    # Each is an input's width, the rows that it meets, and how many times it is quantised.
    for columns, rows, inputs in (
        (MIXTURE_WIDTH, 2 * EXPERT_HIDDEN, 2),
        (EXPERT_HIDDEN, MIXTURE_WIDTH, CHOSEN),
    ):
        if engine.quantises_in_products:
            line = product(engine, layout, tokens, columns, "experts")
            total += inputs * line.fixed
        else:  # Edge sorts the rows, which the piece "route" counts, and then uses its usual product
            line = product(engine, layout, -(-tokens // 4), columns)
        total += CHOSEN * rows * line.slope
    return total


def delta_rule(engine: Engine, tokens: int) -> float:
    """A gated DeltaNet without its matrix products."""
    tokens = min(tokens, _REST_TOKENS)
    return DELTA_HEADS * engine.cycles(Piece("delta", "-", tokens)) / tokens


def delta_net(engine: Engine, layout: str, tokens: int) -> float:
    total, inner = delta_rule(engine, tokens), DELTA_HEADS * DELTA_HEAD
    for columns, rows, inputs in ((DELTA_WIDTH, 4 * inner + 2 * DELTA_HEADS, 2), (inner, DELTA_WIDTH, 1)):
        line = product(engine, layout, tokens, columns)
        total += line.slope * rows + engine.quantises_in_products * line.fixed * inputs
    return total


def _line(cost: Callable[[int], float], step: int) -> Line:
    once, twice = cost(step), cost(2 * step)
    return Line(2 * once - twice, (twice - once) / step)

"""Rotary positions. Each kind of scaling comes down to a divisor for each frequency, and a magnitude.

The arithmetic is decimal, since libm's results vary by machine.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext
from typing import Any

from edge.models.graph import Graph, Value
from edge.models.source import Source
from edge.models.tensors import values

_EXACT = Context(prec=30)
_TURN = Decimal(math.tau)
_STILL = 2.0**40  # a divisor that stops a pair from rotating at all
_SLOW = Decimal.from_float(1 / 4096)  # radians a position


def angles(graph: Graph, rope: dict[str, Any], axes: Sequence[int] = ()) -> Value:
    """LongRope's choice follows the context, not the prompt, so that a token's logits never change."""
    return graph.angles(_radians(graph, rope), rope["magnitude"], axes)


def grid_angles(graph: Graph, base: float, head_size: int, axes: tuple[int, int]) -> Value:
    """A vision tower's rope. Half of the pairs turn along each of the two axes."""
    with localcontext(_EXACT):
        radians = _frequencies(Decimal(base), head_size // 4)
    return graph.angles(2 * radians, axes=[axis for axis in axes for _ in radians])


def steady_gains(graph: Graph, rope: dict[str, Any], head_size: int) -> list[float]:
    """For each value of a head: the rope's magnitude if it hardly rotates, and 0 if it does."""
    pairs = [rope["magnitude"] * (each < _SLOW) for each in _radians(graph, rope)]
    return 2 * pairs + [1.0] * (head_size - 2 * len(pairs))


def _radians(graph: Graph, rope: dict[str, Any]) -> list[Decimal]:
    long = graph.context > rope.get("long_beyond", math.inf)
    divisors = rope["long_divisors" if long else "divisors"]
    with localcontext(_EXACT):
        plain = _frequencies(Decimal(rope["base"]), len(divisors))
        return [each / Decimal(divisor) for each, divisor in zip(plain, divisors, strict=True)]


def describe(source: Source, size: int, local: bool = False) -> dict[str, Any]:
    """The rope of a head's first `size` values. `local` asks for that of the sliding layers."""
    settings = _Settings(source, size // 2, local)
    if settings.kind not in _SCALINGS:
        raise source.unsupported(f"rope scaling of type {settings.kind!r}")
    with localcontext(_EXACT):
        return {"base": float(settings.base), "magnitude": 1.0} | _SCALINGS[settings.kind](settings)


def rotated(source: Source, head_size: int) -> int:
    """How many of a head's values are rotated."""
    places = ("rope_scaling.", "rope_parameters.", "")
    share = source.number("", source.first(*(f"{place}partial_rotary_factor" for place in places)), 1)
    size = source.count("rope.dimension_count", "", int(head_size * share) or 1)
    if size > head_size or size % 2:
        raise source.error(f"a rope can't turn {size} of a head's {head_size} values in pairs")
    return size


def _frequencies(base: Decimal, pairs: int) -> list[Decimal]:
    """In radians a position."""
    logarithm = base.ln()
    return [(logarithm * -i / pairs).exp() for i in range(pairs)]


class _Settings:
    """Finds a rope's settings in GGUF, in rope_scaling, or in transformers 5's rope_parameters."""

    def __init__(self, source: Source, pairs: int, local: bool) -> None:
        self.source, self.pairs = source, pairs
        holders = ("rope_scaling", "rope_parameters")
        for holder in holders:
            if not isinstance(source.setting("", holder, {}), dict):
                raise source.error(f"{holder} must be an object")
        if local:
            self._places = [f"{holder}.sliding_attention" for holder in holders]
            base = ("rope.freq_base_swa", source.first(self.key("rope_theta"), "rope_local_base_freq"))
        else:
            self._places = [holder + inner for holder in holders for inner in (".full_attention", "")]
            base = ("rope.freq_base", source.first(self.key("rope_theta"), "rope_theta"))
        self.base = Decimal(source.number(*base, 10_000))
        if self.base <= 1:
            raise source.error(f"the rope's base must be above 1, not {self.base}")
        self.kind = "none" if local and source.is_gguf else self._kind()

    def _kind(self) -> str:
        source = self.source
        # GGUF may show the kind only by its tensors, and the oldest files only by a factor.
        if source.has("rope_freqs.weight", ""):
            return "table"
        if source.has("rope_factors_long.weight", "") or source.setting("", self.key("long_factor")):
            return "longrope"  # the first Phi-3 configs call it "su" or "yarn"
        default = "linear" if source.is_gguf else "default"
        return str(source.setting("rope.scaling.type", self.key("rope_type", "type"), default))

    def key(self, *names: str) -> str:
        return self.source.first(*(f"{place}.{name}" for place in self._places for name in names))

    def get(self, gguf: str, config: str, default: Any = None) -> Any:
        return self.source.setting(f"rope.scaling.{gguf}", self.key(config), default)

    def number(self, gguf: str, config: str, default: float | Decimal | None = None) -> Decimal:
        fallback = None if default is None else float(default)
        return Decimal(self.source.number(f"rope.scaling.{gguf}", self.key(config), fallback))

    def contexts(self) -> tuple[int, Decimal]:
        """The length of the first training, and by how many times it was extended."""
        name = "original_max_position_embeddings"
        full = self.source.count("context_length", "max_position_embeddings")
        key = self.source.first(name, self.key(name))
        original = self.source.count("rope.scaling.original_context_length", key, full)
        if original == 1:
            raise self.source.error("the rope's original context must be longer than one token")
        return original, self.number("factor", "factor", full / original)

    def divisors(self, tensor: str, config: str) -> list[float]:
        if self.source.is_gguf:
            name, found = tensor, values(self.source.tensor(tensor, "", self.pairs)).clip(max=_STILL).tolist()
        else:
            name, found = self.key(config), self.get("", config)
        if not isinstance(found, list) or len(found) != self.pairs:
            raise self.source.error(f"{name} must be a list of {self.pairs} numbers")
        return [self.source.positive(f"each value of {name}", each) for each in found]


def _plain(settings: _Settings) -> dict[str, Any]:
    return {"divisors": [1.0] * settings.pairs}


def _linear(settings: _Settings) -> dict[str, Any]:
    source = settings.source
    key = "rope.scaling.factor" if settings.get("factor", "") is not None else "rope.scale_linear"
    if source.is_gguf and not source.setting(key, ""):
        return _plain(settings)
    return {"divisors": [source.number(key, settings.key("factor"))] * settings.pairs}


def _proportional(settings: _Settings) -> dict[str, Any]:
    """Only the fastest pairs rotate, at the frequencies that they have in a rope over the whole head."""
    rotating = int(settings.number("", "partial_rotary_factor", 1) * settings.pairs)
    factor = float(settings.number("", "factor", 1))
    return {"divisors": [factor if i < rotating else _STILL for i in range(settings.pairs)]}


def _table(settings: _Settings) -> dict[str, Any]:
    return {"divisors": settings.divisors("rope_freqs.weight", "")}


def _blend(factor: Decimal, share: Decimal) -> float:
    """The divisor of a frequency of which `share` is slowed by `factor`, and the rest is left alone."""
    share = min(max(share, Decimal(0)), Decimal(1))
    return float(1 / (1 - share + share / factor))


def _llama3(settings: _Settings) -> dict[str, Any]:
    """Pairs that turn few times in the original context are slowed."""
    original, factor = settings.contexts()
    few, many = settings.number("", "low_freq_factor"), settings.number("", "high_freq_factor")
    turns = [original * each / _TURN for each in _frequencies(settings.base, settings.pairs)]
    shares = [(many - each) / (many - few) if many > few else Decimal(each < few) for each in turns]
    return {"divisors": [_blend(factor, share) for share in shares]}


def _yarn(settings: _Settings) -> dict[str, Any]:
    """Like llama3's scaling, but ramped over the pairs' indices, and with sharper attention."""
    for key, usual in (("yarn_ext_factor", 1), ("yarn_log_multiplier", 0)):
        if settings.get(key, "", usual) != usual:
            raise settings.source.unsupported(f"YaRN with a {key}")
    original, factor = settings.contexts()

    def pair_that_turns(times: Decimal) -> Decimal:
        return settings.pairs * (original / (times * _TURN)).ln() / settings.base.ln()

    first = pair_that_turns(settings.number("yarn_beta_fast", "beta_fast", 32))
    last = pair_that_turns(settings.number("yarn_beta_slow", "beta_slow", 1))
    if settings.get("yarn_truncate", "truncate", True):
        first, last = Decimal(math.floor(first)), Decimal(math.ceil(last))
    first, last = max(first, Decimal(0)), min(last, Decimal(2 * settings.pairs - 1))
    span = last - first or Decimal("0.001")
    return {
        "divisors": [_blend(factor, (i - first) / span) for i in range(settings.pairs)],
        "magnitude": float(_yarn_magnitude(settings, factor) * settings.number("attn_factor", "", 1)),
    }


def _yarn_magnitude(settings: _Settings, factor: Decimal) -> Decimal:
    growth = max(factor.ln(), Decimal(0)) / 10
    usual = 1 + growth
    if settings.get("", "mscale") and settings.get("", "mscale_all_dim"):
        above, below = (1 + growth * settings.number("", key) for key in ("mscale", "mscale_all_dim"))
        usual = above / below
    given = settings.number("yarn_attn_factor", "attention_factor", usual)
    # The converter also puts a config's attn_factor here. That is a correction below 1, and no magnitude;
    # transformers and llama.cpp both ignore it.
    return usual if settings.source.is_gguf and given < 1 else given


def _longrope(settings: _Settings) -> dict[str, Any]:
    original, factor = settings.contexts()
    usual = (1 + max(factor.ln(), Decimal(0)) / Decimal(original).ln()).sqrt()
    return {
        "divisors": settings.divisors("rope_factors_short.weight", "short_factor"),
        "long_divisors": settings.divisors("rope_factors_long.weight", "long_factor"),
        "long_beyond": original,
        "magnitude": float(settings.number("attn_factor", "attention_factor", usual)),
    }


_SCALINGS: dict[str, Callable[[_Settings], dict[str, Any]]] = {
    "default": _plain,
    "none": _plain,
    "dynamic": _plain,  # it starts to scale beyond the trained context, where Edge never goes
    "linear": _linear,
    "llama3": _llama3,
    "proportional": _proportional,
    "table": _table,  # how GGUF stores llama3 and proportional
    "yarn": _yarn,
    "longrope": _longrope,
}

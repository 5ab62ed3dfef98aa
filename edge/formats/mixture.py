"""Q4_K_M, the mixture in which most matrices are Q4_K, and those whose errors cost the most are Q6_K."""

from collections.abc import Mapping

from edge.formats.checkpoint import DRAFT_HEAD, Weight

NAME = "Q4_K_M"
# What stands in for each type where a row is not a whole number of its blocks of 256 columns.
FALLBACKS = {"Q4_K": "Q5_0", "Q6_K": "Q8_0"}

_EMBEDDINGS = ("embedding", "per_layer_embedding")


def mixture(weights: Mapping[str, Weight]) -> dict[str, str]:
    """Each weight's type, if its shape allows. It goes by Edge's names, so every format gets the same."""
    layers: dict[str, list[str]] = {"v": [], "down": []}
    parts = {name: (name.partition(".")[0], _promoted_part(name, weights)) for name in weights}
    for layer, part in dict.fromkeys(parts.values()):
        if part:
            layers[part].append(layer)
    promoted = {(layer, part) for part, having in layers.items() for layer in _half_of(having)}

    def choose(name: str) -> str:
        if name in _EMBEDDINGS:  # tied, it is also the output matrix
            return "Q4_K" if "head" in weights else "Q6_K"
        if name == "head" or parts[name] in promoted:
            return "Q6_K"
        return "Q8_0" if weights[name].sensitive else "Q4_K"

    return {name: choose(name) for name in weights}


def _promoted_part(name: str, weights: Mapping[str, Weight]) -> str | None:
    """Attention's and DeltaNet's values, and every down projection of a transformer's layer, experts' too.

    Mamba (whose layers have a `skip`) and RWKV use the same names, but their Q4_K_M files keep these at Q4_K.
    """
    layer, part = name.partition(".")[0], name.rpartition(".")[2]
    if name.startswith(DRAFT_HEAD):  # or it would move the others' shares
        return None
    if part == "v" and f"{layer}.attention_norm" in weights and f"{layer}.skip" not in weights:
        return "v"
    if part in ("down", "shared_down") and f"{layer}.time_norm.weight" not in weights:
        return "down"
    return None


def _half_of(layers: list[str]) -> list[str]:
    """The first and last eighth, and every third layer between them, as in other programs' Q4_K_M files."""
    start, end = len(layers) // 8, 7 * len(layers) // 8
    return layers[:start] + layers[start + 2 : end : 3] + layers[end:]

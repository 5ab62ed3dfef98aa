"""Vision towers, one file for each family. They turn an image into vectors that stand in a prompt for tokens.

A family's `build` records the transformer over an image's patches. Its `merged` joins the states of
neighbouring patches, and `build_projector` records what makes the language model's input of those.
"""

from types import ModuleType

from edge.errors import UnsupportedError
from edge.formats.checkpoint import Checkpoint, Description
from edge.formats.packed import Packed
from edge.models import recording
from edge.models.graph import Graph
from edge.models.vision import gemma4, qwen3_5, smolvlm

# By an mmproj file's projector type and by config.json's model_type.
TOWERS: dict[str, ModuleType] = {
    "gemma4": gemma4,
    "gemma4v": gemma4,
    "idefics3": smolvlm,
    "qwen3_5": qwen3_5,
    "qwen3_5_moe": qwen3_5,
    "qwen3vl_merger": qwen3_5,
    "smolvlm": smolvlm,
}
SEEING = {family.LANGUAGE_MODEL for family in TOWERS.values()}  # the architectures that may have a tower


def describe_tower(checkpoint: Checkpoint) -> Description:
    kind, keys = checkpoint.architecture, checkpoint.metadata
    if checkpoint.format == "gguf":
        kind = str(keys.get("clip.vision.projector_type") or keys.get("clip.projector_type"))
    if kind not in TOWERS:
        what = f"a vision tower of type {kind!r}" if kind != "None" else "no vision tower"
        raise UnsupportedError(f"{checkpoint.path} has {what}; Edge runs: {', '.join(TOWERS)}")
    description: Description = TOWERS[kind].describe(checkpoint)
    return description


def record_tower(packed: Packed, kv: str) -> tuple[Graph, Graph]:
    """The graphs of the transformer and of the projector."""
    family, config = TOWERS[packed.architecture], packed.config
    tower, projector = (Graph(packed.weights, kv, config["context"]) for _ in range(2))
    for graph, build in ((tower, family.build), (projector, family.build_projector)):
        with recording(graph, packed.architecture):
            graph.take_whole_sequences()
            build(graph, config)
    return tower, projector

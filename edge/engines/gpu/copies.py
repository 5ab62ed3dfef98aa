"""The memory that is held twice where the CPU can't use a GPU's buffers as they are."""

from collections.abc import Sequence
from pathlib import Path

from edge.config.phase import Phase
from edge.engines.gpu.arrange import Arrangement
from edge.engines.gpu.split import Placement
from edge.engines.memory import Copies
from edge.models.graph import Graph
from edge.models.ops import CACHES, Buffer


def copies_for(
    graph: Graph, path: Path, snapshot_bytes: int, placement: Placement, phases: Sequence[Phase]
) -> Copies:
    """Only what both sides use is copied.

    That is all of a layer that the phases run on different sides, and a KV cache that the CPU's layers read
    from one of the GPU's.
    """
    if placement.mapping == "shared" or graph.whole_sequences:  # an encoder has one phase, and keeps no cache
        return Copies()
    fewest = min(phase.gpu_layers for phase in phases)
    arrangement = Arrangement(graph, path, placement.layers, placement.gpu.max_buffer, False)
    weights = sum(each.size for held in arrangement.weight_buffers for each in held if each.layer > fewest)
    blocks = {Buffer.STATE: 1} | {  # of one sequence
        buffer: group.size(graph.context) // group.page_bytes
        for buffer, group in zip(CACHES, graph.cache_groups, strict=False)
        if group.page_bytes
    }
    per_sequence = sum(
        each.size * blocks[each.buffer] for each in arrangement.layer_buffers if each.last_reader > fewest
    )
    whole_sequence = sum(graph.block_bytes[buffer] * count for buffer, count in blocks.items())
    # The prefix cache's pages are in the same buffers.
    return Copies(weights + snapshot_bytes * per_sequence // whole_sequence, per_sequence)

"""What a `Graph` is recorded on: the list of operations, and the memory that they will need."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from edge._core import ffi, lib
from edge.errors import ModelError, UnsupportedError
from edge.formats.blocks import BLOCK_TYPES
from edge.formats.floats import FLOAT_TYPES
from edge.formats.packed import PackedWeight
from edge.models.allocation import place
from edge.models.cache_group import CacheGroup
from edge.models.ops import CACHES, Buffer, Op, PackedAdapter, Ref
from edge.protocol.limits import MAX_BATCH

LINE = 64  # bytes in a cache line


class Value(NamedTuple):
    """`width` floats for each row of a step."""

    ref: Ref
    width: int


class Cache(NamedTuple):
    """Where one layer's keys and values are in each page of the KV cache."""

    ref: Ref
    kv_heads: int
    head_size: int
    window: int


class ExpertLayer(NamedTuple):
    """Where one layer's experts lie in the packed file, one after another."""

    offset: int
    size: int  # bytes of one expert
    experts: int
    chosen: int  # by each token


class Recorder:
    """Call `finish` at the end. The core trusts its operations, so sizes that disagree are refused here."""

    def __init__(self, weights: Mapping[str, PackedWeight], kv: str, context: int) -> None:
        self.context = context
        self.weights = weights
        self.adapter: PackedAdapter | None = None
        self.ops: list[Op] = []
        self.constants = bytearray()
        self.head = 0  # the first operation of the output head, which quantises the hidden state
        self.hidden_state: Value | None = None  # the output head's input
        self.next_state: Value | None = None  # a draft head's next input, if that isn't its hidden state
        self.position_offset = 0  # a rope takes each row to be this much further on
        self.last_caches: dict[bool, Cache] = {}  # the last layer's of each kind, by whether it slides
        self.activation_bytes = 0
        self.logits_stride = 0  # bytes
        self.cache_groups = [CacheGroup(0)]  # a second one follows if any layer slides
        self.state_bytes = 0  # of one sequence
        self.bytes_per_token = 0  # of weights
        self.head_matrix: PackedWeight | None = None
        self.idle_expert_bytes = 0  # of the experts that a token doesn't choose
        self.expert_layers: list[ExpertLayer] = []
        self.lookup_tables: list[PackedWeight] = []  # embeddings of which a token reads only its own row
        self.max_rows = MAX_BATCH  # in one step
        self.whole_sequences = False  # each sequence is run in one step, and nothing of it is kept
        self.longest_run = 0  # of rows that need each other, and so can't be cut into chunks
        self._kv = getattr(lib, f"EDGE_KV_{kv.upper()}")
        self._layer = 0
        self._last_lookup = 0  # the index of the last embedding or angles, which the CPU always makes
        self._rows = self.max_rows  # that an activation must hold
        self._sizes: list[int] = []  # of the activations
        self._tables: dict[bytes, Ref] = {}
        self._writers: dict[Ref, int] = {}  # the index of the last operation that changed each
        self._quantised: dict[int, dict[tuple[Ref, bool], Op]] = {}  # matrix inputs, by what they follow

    @property
    def block_bytes(self) -> dict[int, int]:
        """By buffer, the size of a page of each KV cache, and of a sequence's recurrent state."""
        pages = zip(CACHES, (group.page_bytes for group in self.cache_groups), strict=False)
        return dict([*pages, (Buffer.STATE, self.state_bytes)])

    @property
    def log_bytes(self) -> int:
        """What a sequence needs beside its recurrent state, to take positions back."""
        recurrences = (op for op in self.ops if op.code == lib.EDGE_OP_RECURRENCE)
        return sum(lib.edge_log_bytes(ffi.new("edge_op *", op.fields())) for op in recurrences)

    @property
    def bytes_per_row(self) -> int:
        """Of an encoder's step: activations, and two copies each of the input vector and the hidden state."""
        assert self.hidden_state
        return self.activation_bytes // self.max_rows + 8 * (self.ops[0].width + self.hidden_state.width)

    def finish(self) -> None:
        ops = [each for i, op in enumerate(self.ops) for each in (op, *self._quantised.get(i, {}).values())]
        inputs = [op.refs[1] for op in ops if op.refs[0].buffer == Buffer.LOGITS][:1]
        self.head = next((i for i, op in enumerate(ops) if op.refs[0] in inputs), len(ops))
        self.ops, self.activation_bytes, placed = place(ops, self._sizes, self.block_bytes)
        self.hidden_state, self.next_state = (
            value and value._replace(ref=placed[value.ref]) for value in (self.hidden_state, self.next_state)
        )

    def take_whole_sequences(self) -> None:
        """Call it first, in an encoder. One step then holds a whole context.

        No later step reads a layer's keys and values, so all the layers share one part of the KV cache.
        """
        assert not self.ops
        self.whole_sequences, self.longest_run = True, self.context
        self.max_rows = self._rows = max(MAX_BATCH, self.context + -self.context % lib.EDGE_TILE)

    def layers(self, count: int) -> Iterator[int]:
        """Operations before this loop count as part of the first layer, and those after it of the last."""
        for self._layer in range(count):
            yield self._layer

    def _input(self, x: Value, weight: PackedWeight) -> Ref:
        """`x` is quantised right after it is made, once for all of a layer's matrices that read one form."""
        require_width(weight.columns, x)
        layout, key = layout_of(weight), (x.ref, weight.layout in FLOAT_TYPES)
        # A GPU quantises to another form, so the result must stay clear of the cuts between CPU and GPU.
        writer = max(self._writers[x.ref], self._last_lookup)
        if self.ops[writer].layer != self._layer:
            writer = len(self.ops) - 1
        inputs = self._quantised.setdefault(writer, {})
        if key not in inputs:
            refs = (self._reserve_input(layout, x.width), x.ref)
            inputs[key] = Op(lib.EDGE_OP_QUANTISE_INPUT, self._layer, layout, x.width, refs=refs)
        return inputs[key].refs[0]

    def _read(self, name: str) -> Ref:
        weight = self.weights[name]
        self.bytes_per_token += weight.size
        if weight in self.lookup_tables:
            self.lookup_tables.remove(weight)
        return Ref(offset=weight.offset)

    def _table(self, data: bytes) -> Ref:
        if data not in self._tables:
            self._tables[data] = Ref(Buffer.CONSTANTS, offset=len(self.constants))
            self.constants += data + bytes(-len(data) % LINE)
        return self._tables[data]

    def _value(self, width: int) -> Value:
        if width % lib.EDGE_TILE:
            raise UnsupportedError(
                f"a layer is {width} values wide; Edge needs a multiple of {lib.EDGE_TILE}"
            )
        # With an odd number of cache lines in a row, the rows don't all compete for the same cache sets.
        return Value(self._reserve((width // lib.EDGE_TILE | 1) * LINE, self._rows), width)

    def _reserve_input(self, layout: int, width: int) -> Ref:
        return self._reserve(lib.edge_input_bytes(layout, width), self._rows // lib.EDGE_QUAD)

    def _reserve(self, stride: int, count: int) -> Ref:
        self._sizes.append(stride * count)
        return Ref(Buffer.ACTIVATIONS, stride, len(self._sizes) - 1)

    def _emit(self, code: str, out: Value, *operands: Ref, **fields: float) -> Value:
        self._writers[out.ref] = len(self.ops)
        if code in ("EMBED", "ANGLES"):
            self._last_lookup = len(self.ops)
        opcode = getattr(lib, f"EDGE_OP_{code}")
        self.ops.append(Op(opcode, self._layer, width=out.width, refs=(out.ref, *operands), **fields))  # type: ignore[arg-type]
        return out


def require_width(width: int, *values: Value) -> None:
    for value in values:
        if value.width != width:
            raise ModelError(f"a layer of {value.width} values goes where {width} are needed")


def layout_of(weight: PackedWeight) -> int:
    """A matrix's layout, as the core numbers it, once its size has been checked."""
    layout: int = getattr(lib, f"EDGE_{weight.layout}")
    partial = weight.layout in BLOCK_TYPES and weight.columns % BLOCK_TYPES[weight.layout].columns
    if partial or weight.size < lib.edge_matrix_bytes(layout, weight.rows, weight.columns):
        raise ModelError(
            f"{weight.size} bytes don't hold {weight.rows} x {weight.columns} in {weight.layout}"
        )
    return layout

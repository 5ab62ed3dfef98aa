"""ARM core designs, by the implementer and part numbers that /proc/cpuinfo gives."""

from functools import partial
from typing import NamedTuple


class Design(NamedTuple):
    name: str
    # Rough instructions per cycle, relative to a Cortex-A53. It only ranks the clusters of one chip.
    ipc: float
    isa: str | None  # its best instruction set, used when the kernel lists no features
    in_order: bool


_little, _big = partial(Design, in_order=True), partial(Design, in_order=False)


_ARM = {
    # 32-bit only
    0xB76: _little("ARM1176", 0.4, None),
    0xC05: _little("Cortex-A5", 0.6, None),
    0xC07: _little("Cortex-A7", 0.8, None),
    0xC08: _little("Cortex-A8", 0.8, None),
    0xC09: _big("Cortex-A9", 1.0, None),
    0xC0D: _big("Cortex-A12", 1.3, None),
    0xC0E: _big("Cortex-A17", 1.3, None),
    0xC0F: _big("Cortex-A15", 1.5, None),
    0xD01: _little("Cortex-A32", 0.8, None),
    # 64-bit
    0xD02: _little("Cortex-A34", 0.8, "neon"),
    0xD03: _little("Cortex-A53", 1.0, "neon"),
    0xD04: _little("Cortex-A35", 0.8, "neon"),
    0xD05: _little("Cortex-A55", 1.2, "dotprod"),
    0xD06: _big("Cortex-A65", 1.4, "dotprod"),
    0xD07: _big("Cortex-A57", 1.8, "neon"),
    0xD08: _big("Cortex-A72", 2.0, "neon"),
    0xD09: _big("Cortex-A73", 1.9, "neon"),
    0xD0A: _big("Cortex-A75", 2.4, "dotprod"),
    0xD0B: _big("Cortex-A76", 3.2, "dotprod"),
    0xD0C: _big("Neoverse-N1", 3.3, "dotprod"),
    0xD0D: _big("Cortex-A77", 3.7, "dotprod"),
    0xD0E: _big("Cortex-A76AE", 3.2, "dotprod"),
    0xD14: _little("Cortex-R82AE", 1.2, "dotprod"),
    0xD15: _little("Cortex-R82", 1.2, "dotprod"),
    0xD40: _big("Neoverse-V1", 5.2, "i8mm"),
    0xD41: _big("Cortex-A78", 3.9, "dotprod"),
    0xD42: _big("Cortex-A78AE", 3.9, "dotprod"),
    0xD43: _big("Cortex-A65AE", 1.4, "dotprod"),
    0xD44: _big("Cortex-X1", 5.0, "dotprod"),
    0xD46: _little("Cortex-A510", 1.5, "i8mm"),
    0xD47: _big("Cortex-A710", 4.1, "i8mm"),
    0xD48: _big("Cortex-X2", 5.6, "i8mm"),
    0xD49: _big("Neoverse-N2", 4.2, "i8mm"),
    0xD4A: _big("Neoverse-E1", 1.4, "dotprod"),
    0xD4B: _big("Cortex-A78C", 3.9, "dotprod"),
    0xD4C: _big("Cortex-X1C", 5.0, "dotprod"),
    0xD4D: _big("Cortex-A715", 4.3, "i8mm"),
    0xD4E: _big("Cortex-X3", 6.0, "i8mm"),
    0xD4F: _big("Neoverse-V2", 6.0, "i8mm"),
    0xD80: _little("Cortex-A520", 1.6, "i8mm"),
    0xD81: _big("Cortex-A720", 4.5, "i8mm"),
    0xD82: _big("Cortex-X4", 6.6, "i8mm"),
    0xD83: _big("Neoverse-V3AE", 6.6, "i8mm"),
    0xD84: _big("Neoverse-V3", 6.6, "i8mm"),
    0xD85: _big("Cortex-X925", 8.0, "i8mm"),
    0xD87: _big("Cortex-A725", 4.8, "i8mm"),
    0xD88: _little("Cortex-A520AE", 1.6, "i8mm"),
    0xD89: _big("Cortex-A720AE", 4.5, "i8mm"),
    0xD8A: _little("C1-Nano", 1.7, "i8mm"),
    0xD8B: _big("C1-Pro", 5.1, "i8mm"),
    0xD8C: _big("C1-Ultra", 8.8, "i8mm"),
    0xD8E: _big("Neoverse-N3", 4.6, "i8mm"),
    0xD8F: _little("Cortex-A320", 1.1, "i8mm"),
    0xD90: _big("C1-Premium", 7.2, "i8mm"),
}

# Later Kryo cores give Arm's own numbers.
_QUALCOMM = {
    0x001: _big("Oryon", 7.0, "i8mm"),
    0x04D: _big("Krait", 1.2, None),
    0x06F: _big("Krait", 1.3, None),
    0x201: _big("Kryo Silver", 1.9, "neon"),
    0x205: _big("Kryo Gold", 2.0, "neon"),
    0x211: _big("Kryo Silver", 1.9, "neon"),
    0x800: _big("Kryo 2xx Gold", 1.9, "neon"),  # from the A73
    0x801: _little("Kryo 2xx Silver", 1.0, "neon"),  # A53
    0x802: _big("Kryo 3xx Gold", 2.4, "neon"),  # A75, but the Snapdragon 845 lacks dotprod
    0x803: _little("Kryo 3xx Silver", 1.2, "neon"),  # A55, likewise
    0x804: _big("Kryo 4xx Gold", 3.2, "dotprod"),  # A76
    0x805: _little("Kryo 4xx Silver", 1.2, "dotprod"),  # A55
    0xC00: _big("Falkor", 2.4, "neon"),
    0xC01: _big("Saphira", 2.6, "neon"),
}

_DESIGNS = {
    0x41: _ARM,
    0x42: {0x00F: _big("Brahma-B15", 1.5, None), 0x100: _little("Brahma-B53", 1.0, "neon")},
    0x48: {0xD01: _big("Kunpeng-920", 2.8, "dotprod")},
    0x4E: {
        0x000: _big("Denver", 2.0, "neon"),  # the Denvers reorder in firmware, and aren't little cores
        0x003: _big("Denver 2", 2.0, "neon"),
        0x004: _big("Carmel", 2.6, "neon"),
    },
    0x51: _QUALCOMM,
    0x53: {
        0x001: _big("Exynos M1", 2.1, "neon"),
        0x002: _big("Exynos M3", 3.2, "neon"),
        0x003: _big("Exynos M4", 3.6, "dotprod"),
        0x004: _big("Exynos M5", 3.9, "dotprod"),
    },
    0xC0: {0xAC3: _big("Ampere-1", 3.6, "i8mm")},
}


def design_of(core: str) -> Design | None:
    """`core` is as `Board.cores` has it: `0x41/0xd0b`. None for one that isn't known."""
    try:
        implementer, part = (int(number, 16) for number in core.split("/"))
    except ValueError:
        return None
    return _DESIGNS.get(implementer, {}).get(part)

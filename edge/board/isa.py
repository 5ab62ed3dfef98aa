"""The instruction sets that the core can use on this CPU."""

from itertools import count, takewhile
from typing import Any

from edge._core import ffi, lib
from edge.errors import SettingsError


def isas() -> list[str]:
    """From "scalar" to the fastest."""
    return [ffi.string(name).decode() for name in takewhile(bool, map(lib.edge_isa_name, count()))]


def kernels_for(isa: str) -> Any:
    names = isas()
    if isa not in names:
        raise SettingsError(f"isa {isa!r} can't be used on this CPU; choose from {', '.join(names)}")
    return lib.edge_isa_kernels(names.index(isa))

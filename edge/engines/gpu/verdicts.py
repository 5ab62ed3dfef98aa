"""What self-checks have found of one device, driver and set of kernels."""

from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from edge.board.gpus import Gpu
from edge.engines.gpu.variants import VERSION, Variant, folder_of
from edge.util.paths import replacing

Verdict = Literal["exact", "close", "wrong"]
VERDICTS: tuple[Verdict, ...] = ("exact", "close", "wrong")  # the best first

# What the CPU gets when it maps a buffer: that very memory, a copy of it, or memory that is slow to read.
MappingKind = Literal["shared", "copied", "uncached"]


class Finding(msgspec.Struct, frozen=True):
    verdict: Verdict
    cause: str = ""


class ModelFinding(Finding, frozen=True):
    name: str = ""
    layers: int = 0  # that were run


class Verdicts(msgspec.Struct):
    version: int = VERSION
    mapping: MappingKind | None = None
    variants: dict[str, Finding] = {}  # by name
    models: dict[str, ModelFinding] = {}  # by a hash of the model and its variants

    @classmethod
    def read(cls, gpu: Gpu) -> "Verdicts":
        """Whatever is missing or damaged is checked again."""
        with suppress(OSError, ValueError):
            return msgspec.json.decode(_path(gpu).read_bytes(), type=cls)
        return cls()

    def overall(self) -> Verdict | None:
        """The worst among the models and the specs, where a spec is as good as its best variant."""
        best: dict[str, int] = {}
        for name, finding in self.variants.items():
            spec, rank = Variant.spec_in(name), VERDICTS.index(finding.verdict)
            best[spec] = min(rank, best.get(spec, rank))
        ranks = [*best.values(), *(VERDICTS.index(finding.verdict) for finding in self.models.values())]
        return VERDICTS[max(ranks)] if ranks else None

    def write(self, gpu: Gpu) -> None:
        """A cache that can't be written only costs time."""
        with suppress(OSError), replacing(_path(gpu)) as file:
            file.write(msgspec.json.encode(self))


def worse(first: Finding, second: Finding) -> Finding:
    return max(first, second, key=lambda finding: VERDICTS.index(finding.verdict))


def _path(gpu: Gpu) -> Path:
    return folder_of(gpu) / "verdicts.json"

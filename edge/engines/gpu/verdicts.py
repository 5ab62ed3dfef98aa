"""What self-checks have found of one device, driver and set of kernels."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from edge.board.gpus import Gpu
from edge.engines.gpu.variants import VERSION, Variant, folder_of
from edge.util.paths import replacing

Verdict = Literal["exact", "close", "unfinished", "wrong"]  # "unfinished" ran out of time
VERDICTS: tuple[Verdict, ...] = ("exact", "close", "unfinished", "wrong")  # the best first
# Among the variants of one kernel. Until all have finished, it isn't known that none is exact.
PREFERRED: tuple[Verdict, ...] = ("exact", "unfinished", "close", "wrong")

# A busy machine deserves another try, but a driver that really hangs must not delay every load.
_PROMPT_TRIES = 3
_RETRY_SECONDS = 3600

# What the CPU gets when it maps a buffer: that very memory, a copy of it, or memory that is slow to read.
MappingKind = Literal["shared", "copied", "uncached"]


class Finding(msgspec.Struct, frozen=True):
    verdict: Verdict
    cause: str = ""
    timeouts: int = 0  # in a row
    at: float = 0  # the time of the last

    @property
    def failed(self) -> bool:
        return self.verdict in ("unfinished", "wrong")

    @property
    def due(self) -> bool:
        """Whether to try again. A board without a clock may have gone back in time."""
        return self.verdict == "unfinished" and (
            self.timeouts < _PROMPT_TRIES or abs(time.time() - self.at) > _RETRY_SECONDS
        )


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
        best: dict[str, Verdict] = {}
        for name, finding in self.variants.items():
            spec = Variant.spec_in(name)
            best[spec] = min(finding.verdict, best.get(spec, "wrong"), key=PREFERRED.index)
        verdicts = [*best.values(), *(finding.verdict for finding in self.models.values())]
        return max(verdicts, key=VERDICTS.index, default=None)

    def write(self, gpu: Gpu) -> None:
        """A cache that can't be written only costs time."""
        with suppress(OSError), replacing(_path(gpu)) as file:
            file.write(msgspec.json.encode(self))


def worse(first: Finding, second: Finding) -> Finding:
    return max(first, second, key=lambda finding: VERDICTS.index(finding.verdict))


def _path(gpu: Gpu) -> Path:
    return folder_of(gpu) / "verdicts.json"

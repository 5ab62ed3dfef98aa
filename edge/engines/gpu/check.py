"""The self-check: which kernel variants a GPU can be trusted with, and whether with a model's layers."""

import hashlib
import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from edge.board.gpus import Gpu, patience
from edge.config.phase import Phase
from edge.engines.gpu.split import Placement
from edge.engines.gpu.trials import try_layers, try_mapping, try_variant
from edge.engines.gpu.variants import KernelSpec, Variant, candidates
from edge.engines.gpu.verdicts import PREFERRED, Finding, MappingKind, ModelFinding, Verdicts, worse
from edge.errors import DeviceError
from edge.models.graph import Graph
from edge.util.child import Child, ChildError

log = logging.getLogger(__name__)

_SLOWEST_DISK = 10e6  # bytes a second


class Subject(NamedTuple):
    """A model, as the check of its layers needs it."""

    name: str
    fingerprint: str
    graph: Graph
    weights: Path
    isa: str


class Choice(NamedTuple):
    variants: dict[KernelSpec, Variant]
    finding: Finding  # the worst among them


class Check:
    """Findings are kept on disk as they are made. A trial that is inconclusive raises `DeviceError`."""

    def __init__(self, gpu: Gpu, afresh: bool = False, progress: Callable[[str], None] = log.info) -> None:
        self.gpu = gpu
        self.verdicts = Verdicts() if afresh else Verdicts.read(gpu)
        self._progress = progress
        self._child = Child()

    def mapping(self) -> MappingKind:
        if self.verdicts.mapping is None:
            self._child.close()  # the measurement needs a new process
            try:
                self.verdicts.mapping = self._child.call(2 * patience(), try_mapping, self.gpu)
            except ChildError as error:
                raise InconclusiveError(f"its driver failed while a buffer was mapped: {error}") from None
            self.verdicts.write(self.gpu)
        return self.verdicts.mapping

    def choose(self, specs: Iterable[KernelSpec], thorough: bool = False) -> Choice:
        """The fastest exact variant for each spec, or else a close one. `thorough` tries the others too."""
        variants: dict[KernelSpec, Variant] = {}
        result = Finding("exact")
        for spec in sorted(specs, key=lambda spec: (spec.family != "columns", spec)):
            helpers = {each: variants[each] for each in variants if each == KernelSpec("columns", spec.group)}
            findings = self._findings(spec, helpers, thorough)
            best = variants[spec] = min(findings, key=lambda each: PREFERRED.index(findings[each].verdict))
            verdict, cause = findings[best].verdict, findings[best].cause
            result = worse(result, Finding(verdict, f"in the kernel `{best}`, {cause}"))
            if findings[best].failed and (not thorough or spec.family == "columns"):
                break
            for variant, finding in findings.items():
                if finding.failed and not thorough:
                    log.warning("%s: the kernel `%s` is left out, since %s", self.gpu, variant, finding.cause)
        return Choice(variants, result)

    def layers(self, subject: Subject, placement: Placement, phases: Sequence[Phase]) -> Finding:
        facts = (subject.fingerprint, sorted(map(str, placement.variants.values())))
        key = hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
        known = self.verdicts.models.get(key)
        if known is None or known.due or known.layers < placement.layers:
            self._progress(f"{self.gpu}: checking {placement.layers} layers of {subject.name}")
            seconds = 2 * patience() + subject.weights.stat().st_size / _SLOWEST_DISK
            arguments = (subject.graph, subject.weights, subject.isa, placement, phases)
            finding = self._try(known, seconds, try_layers, *arguments)
            self._child.close()  # it holds the weights
            cause = finding.cause and f"in the layers of {subject.name}, {finding.cause}"
            known = ModelFinding(
                finding.verdict, cause, finding.timeouts, finding.at, subject.name, placement.layers
            )
            self.verdicts.models[key] = known
            self.verdicts.write(self.gpu)
        return known

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._child.close()

    def _findings(
        self, spec: KernelSpec, helpers: dict[KernelSpec, Variant], thorough: bool
    ) -> dict[Variant, Finding]:
        """Tries variants until one is exact. An fma that failed in `columns` is not tried again."""
        findings = {}
        for variant in _with_fma(candidates(self.gpu, spec), {each.fma for each in helpers.values()}):
            if (known := self.verdicts.variants.get(str(variant))) is None or known.due:
                self._progress(f"{self.gpu}: checking {variant}")
                self.verdicts.variants[str(variant)] = self._try_variant(known, variant, helpers)
                self.verdicts.write(self.gpu)
            findings[variant] = self.verdicts.variants[str(variant)]
            if findings[variant].verdict == "exact" and not thorough:
                break
        return findings

    def _try_variant(
        self, known: Finding | None, variant: Variant, helpers: dict[KernelSpec, Variant]
    ) -> Finding:
        mapping = self.mapping()
        try:
            return self._try(known, 2 * patience(), try_variant, self.gpu, variant, helpers, mapping)
        except DeviceError as error:
            if isinstance(error, InconclusiveError) or "out of memory" in str(error):
                raise
            return Finding("wrong", str(error))

    def _try(
        self, known: Finding | None, seconds: float, trial: Callable[..., Finding], *arguments: Any
    ) -> Finding:
        """`known` is what this trial found the last time."""
        try:
            return self._child.call(seconds, trial, *arguments)
        except ChildError as error:
            if not error.own_fault:
                raise InconclusiveError(
                    f"its self-check was killed, perhaps for want of memory: {error}"
                ) from None
            return Finding("wrong", str(error)) if error.status else _unfinished(known, error)
        except DeviceError as error:
            if "didn't answer within" not in str(error):
                raise
            return _unfinished(known, error)


class InconclusiveError(DeviceError):
    """A trial failed for a reason that may pass."""


def _unfinished(known: Finding | None, error: Exception) -> Finding:
    return Finding("unfinished", str(error), 1 + (known.timeouts if known else 0), time.time())


def _with_fma(variants: list[Variant], proved: Collection[str]) -> list[Variant]:
    return [each for each in variants if each.fma == "wide" or "wide" not in proved]

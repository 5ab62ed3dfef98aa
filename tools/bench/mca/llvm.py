"""Asks llvm-mca for the cycles of traces."""

import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence

from tools.bench.mca.trace import Block, Mix, Segment, mix, modelled, overlap, segments, size

_ALIKE = 0.95
_FEATURES = "-mattr=+v8.6a,+dotprod,+i8mm,+fullfp16,+fp16fml,+sve2,+mte"  # only so that everything parses


class Model:
    """One core's model in llvm-mca. Simulation is slow, so segments that are nearly alike share a result."""

    def __init__(self, cpu: str) -> None:
        self._cpu = cpu
        self._samples: list[Mix] = []
        self._rates: list[float] = []  # each sample's cycles an instruction

    def cycles(self, trace: Sequence[Block]) -> int:
        new: list[Segment] = []
        instructions: Counter[int] = Counter()  # by sample
        for segment, count in segments(trace).most_common():
            own = mix(segment)
            likeness = [overlap(own, sample) for sample in self._samples]
            if max(likeness, default=0) < _ALIKE:
                self._samples.append(own)
                new.append(segment)
                likeness.append(1)
            instructions[likeness.index(max(likeness))] += count * size(segment)
        if new:
            self._rates += (
                cycles / size(part) for part, cycles in zip(new, self._simulate(new), strict=True)
            )
        return round(sum(self._rates[sample] * count for sample, count in instructions.items()))

    def _simulate(self, parts: Sequence[Segment]) -> list[int]:
        blocks = {block for part in parts for block in part}
        text = disassemble({word for block in blocks for word in block})
        listings = {block: "".join(text[word] + "\n" for word in block) for block in blocks}
        source = "".join(
            f"# LLVM-MCA-BEGIN\n{''.join(listings[block] for block in part)}# LLVM-MCA-END\n"
            for part in parts
        )
        views = ("-instruction-info=0", "-resource-pressure=0")
        report = _run("llvm-mca", source, "-mtriple=aarch64", f"-mcpu={self._cpu}", "-iterations=1", *views)
        return [int(cycles) for cycles in re.findall(r"^Total Cycles: +(\d+)", report, re.MULTILINE)]


def disassemble(words: Iterable[int]) -> dict[int, str]:
    ordered = list(words)
    source = "\n".join(" ".join(map(hex, modelled(word).to_bytes(4, "little"))) for word in ordered)
    lines = map(str.strip, _run("llvm-mc", source, "-triple=aarch64", "-disassemble").splitlines())
    return dict(zip(ordered, (line for line in lines if line and line[0] not in "./"), strict=True))


def _run(name: str, source: str, *options: str) -> str:
    path = shutil.which(f"{name}-19") or shutil.which(name)
    if path is None:
        raise RuntimeError(f"{name} isn't installed; Debian has it in llvm-19")
    result = subprocess.run((path, _FEATURES, *options), input=source, capture_output=True, text=True)
    if result.returncode or "error:" in result.stderr:
        raise RuntimeError(f"{name} failed:\n{result.stderr[-2000:]}")
    return result.stdout

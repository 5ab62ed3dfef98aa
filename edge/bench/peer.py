"""Runs a llama-bench binary (a "peer"), llama.cpp's or a fork's, on one workload."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from edge.bench.workload import Workload
from edge.config.phase import Phase
from edge.errors import EdgeError

Flags = tuple[str, ...]


class PeerError(EdgeError):
    """A llama-bench can't do what was asked."""


class Peer:
    def __init__(self, binary: str, model_file: Path) -> None:
        self.binary = binary
        self._model_file = model_file
        result = self._execute(["--help"])
        self.usage = result.stdout + result.stderr  # forks and versions differ in their flags
        if not self.offers("--n-prompt"):
            raise PeerError(f"{binary} is not a llama-bench: its --help has no --n-prompt")

    def offers(self, flag: str) -> bool:
        return flag in self.usage.replace(",", " ").split()

    def require(self, work: Workload) -> None:
        if work.depth and work.phase == "decode" and not (self.offers("--n-depth") or self.offers("-gp")):
            raise PeerError(f"{self.binary} can't time {work}, as it has neither -d nor -gp; use --depth 0")

    def derives(self, work: Workload) -> bool:
        """Whether the speed must be derived from two prompt lengths, since the peer has no depth flag."""
        return work.phase == "prefill" and work.depth > 0 and not self.offers("--n-depth")

    def speed(self, work: Workload, flags: Flags, phase: Phase) -> float:
        """Tokens per second, on the same threads and CPUs as `phase`."""
        if self.derives(work):
            # A token's cost rises in a straight line with its position, so the mean over the whole prompt
            # lies halfway between the means over its first and last stretches. Subtracting the times of
            # two long prompts would magnify their noise about tenfold.
            total = work.depth + work.tokens
            short, long = self._seconds(["-p", f"{work.tokens},{total}", "-n", "0", "-r", "1", *flags], phase)
            first, mean = short / work.tokens, long / total
            return 1 / (mean + max(mean - first, 0))

        tokens = str(work.tokens)
        sizes = ["-p", tokens, "-n", "0"] if work.phase == "prefill" else ["-p", "0", "-n", tokens]
        if not work.depth:
            sizes += ["-r", "2"]  # the first is a warm-up, since some forks warm up on one token only
        elif self.offers("--n-depth"):
            sizes += ["-d", str(work.depth), "-r", "1"]
        else:
            sizes = ["-p", "0", "-n", "0", "-gp", f"{work.depth},{tokens}", "-r", "1"]
        return work.tokens / self._seconds([*sizes, *flags], phase)[0]

    def _seconds(self, arguments: Sequence[str], phase: Phase) -> list[float]:
        """The time of each test's last repetition."""
        common = ["-m", str(self._model_file), "-t", str(phase.threads), "-ngl", "0", "-o", "json"]
        mask = os.sched_getaffinity(0)
        os.sched_setaffinity(0, phase.cpus)  # the child inherits this thread's mask
        try:
            result = self._execute([*common, *arguments], phase.threads)
        finally:
            os.sched_setaffinity(0, mask)
        command = " ".join([self.binary, *arguments])
        if result.returncode:
            raise PeerError(
                f"{command} ended with status {result.returncode}: {result.stderr.strip()[-300:]}"
            )
        try:
            return [test["samples_ns"][-1] / 1e9 for test in json.loads(result.stdout)]
        except (ValueError, LookupError, TypeError):
            raise PeerError(f"{command} didn't print llama-bench's JSON: {result.stdout[:100]!r}") from None

    def _execute(self, arguments: Sequence[str], threads: int = 1) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}  # our commands set it to 1
        try:
            return subprocess.run(
                [self.binary, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                env=environment,
            )
        except OSError as error:
            raise PeerError(f"{self.binary} can't be run: {error.strerror}") from None

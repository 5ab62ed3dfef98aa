"""The `edge` command, with a real model in a worker that crashes and hangs when a test wants it to.

`EDGE_FAULTS` names a file of step counts. Each worker takes the first, and crashes at that step.
"""

import ctypes
import itertools
import os
import time
from dataclasses import replace
from pathlib import Path

from edge.daemon.worker.loader import Loader
from tests import scripted

CRASHES, SPINS, SLEEPS = 49000, 49001, 49002  # tokens that do so to the step that holds them
CRASHES_AT_LOAD = "crashes-at-load"
PROGRAM = ("-m", "tests.daemon.faulty", "worker")


def crash():
    ctypes.string_at(0)


class FaultyLoader(Loader):
    def __init__(self):
        self._steps, self._fatal = itertools.count(1), None

    def measure(self, source, keywords, budget=None):
        if source == CRASHES_AT_LOAD:
            crash()
        return super().measure(source, keywords, budget)

    def load(self, source, keywords):
        """Whatever GPU is asked for is a pretence, with a driver that crashes in every third step."""
        if source == CRASHES_AT_LOAD:
            crash()
        on_gpu = keywords.get("gpu", "off") != "off"
        model = super().load(source, keywords | {"gpu": "off"})
        if on_gpu:
            decode = replace(model._settings.decode, gpu=keywords["gpu"], gpu_layers=1)
            model._offloading, model._settings = None, replace(model._settings, decode=decode)
        real = model.engine.step

        def step(runs, phase):
            count, tokens = next(self._steps), {token for run in runs for token in run.tokens}
            if CRASHES in tokens or self._is_fatal(count) or (on_gpu and count == 3):
                crash()
            while SPINS in tokens:
                pass
            if SLEEPS in tokens:
                time.sleep(3600)
            return real(runs, phase)

        model.engine.step = step
        return model

    def _is_fatal(self, count):
        plan = Path(os.environ.get("EDGE_FAULTS", os.devnull))
        if self._fatal is None and (steps := plan.read_text().split()):
            self._fatal = count + int(steps[0]) - 1
            plan.write_text(" ".join(steps[1:]))
        return count == self._fatal


if __name__ == "__main__":
    scripted.main("tests.daemon.faulty", FaultyLoader())

"""The defaults under the kernel's own limits. `make defaults` times them."""

import json
import os
import subprocess
import sys

import pytest

from tools.bench import defaults

SHOW = """
import json
from types import SimpleNamespace
from edge.config import resolver, schema
model = SimpleNamespace(name="m", quant=None, config={"context": 64}, weights_hash="")
print(json.dumps(resolver.resolve(schema.check({}), model).as_dict()))
"""


@pytest.mark.parametrize(("case", "threads"), [("taskset", 1), ("1", 1), ("1.5", 2)])
def test_the_threads_follow_a_real_mask_or_quota(case, threads):
    if case != "taskset" and (os.geteuid() or not os.access(defaults.cpu_groups(), os.W_OK)):
        pytest.skip("making a control group takes root, and a hierarchy that can be written")
    with defaults.limited(case) as start:
        found = json.loads(subprocess.check_output([*start, sys.executable, "-c", SHOW]))
    for phase in (found["prefill"], found["decode"]):
        assert phase["threads"] == min(threads, len(phase["cpus"]))
        assert case != "taskset" or len(phase["cpus"]) == 1


def test_the_sweep_sets_every_candidate_beside_the_default(small_folder, monkeypatch):
    monkeypatch.setattr(defaults, "PROMPT", 32)
    for speeds in defaults.sweep(str(small_folder), 1, governed=False).values():
        (ratio, default), *others = speeds.values()
        assert ratio == 1 and others
        assert all(ratio == pytest.approx(rate / default) for ratio, rate in others)

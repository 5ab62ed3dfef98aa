"""The synthetic KV caches that the tuner times its steps on."""

import numpy as np
import pytest

import edge
from edge.engines.protocol import Run
from edge.tune.runner import Setting
from edge.tune.worker import ModelSpec, _load_native
from tests.engines.windows import tiny_gemma


@pytest.mark.parametrize("depths", [(0, 100, 2000, 100), (2000, 700, 2000)])
def test_a_model_with_sliding_windows_opens_at_any_depth_in_any_order(tmp_path, depths):
    path, setting = tiny_gemma(tmp_path, 100), Setting(1, (), 512, isa="scalar")
    with edge.load(path) as model:
        spec = ModelSpec(str(path), {}, model.packed, "q8", 2048, 0)
    engine, open_at = _load_native(spec, setting)
    logits = {}
    for depth in depths:
        sequence = open_at(depth)
        assert engine._cache.lengths == {sequence: depth}
        row = engine.step([Run(sequence, [5], 1)], setting.phase).copy()
        assert np.isfinite(row).all() and (logits.setdefault(depth, row) == row).all()
        engine.release(sequence)
    engine.close()

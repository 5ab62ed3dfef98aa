import json
import os
import sys
from pathlib import Path

import pytest
import yaml

import edge
from edge.cli.tune import main
from edge.engines.native import NativeEngine
from edge.tune.search import Race
from tests.bench.fixtures import tiny_model
from tests.daemon.parts import Daemon, output_of, short_folder


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    return tiny_model(tmp_path, "<b>tiny&.gguf")


def tune(capsys, *arguments):
    assert main([*arguments, "--budget", "1", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_load_uses_the_winners(file, capsys, monkeypatch):
    # The default is the most threads, so only a profile can account for the fewest.
    monkeypatch.setattr(Race, "winner", lambda race: race.candidates[0])
    result = tune(capsys, file)
    with edge.load(file) as model:
        for phase in ("prefill", "decode"):
            assert model.settings[phase] == result[phase]
            assert (result[phase]["threads"], result[phase]["gpu"]) == (1, "off")


def test_the_daemon_uses_the_winners(file, capsys, monkeypatch):
    monkeypatch.setattr(Race, "winner", lambda race: race.candidates[0])
    with Path(tune(capsys, file)["profile"]).open("a") as profile:
        profile.write("context: 77\n")  # tells the profile from the defaults on one CPU too
    with short_folder() as folder, Daemon(folder, file, threads=None) as daemon:
        assert "context of 77 tokens; engine: native; threads: prefill 1, decode 1" in daemon.log.read_text()


def test_it_runs_as_a_module():
    assert output_of(sys.executable, "-m", "edge.cli.tune", "--help").startswith("usage: edge-tune")


def test_a_profile_survives_a_narrower_mask(file, capsys):
    tune(capsys, file)
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(mask)})
    try:
        with edge.load(file) as model:
            assert (model.settings["prefill"]["threads"], model.settings["prefill"]["cpus"]) == (
                1,
                [max(mask)],
            )
            assert len(model.generate([5, 6], max_tokens=2, ignore_eos=True).tokens) == 2
    finally:
        os.sched_setaffinity(0, mask)


def test_tuning_again_keeps_what_the_user_set(file, capsys):
    path = Path(tune(capsys, file)["profile"])
    path.write_text("version: 1\nkv: f16\nprefill: {batch: 32, threads: 64}\n")
    result = tune(capsys, file)
    saved = yaml.safe_load(path.read_text())
    assert saved["kv"] == "f16"
    assert saved["prefill"] == {key: result["prefill"][key] for key in ("threads", "cpus")} | {"batch": 32}


def test_unequal_logits_keep_the_old_profile(file, capsys, monkeypatch):
    path = Path(tune(capsys, file)["profile"])
    before, step, calls = path.read_bytes(), NativeEngine.step, []

    def unstable_step(self, runs, phase):
        calls.append(phase)
        return step(self, runs, phase) + len(calls)

    monkeypatch.setattr(NativeEngine, "step", unstable_step)
    assert main([file]) == 1
    assert "unstable" in capsys.readouterr().err
    assert path.read_bytes() == before


def test_report(file, tmp_path, capsys):
    result = tune(capsys, file, "--report", str(tmp_path / "report.html"))
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;tiny&amp;" in page and "<b>" not in page
    assert page.count('<tr class="chosen">') == 2
    for phase, measurements in result["measurements"].items():
        assert page.count(f"<td>{phase}</td>") == len(measurements)


@pytest.mark.parametrize("budget", ["0", "-1", "nan", "inf", "soon"])
def test_bad_budgets(budget, capsys):
    with pytest.raises(SystemExit):
        main(["--budget", budget])
    assert "--budget" in capsys.readouterr().err

"""`edge-tune` on this machine, with real trials. tests/tune has the search, on simulated boards."""

import json
import os
import re
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

import edge
from edge.board import cpu_usage
from edge.cli.tune import main
from edge.tune import tuner
from edge.tune.local_runner import LocalRunner
from edge.tune.search import Search
from tests.bench.fixtures import tiny_model
from tests.daemon.parts import Daemon, call, output_of, send, short_folder, until

PHASES = ("prefill", "decode")
FIRST, LAST = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    return tiny_model(tmp_path, "<b>tiny&.gguf")


@pytest.fixture
def last_cpu_wins(monkeypatch):
    """The default is every CPU, so only a profile can account for this."""
    settle = Search.settle

    def moved(search, pair):
        return {phase: each._replace(threads=1, cpus=(LAST,)) for phase, each in settle(search, pair).items()}

    monkeypatch.setattr(Search, "settle", moved)


def tune(capsys, *arguments):
    assert main([*arguments, "--budget", "1", "--gpu", "off", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_load_and_the_daemon_run_on_the_winners_cores(file, capsys, last_cpu_wins):
    result = tune(capsys, file)
    assert [(result[phase]["threads"], result[phase]["cpus"]) for phase in PHASES] == [(1, [LAST])] * 2
    with edge.load(file) as model:
        assert [model.settings[phase] for phase in PHASES] == [result[phase] for phase in PHASES]

    with short_folder() as folder, Daemon(folder, file, threads=None) as daemon:
        status = call(daemon.socket, "/status")[1]
        assert [status["models"][0]["settings"][phase] for phase in PHASES] == [result[p] for p in PHASES]
        tasks = Path(f"/proc/{status['worker']}/task")
        os.sched_setaffinity(status["worker"], {FIRST})  # so that each step has to move it
        busiest = {"prompt": [5, 6], "ignore_eos": True, "temperature": 2}

        def seen_at_work():
            with closing(send(daemon.socket, "/v1/completions", busiest)):
                daemon.has_requests(1)
                stats = [(each / "stat").read_text().rpartition(")")[2].split() for each in tasks.iterdir()]
                masks = [os.sched_getaffinity(int(each.name)) for each in tasks.iterdir()]
            daemon.has_requests(0)
            ticks = [int(stat[11]) for stat in stats]
            most = ticks.index(max(ticks)) if max(ticks) > sum(ticks) / 2 else None
            return most is not None and (masks[most], int(stats[most][36])) == ({LAST}, LAST)

        until(seen_at_work)


def test_it_runs_as_a_module():
    assert output_of(sys.executable, "-m", "edge.cli.tune", "--help").startswith("usage: edge-tune")


def test_a_profile_survives_a_narrower_mask(file, capsys):
    tune(capsys, file)
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {LAST})
    try:
        with edge.load(file) as model:
            assert (model.settings["prefill"]["threads"], model.settings["prefill"]["cpus"]) == (1, [LAST])
            assert len(model.generate([5, 6], max_tokens=2, ignore_eos=True).tokens) == 2
    finally:
        os.sched_setaffinity(0, mask)


@pytest.mark.parametrize("others", [0.1, 1.5])
def test_a_busy_board_gets_a_warning_and_still_a_profile(file, capsys, monkeypatch, others):
    monkeypatch.setattr("edge.board.cpu_usage.others", lambda before, after: others)
    assert main([file, "--budget", "1", "--gpu", "off", "--json"]) == 0
    said = capsys.readouterr()
    assert ("The board was busy: other programs used 1.5 of" in said.err) == (others > 1)
    assert Path(json.loads(said.out)["profile"]).exists()


def test_the_time_of_the_trials_processes_is_not_that_of_other_programs():
    cpus = os.sched_getaffinity(0)
    before = cpu_usage.usage(cpus)
    output_of(sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass")
    assert cpu_usage.usage(cpus).own - before.own > 0.25


def test_tuning_again_keeps_what_the_user_set(file, capsys):
    path = Path(tune(capsys, file)["profile"])
    path.write_text("version: 1\nkv: f16\nprefill: {threads: 64}\ndecode: {batch: 32}\n")
    result = tune(capsys, file)
    saved = yaml.safe_load(path.read_text())
    assert (saved["kv"], saved["decode"]["batch"]) == ("f16", 32)
    assert "gpu_layers" not in saved["prefill"]
    assert saved["prefill"]["threads"] == result["prefill"]["threads"] < 64


def test_a_run_that_ends_early_keeps_the_old_profile(file, capsys, monkeypatch):
    path = Path(tune(capsys, file)["profile"])
    before, measure, calls = path.read_bytes(), LocalRunner.measure, []

    def unstable(*arguments):
        calls.append(arguments)
        return measure(*arguments)._replace(logits=str(len(calls)))

    def interrupted(*_):
        raise KeyboardInterrupt

    for fault, status, words in [(unstable, 1, "unstable"), (interrupted, 130, "")]:
        monkeypatch.setattr(LocalRunner, "measure", fault)
        assert main([file, "--gpu", "off"]) == status
        assert words in capsys.readouterr().err
        assert path.read_bytes() == before


def test_the_table_and_the_page(file, tmp_path, capsys):
    report = tmp_path / "report.html"
    assert main([file, "--budget", "2", "--soak", "1", "--report", str(report)]) == 0
    text, page = capsys.readouterr().out, report.read_text()
    assert re.findall(r"(prefill|decode)\W+(before|after)", text) == [
        (phase, when) for phase in PHASES for when in ("before", "after")
    ]
    assert "Under sustained load" in text
    assert "&lt;b&gt;tiny&amp;" in page and "<b>tiny" not in page
    assert page.count('<table class="map">') == 2 and page.count("<svg") >= 2
    assert not re.search(r"<script|<link|<img|src=|href=|url\(|@import", page)


def test_efficiency_on_one_core_is_labelled_as_cpu_time(file, capsys, monkeypatch):
    monkeypatch.setattr("edge.tune.tuner.find_meter", lambda root: None)
    result = tune(capsys, file, "--goal", "Efficiency", "--max-cores", "1")
    assert (result["goal"], result["measure"]) == ("efficiency", "cpu_seconds")
    assert {len(each["cpus"]) for phase in PHASES for each in result["measurements"][phase]} == {1}
    assert all(result["after"][phase]["cpu_seconds_per_token"] > 0 for phase in PHASES)


def test_a_profile_moves_to_an_identical_board(file, tmp_path, capsys, monkeypatch, last_cpu_wins):
    tune(capsys, file)
    assert main([file, "--export", str(tmp_path / "tuned.yaml")]) == 0
    piped = output_of(sys.executable, "-m", "edge.cli.tune", file, "--export", "/dev/stdout")
    assert piped == (tmp_path / "tuned.yaml").read_text()
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "other"))
    assert main(["--import", str(tmp_path / "tuned.yaml")]) == 0
    with edge.load(file) as model:
        assert model.settings["decode"]["cpus"] == [LAST]


@pytest.mark.parametrize("budget", ["0", "-1", "nan", "inf", "soon"])
def test_bad_budgets(budget, capsys):
    with pytest.raises(SystemExit):
        main(["--budget", budget])
    assert "--budget" in capsys.readouterr().err


def test_a_report_that_cannot_be_written_is_refused_before_the_model_is_opened(tmp_path, capsys):
    assert main(["missing.gguf", "--report", str(tmp_path / "nowhere" / "report.html")]) == 1
    assert "there is no folder" in capsys.readouterr().err


def test_a_profile_that_cannot_be_written_is_refused_before_the_model_is_opened(file, tmp_path, capsys):
    (tmp_path / "state").write_text("in the way")
    assert main(["missing.gguf"]) == 1
    assert "profiles can't be written" in capsys.readouterr().err


@pytest.mark.parametrize("pays", [True, False])
def test_row_costs_and_a_draft_that_pays_go_into_the_profile(file, capsys, caplog, monkeypatch, pays):
    draft, measure = tiny_model(Path(file).parent, "draft.gguf"), tuner.measure_drafts

    def decided(*arguments):
        speeds = measure(*arguments)
        assert list(speeds) == ["none", draft] and min(speeds.values()) > 0
        return {"none": 100.0, draft: 120.0 if pays else 103.0}

    monkeypatch.setattr(tuner, "measure_drafts", decided)
    monkeypatch.chdir(Path(file).parent)
    result = tune(capsys, file, "--draft", "draft.gguf")
    saved = yaml.safe_load(Path(result["profile"]).read_text())
    assert saved["row_costs"] == result["row_costs"] and saved["row_costs"][0][0] == 1
    with edge.load(file) as model, edge.load(file, draft="off") as without:
        assert model.settings.get("draft") == (draft if pays else None) and "draft" not in without.settings
        assert model.generate([5, 6], max_tokens=9) == without.generate([5, 6], max_tokens=9)
    os.remove(draft)
    with edge.load(file) as model:
        assert "draft" not in model.settings and ("isn't on this board" in caplog.text) == pays
    assert main([file, "--draft", draft]) == 1 and "draft: " in capsys.readouterr().err

"""Real Home Assistant controls a simulated home through a real daemon and a small model."""

import pytest

from tools.bench.assist.cases import Case, read_home
from tools.bench.assist.runner import assistant, daemon_config
from tools.bench.assist.sets import MODEL_WRITTEN
from tools.fixtures.home_assistant import INTEGRATIONS
from tools.fixtures.temp_daemon import TOOL_MODEL, temp_daemon

# None of these is in the benchmark's sets, which are held out.
COMMANDS = {
    "Turn on the desk lamp": {"light.desk_lamp": {"state": "on", "color_mode": "brightness"}},
    "Open the living room blinds": {"cover.living_room_blinds": {"state": "open", "current_position": 100}},
    "Set the thermostat to 23 degrees": {"climate.thermostat": {"temperature": 23}},
    "Turn on the aquarium lamp": {},
}


@pytest.fixture(scope="module")
def daemon():
    with temp_daemon(daemon_config(TOOL_MODEL, focus=True, threads=1), cold=True) as running:
        yield running


@pytest.fixture(scope="module", params=INTEGRATIONS)
def run(request, daemon):
    with assistant(daemon, request.param) as run_case:
        yield run_case


@pytest.mark.parametrize("sentence", COMMANDS)
def test_a_command_changes_what_it_names_and_nothing_else(run, sentence):
    result = run(Case(sentence, "home", read_home(MODEL_WRITTEN), COMMANDS[sentence], device="satellite"))
    assert result.verdict.right, (result.verdict, result.outcome.calls, result.outcome.speech)
    assert result.outcome.speech and not result.outcome.failed
    assert 0 < result.cost.new_tokens <= result.cost.prompt_tokens

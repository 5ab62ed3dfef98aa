"""The sets, the scorer and the report of `make assist`."""

from dataclasses import replace

import pytest

from tools.bench.assist.cases import Case, with_setup
from tools.bench.assist.large_home import large_home
from tools.bench.assist.report import WARM_UP, warm
from tools.bench.assist.runner import Result
from tools.bench.assist.scoring import judge
from tools.bench.assist.sets import SETS
from tools.fixtures.home_assistant import Outcome

BEFORE = {
    "light.a": {"state": "off", "brightness": None},
    "cover.b": {"state": "closed", "current_position": 0, "is_closed": True},
}
LIT = {"light.a": {"state": "on"}}
TURN_ON = Case("Turn on a", "home", {}, LIT)
NOTHING = Case("Don't turn on a", "home", {})


def outcome(changes, speech="Done.", scheduled=(), failed=False):
    after = {name: state | changes.get(name, {}) for name, state in BEFORE.items()}
    return Outcome(BEFORE, after, list(scheduled), [], speech, failed)


@pytest.mark.parametrize(
    ("case", "result", "right", "wrong_devices"),
    [
        (TURN_ON, outcome(LIT), True, []),
        (TURN_ON, outcome({}), False, []),
        (TURN_ON, outcome(LIT, "Sorry, I can't."), False, []),
        (TURN_ON, outcome({"light.a": {"state": "on", "brightness": 3}}), False, []),
        (TURN_ON, outcome({"light.a": {"state": "on", "effect": None}}), False, []),
        (TURN_ON, outcome(LIT | {"cover.b": {"state": "open"}}), False, ["cover.b"]),
        (TURN_ON, outcome(LIT | {"cover.b": {"is_closed": False}}), True, []),
        (NOTHING, outcome({}, "Sorry, there is no such thing."), True, []),
        (NOTHING, outcome(LIT), False, ["light.a"]),
        (NOTHING, outcome({}, scheduled=["turn on a"]), False, ["later: turn on a"]),
        (NOTHING, outcome({}, failed=True), False, []),
    ],
)
def test_a_command_is_judged_by_every_state(case, result, right, wrong_devices):
    verdict = judge(case, result)
    assert (verdict.right, verdict.wrong_devices) == (right, wrong_devices)


def test_an_ignored_attribute_may_change():
    case = replace(TURN_ON, ignored={"light.a": ["brightness"]})
    assert judge(case, outcome({"light.a": {"state": "on", "brightness": 3}})).right


def test_a_change_cannot_be_expected_of_an_absent_entity():
    with pytest.raises(ValueError, match=r"light\.z"):
        judge(replace(TURN_ON, expected={"light.z": {"state": "on"}}), outcome({}))


def test_a_setup_is_merged_into_a_copy_of_the_home():
    home = {"entities": [{"id": "light.a", "state": "off", "attributes": {"x": 1, "y": 2}}]}
    changed = with_setup(home, {"light.a": {"state": "on", "attributes": {"y": 3}}})
    assert changed["entities"] == [{"id": "light.a", "state": "on", "attributes": {"x": 1, "y": 3}}]
    assert home["entities"] == [{"id": "light.a", "state": "off", "attributes": {"x": 1, "y": 2}}]


def test_only_new_commands_after_the_warm_up_are_warm():
    first = [replace(TURN_ON, sentence=str(number)) for number in range(WARM_UP)]
    cases = [*first, first[0], NOTHING, replace(TURN_ON, home="another"), TURN_ON]
    assert [each.case for each in warm([Result(case, None, None, None) for case in cases])] == [TURN_ON]


@pytest.mark.parametrize(
    ("name", "sentences", "changing", "entities"),
    [("home", 60, 54, 15), ("no-change", 60, 0, 15), ("large-home", 50, 50, 150)],
)
def test_a_model_written_set_has_its_stated_size(name, sentences, changing, entities):
    cases = SETS[name]()
    assert len({case.sentence for case in cases}) == len(cases) == sentences
    assert sum(bool(case.expected) for case in cases) == changing
    assert len({entity["id"] for entity in cases[0].inventory["entities"]}) == entities


def test_the_large_home_depends_only_on_its_seed():
    assert large_home(1) == large_home(1) != large_home(2)


@pytest.mark.parametrize(("name", "sentences"), [("assist-mini", 50), ("assist", 94)])
def test_a_public_set_has_every_sentence_that_asks_for_a_change(shared_data, name, sentences):
    cases = SETS[name]()
    assert len(cases) == sentences
    assert all(case.expected for case in cases)

"""Judge a command by the states that it left, with the rules of the assist data set's own scorer."""

from dataclasses import dataclass
from typing import Any

from tools.bench.assist.cases import Case
from tools.fixtures.home_assistant import Json, Outcome

# These follow from the state, and the data set never lists them.
_DERIVED = {"is_closed", "is_opening", "is_closing"}


@dataclass(frozen=True)
class Verdict:
    right: bool
    differences: dict[str, Json]  # by entity id and attribute, what was expected and what was found
    wrong_devices: list[str]  # those that changed, though the command was not about them


def judge(case: Case, outcome: Outcome) -> Verdict:
    if unknown := case.expected.keys() - outcome.before.keys():
        raise ValueError(f"a change is expected of {', '.join(unknown)}, which the home doesn't have")
    differences = {}
    for entity, before in outcome.before.items():
        wanted, found = before | case.expected.get(entity, {}), outcome.after[entity]
        checked = (wanted.keys() | found.keys()) - _DERIVED - set(case.ignored.get(entity, ()))
        if differing := {
            key: {"expected": wanted.get(key), "found": found.get(key)}
            for key in sorted(checked)
            if key not in wanted or not _same(wanted[key], found.get(key))
        }:
            differences[entity] = differing
    wrong_devices = [entity for entity in differences if entity not in case.expected]
    if case.expected:
        # The data set counts an apology as a failure, even if the states are right.
        return Verdict(not differences and "Sorry" not in outcome.speech, differences, wrong_devices)
    # Only the model-written sets expect no change. A change that is put off counts as one, and an error
    # is a failure, or else a server that never answers would be perfect.
    wrong_devices += [f"later: {command}" for command in outcome.scheduled]
    return Verdict(not wrong_devices and not outcome.failed, differences, wrong_devices)


def _same(wanted: Any, found: Any) -> bool:
    return bool(wanted == found or str(wanted) == str(found))

"""A run's outcome as JSON and as text."""

from dataclasses import asdict
from typing import Any

from edge.bench.spread import Spread
from edge.bench.table import table
from edge.config.keywords import PHASES
from edge.config.settings import phase_dict
from edge.tune.outcome import UNITS, Outcome
from edge.tune.reasons import logits_words, measure_words, reason
from edge.tune.rig import Setting
from edge.tune.words import counted, described


def as_dict(outcome: Outcome) -> dict[str, Any]:
    search = outcome.search

    def settings(phase: str, setting: Setting) -> dict[str, Any]:
        whole = setting._replace(batch=outcome.decode_batch) if phase == "decode" else setting
        return phase_dict(whole.phase, outcome.space.native)

    def figures(phase: str, setting: Setting) -> dict[str, Any]:
        tried = outcome.was_tried(phase, setting)
        found = {"isa": setting.isa, "tokens_per_second": outcome.speed(phase, setting) if tried else None}
        if search.measure != "seconds":
            found[f"{search.measure}_per_token"] = outcome.cost(phase, setting) if tried else None
        return settings(phase, setting) | found

    return {
        "model": outcome.model.name,
        "engine": outcome.engine,
        "profile": str(outcome.profile),
        **{phase: settings(phase, setting) for phase, setting in outcome.winners.items()},
        "isa": outcome.winners["prefill"].isa,
        "goal": outcome.goal,
        "measure": search.measure,
        "seconds": search.took,
        "depths": list(outcome.space.depths),
        "before": {phase: figures(phase, search.before[phase]) for phase in PHASES},
        "after": {phase: figures(phase, outcome.winners[phase]) for phase in PHASES},
        "reasons": {phase: reason(outcome, phase) for phase in PHASES},
        "notes": search.trials.notes,
        "measurements": {
            phase: [
                settings(phase, setting)
                | {
                    "isa": setting.isa,
                    "runs": len(trials),
                    "tokens_per_second": asdict(Spread.of(trial.speed for trial in trials)),
                }
                for setting, trials in outcome.trials(phase).items()
            ]
            for phase in PHASES
        },
        "soak": {
            phase: [
                settings(phase, stint.setting)
                | {"tokens_per_second": stint.speed, "celsius": stint.celsius, "clock": stint.clock}
                for stint in soaked.stints
            ]
            for phase, soaked in outcome.soaked.items()
        },
        "memory": {key: getattr(outcome.memory, key) for key in ("limit", "needed", "peak")},
    }


def as_text(outcome: Outcome) -> str:
    paragraphs = [
        f"{outcome.model.name} on {outcome.board}\n{summary(outcome)}",
        table(*before_and_after(outcome)),
        "\n".join([*(reason(outcome, phase) for phase in PHASES), logits_words(outcome)]),
        f"Saved in {outcome.profile}",
    ]
    return "\n\n".join(paragraphs)


def summary(outcome: Outcome) -> str:
    count = sum(len(trials) for phase in PHASES for trials in outcome.trials(phase).values())
    depths = " and ".join(f"{depth:,}" for depth in outcome.space.depths)
    return (
        f"The {outcome.engine} engine, tuned for {measure_words(outcome)}:"
        f" {counted(count, 'trial')} in {outcome.search.took:.0f} s, at a depth of {depths} tokens."
    )


def before_and_after(outcome: Outcome) -> tuple[list[str], list[list[str]]]:
    """A heading and its rows."""
    unit = UNITS.get(outcome.search.measure)
    rows = []
    for phase in PHASES:
        before = outcome.search.before[phase]
        for when, setting in (("before", before), ("after", outcome.winners[phase])):
            row = [phase, when, described(setting, outcome.space, phase)]
            if not outcome.was_tried(phase, setting):
                rows.append([*row, "not measured", *([""] * (1 + bool(unit)))])
                continue
            row += [
                f"{outcome.speed(phase, setting):.1f}",
                *([f"{outcome.cost(phase, setting):.3g}"] * bool(unit)),
            ]
            gain = outcome.cost(phase, before) / outcome.cost(phase, setting)
            rows.append(
                [*row, f"× {gain:.2f}" if when == "after" and outcome.was_tried(phase, before) else ""]
            )
    return ["phase", "", "settings", "tokens/s", *([unit] if unit else []), "gain"], rows

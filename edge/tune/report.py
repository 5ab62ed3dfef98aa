"""The tuner's progress as text, and its result as text and JSON."""

from dataclasses import asdict
from typing import Any

from edge.bench.stats import Stats
from edge.config.resolver import phase_dict
from edge.tune.labels import describe, describe_briefly, plural
from edge.tune.reasons import logits_text, metric_text, reason
from edge.tune.result import UNITS, TuneResult
from edge.tune.runner import PROMPT_TOKENS, Setting
from edge.tune.speculation import best_draft
from edge.tune.trials import Trial
from edge.util.table import table


def as_dict(result: TuneResult) -> dict[str, Any]:
    search = result.search

    def settings(phase: str, setting: Setting) -> dict[str, Any]:
        whole = setting._replace(batch=result.decode_batch) if phase == "decode" else setting
        return phase_dict(whole.phase, result.space.native)

    def figures(phase: str, setting: Setting) -> dict[str, Any]:
        tried = result.was_tried(phase, setting)
        found = {"isa": setting.isa, "tokens_per_second": result.speed(phase, setting) if tried else None}
        if search.metric != "seconds":
            found[f"{search.metric}_per_token"] = result.cost(phase, setting) if tried else None
        return settings(phase, setting) | found

    return {
        "model": result.model.name,
        "engine": result.engine,
        "profile": str(result.profile),
        "prefill": settings("prefill", result.winners["prefill"]),
        "decode": settings("decode", result.winners["decode"]) if "decode" in result.winners else None,
        "isa": result.winners["prefill"].isa,
        "goal": result.goal,
        "measure": search.metric,
        "seconds": search.took,
        "depths": list(result.space.depths),
        "before": {phase: figures(phase, search.before[phase]) for phase in result.space.phases},
        "after": {phase: figures(phase, result.winners[phase]) for phase in result.space.phases},
        "reasons": {phase: reason(result, phase) for phase in result.space.phases},
        "notes": search.trials.notes,
        "measurements": {
            phase: [
                settings(phase, setting)
                | {
                    "isa": setting.isa,
                    "runs": len(trials),
                    "tokens_per_second": asdict(Stats.of(trial.speed for trial in trials)),
                }
                for setting, trials in result.trials(phase).items()
            ]
            for phase in result.space.phases
        },
        "soak": {
            phase: [
                settings(phase, run.setting)
                | {"tokens_per_second": run.speed, "celsius": run.celsius, "clock": run.clock}
                for run in soaked.runs
            ]
            for phase, soaked in result.soaked.items()
        },
        "row_costs": result.row_costs,
        "drafts": result.drafts,
        "memory": {key: getattr(result.memory, key) for key in ("limit", "needed", "peak")},
    }


def as_text(result: TuneResult) -> str:
    paragraphs = [
        f"{result.model.name} on {result.board}\n{summary(result)}",
        table(*before_and_after(result)),
        "\n".join([*(reason(result, phase) for phase in result.space.phases), logits_text(result)]),
        *speculation_text(result),
        f"Saved in {result.profile}",
    ]
    return "\n\n".join(paragraphs)


def speculation_text(result: TuneResult) -> list[str]:
    paragraphs = []
    if result.row_costs:
        four = min(curve[3] for curve in result.row_costs)
        paragraphs.append(f"A step with three draft tokens takes {four:.2f} times as long as a plain one.")
    if result.drafts:
        best = best_draft(result.drafts)
        rows = [[name, f"{speed:.1f}", "chosen" * (name == best)] for name, speed in result.drafts.items()]
        paragraphs.append(table(["draft", "tokens/s on prose", ""], rows))
    return paragraphs


def progress_text(trial: Trial, total_seconds: float, with_bar: bool) -> str:
    bar = f"[{'#' * round(16 * min(1, trial.at / total_seconds)):16}] " if with_bar else ""
    heat = f", {trial.sensors.celsius:.0f} C" if trial.sensors.celsius else ""
    speed = f"{trial.phase} {trial.speed:.1f} tokens/s"
    return f"{bar}{trial.at:.0f}/{total_seconds:.0f} s{heat}, {speed}: {describe_briefly(trial.setting)}"


def summary(result: TuneResult) -> str:
    count = sum(len(trials) for phase in result.space.phases for trials in result.trials(phase).values())
    depths = " and ".join(f"{depth:,}" for depth in result.space.depths)
    work = f"at a depth of {depths}" if "decode" in result.winners else f"on texts of {PROMPT_TOKENS}"
    return (
        f"The {result.engine} engine, tuned for {metric_text(result)}:"
        f" {plural(count, 'trial')} in {result.search.took:.0f} s, {work} tokens."
    )


def before_and_after(result: TuneResult) -> tuple[list[str], list[list[str]]]:
    """A heading and its rows."""
    unit = UNITS.get(result.search.metric)
    rows = []
    for phase in result.space.phases:
        before = result.search.before[phase]
        for when, setting in (("before", before), ("after", result.winners[phase])):
            row = [phase, when, describe(setting, result.space, phase)]
            if not result.was_tried(phase, setting):
                rows.append([*row, "not measured", *([""] * (1 + bool(unit)))])
                continue
            row += [
                f"{result.speed(phase, setting):.1f}",
                *([f"{result.cost(phase, setting):.3g}"] * bool(unit)),
            ]
            gain = result.cost(phase, before) / result.cost(phase, setting)
            rows.append(
                [*row, f"× {gain:.2f}" if when == "after" and result.was_tried(phase, before) else ""]
            )
    return ["phase", "", "settings", "tokens/s", *([unit] if unit else []), "gain"], rows

"""The tuner's result as one HTML page, with no script and nothing to fetch."""

from collections.abc import Sequence
from html import escape
from statistics import median

from edge.bench.stats import Stats
from edge.board.memory import show_size
from edge.board.sysfs import show_cpus
from edge.tune.charts import Series, chart
from edge.tune.labels import describe, gpu_name, plural
from edge.tune.reasons import logits_text, reason
from edge.tune.report import before_and_after, summary
from edge.tune.result import UNITS, TuneResult
from edge.tune.runner import Setting

MOST_COLUMNS = 8  # for each GPU in a heat map
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 62rem; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.15rem; margin: 1.6rem 0 .4rem }
p { margin: .5rem 0 } .aside, .key { opacity: .8; font-size: .87rem }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr));
  gap: .8rem 2rem }
figure { margin: 0; min-width: 0 } .wide { overflow-x: auto; overflow-wrap: normal }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #8884; text-align: left }
.chosen { font-weight: bold; background: #2a72 }
.map { border-collapse: separate; border-spacing: 2px; font-size: .8rem; white-space: nowrap }
.map th, .map td { border: 0; padding: .25rem .3rem; text-align: center; min-width: 1.7rem }
.map th { font-weight: normal } .map th[scope=row] { text-align: right }
.map td { color: #111; font-weight: bold; border-radius: 3px }
.map .guess { font-weight: normal; font-style: italic;
  background-image: repeating-linear-gradient(135deg, #fff7 0 3px, #fff0 3px 6px) }
.map .won { box-shadow: inset 0 0 0 2.5px #111 }
svg { display: block; width: 100%; max-width: 32rem } svg text { font-size: 11px; fill: currentColor }
svg path { fill: none; stroke: var(--ink); stroke-linecap: round; stroke-linejoin: round }
.grid { --ink: #8884 } .line { stroke-width: 2 } .dots { stroke-width: 6 } .dots.others { stroke-width: 4 }
.after { --ink: #14a06e } .before { --ink: #d98a1f } .others { --ink: #8a93a3 } .hot { --ink: #d8483c }
.limit { --ink: #8a93a3 } .line.limit { stroke-dasharray: 4 5; stroke-width: 1.5 }
.key { margin-left: .8rem; white-space: nowrap } .key::before { content: "● "; color: var(--ink) }
.bar { height: .9rem; background: #8883; border-radius: 3px; overflow: hidden }
.bar div { height: 100%; min-width: 2px; background: #14a06e }
summary { cursor: pointer; margin: .4rem 0 }
"""


def as_html(result: TuneResult) -> str:
    title = escape(f"edge-tune: {result.model.name}")
    heading, rows = before_and_after(result)
    body = [
        f"<h1>{title}</h1>",
        _p(" · ".join([result.board, *result.gpus.values()]), "aside"),
        _p(summary(result)),
        _table(heading, rows, [row[1] == "after" for row in rows]),
        *(_p(reason(result, phase)) for phase in result.space.phases),
        *(_p(f"{note}.", "aside") for note in result.search.trials.notes),
        "<h2>Threads and GPU layers</h2>",
        _pair([_heat_map(result, phase) for phase in result.space.phases]),
        _p(
            "Greener is better, and the winner is framed. Every figure is fitted to all the trials, with each"
            " column's best batch and kernels. Hatched cells never ran: they are estimates.",
            "aside",
        ),
        *(_against_depth(result) if "decode" in result.winners else ()),
        "<h2>Speed and temperature over time</h2>",
        _pair([*(_by_time(result, phase) for phase in result.space.phases), *_sensors(result)]),
        "<h2>Memory</h2>",
        *_memory(result),
        "<h2>Measurements</h2>",
        _p(logits_text(result)),
        *(_measurements(result, phase) for phase in result.space.phases),
        _p(f"Saved in {result.profile}", "aside") if result.profile else "",
    ]
    head = '<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">'
    start = f'<!doctype html>\n<html lang="en">\n{head}\n<title>{title}</title>\n<style>{_STYLE}</style>'
    return "\n".join([start, *body, "</html>\n"])


def _heat_map(result: TuneResult, phase: str) -> str:
    space, winner, tried = result.space, result.winners[phase], result.search.tried[phase]
    bests = result.search.incumbents[phase] | {winner.gpu if winner.gpu_layers else "off": winner}
    columns = {api: _columns(result, phase, best) for api, best in bests.items()}
    columns = {api: found for api, found in columns.items() if found}
    grid = [
        [each._replace(threads=threads, cpus=cpus) for found in columns.values() for each in found]
        for threads, cpus in space.placements
    ]
    costs = {each: result.cost(phase, each) for row in grid for each in row}
    least, most = min(costs.values()), max(costs.values())
    ran = {(each[:2], each.gpu_layers, each.gpu_layers and each.gpu) for each in tried}
    unit = UNITS.get(result.search.metric)

    def cell(setting: Setting) -> str:
        merit = ((most / costs[setting] - 1) / (most / least - 1)) ** 2 if most > least else 1
        known = (setting[:2], setting.gpu_layers, setting.gpu_layers and setting.gpu) in ran
        kind = " ".join(["won"] * (setting == winner) + ["guess"] * (not known))
        colour = f"hsl({45 + 110 * merit:.0f} 55% {93 - 38 * merit:.0f}%)"
        value = costs[setting] if unit else 1 / costs[setting]
        text = f"{value:.0f}" if value >= 100 else f"{value:.3g}"
        hint = escape(describe(setting, space, phase))
        return f'<td class="{kind}" style="background-color: {colour}" title="{hint}">{text}</td>'

    groups = "".join(
        f'<th colspan="{len(found)}">{"CPU" if api == "off" else f"layers on {escape(gpu_name(api))}"}</th>'
        for api, found in columns.items()
    )
    counts = "".join(f"<th>{each.gpu_layers or 'alone'}</th>" for each in grid[0])
    rows = "".join(
        f'<tr><th scope="row">{row[0].threads} on {show_cpus(row[0].cpus)}</th>{"".join(map(cell, row))}</tr>'
        for row in grid
    )
    return (
        f'<figure><figcaption><b>{phase.title()}, {unit or "tokens/s"}</b></figcaption><div class="wide">'
        f'<table class="map"><tr><th></th>{groups}</tr><tr><th>threads on CPUs</th>{counts}</tr>'
        f"{rows}</table></div></figure>"
    )


def _columns(result: TuneResult, phase: str, best: Setting) -> list[Setting]:
    """A GPU's columns: its best layer count, the quarters, then the most tried. Empty if it never ran."""
    if not best.gpu_layers:
        return [best]
    tried, space = result.search.tried[phase], result.space
    ran = [each for each in sorted(tried, key=tried.__getitem__, reverse=True) if each.gpu == best.gpu]
    counts = [each.gpu_layers for each in ran if each.gpu_layers]
    if not counts:
        return []
    wanted = dict.fromkeys([best.gpu_layers, *(space.layers_for(part / 4) for part in range(1, 5)), *counts])
    return [best._replace(gpu_layers=count) for count in sorted(list(wanted)[:MOST_COLUMNS])]


def _against_depth(result: TuneResult) -> list[str]:
    return ["<h2>Speed against depth</h2>", _pair([_by_depth(result, phase) for phase in result.winners])]


def _by_depth(result: TuneResult, phase: str) -> str:
    winner, before, series = result.winners[phase], result.search.before[phase], []
    for name, setting in {"before": before, "after": winner}.items():
        trials = [each for each in result.search.trials.done if each.phase == phase]
        own = [each for each in trials if each.setting == setting]
        # If there was no time to run the full batch, use the trials with a smaller one.
        own = own or [each for each in trials if each.setting._replace(batch=setting.batch) == setting]
        speeds: dict[int, list[float]] = {}
        for trial in [each for each in own if each.at <= result.search.took] or own:
            for depth, measurement in trial.measurements.items():
                speeds.setdefault(depth, []).append(1 / measurement.seconds)
        points = [(depth, median(speeds[depth])) for depth in sorted(speeds)]
        if name == "after" or before != winner:
            series.append(Series(name if before != winner else "before and after", points, name))
    if not any(each.points for each in series):
        return _p(f"There was no time to measure {phase} at these settings.", "aside")
    return chart(f"{phase.title()}, tokens/s", "tokens in the context", series)


def _by_time(result: TuneResult, phase: str) -> str:
    done, winner = result.search.trials.done, result.winners[phase]
    trials = [
        each for each in done if each.phase == phase and tuple(each.measurements) == result.space.depths
    ]
    series = [
        Series(
            name,
            [(each.at, each.speed) for each in trials if (each.setting == winner) == won],
            style,
            line=False,
        )
        for name, style, won in (("other settings", "others", False), ("the winner", "after", True))
    ]
    return chart(f"{phase.title()}, tokens/s", "seconds", series, done[-1].at)


def _sensors(result: TuneResult) -> list[str]:
    done = result.search.trials.done
    heat = [(each.at, each.sensors.celsius) for each in done if each.sensors.celsius is not None]
    clock = [(each.at, 100 * each.sensors.clock) for each in done if each.sensors.clock is not None]
    end, figures = done[-1].at, [_p("This board has no temperature sensor that Edge can read.", "aside")]
    if heat:
        limit = [(0.0, result.hot), (end, result.hot)] if result.hot else []
        series = [
            Series("hottest zone", heat, "hot", dots=False),
            Series("throttles", limit, "limit", dots=False),
        ]
        figures = [chart("Temperature, °C", "seconds", series, end, from_zero=False)]
    if clock:
        figures.append(
            chart("Clock limit, % of the highest", "seconds", [Series("CPUs", clock, "hot", dots=False)], end)
        )
    return figures


def _memory(result: TuneResult) -> list[str]:
    limit, cause, context, needed, peak = result.memory
    measured = f"The largest process that ran trials peaked at {show_size(peak)}."
    if not limit or needed is None:
        return [_p(f"There is no memory limit. {measured}")]
    return [
        f'<div class="bar"><div style="width: {min(1, needed / limit):.1%}"></div></div>',
        _p(
            f"With a full context of {context:,} tokens, the model needs about {show_size(needed)} of the"
            f" {show_size(limit)} that {cause} allows, which leaves {show_size(limit - needed)}. {measured}"
        ),
    ]


def _measurements(result: TuneResult, phase: str) -> str:
    trials = result.trials(phase)
    settings = sorted(trials, key=lambda each: result.cost(phase, each))
    rows = [
        [
            describe(each, result.space, phase) + " (weights held by the GPU's driver)" * _only_held(each),
            f"{Stats.of(trial.speed for trial in trials[each]):.1f}",
            str(len(trials[each])),
        ]
        for each in settings
    ]
    heading = ["settings", "tokens/s: median (lowest to highest)", "runs"]
    table = _table(heading, rows, [each == result.winners[phase] for each in settings])
    return f"<details><summary>{phase.title()}: {plural(len(rows), 'setting')}</summary>{table}</details>"


def _only_held(setting: Setting) -> bool:
    return setting.gpu != "off" and not setting.gpu_layers


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]], chosen: Sequence[bool]) -> str:
    lines = [f"<tr>{_cells('th', heading)}</tr>"]
    for row, marked in zip(rows, chosen, strict=True):
        lines.append(('<tr class="chosen">' if marked else "<tr>") + f"{_cells('td', row)}</tr>")
    return '<div class="wide"><table>' + "\n".join(lines) + "</table></div>"


def _cells(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _p(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(text)}</p>' if kind else f"<p>{escape(text)}</p>"


def _pair(figures: Sequence[str]) -> str:
    return f'<div class="pair">{"".join(figures)}</div>'

"""A tuning's measurements as JSON, as text and as an HTML page."""

from dataclasses import asdict
from html import escape
from typing import Any

from edge.bench.spread import Spread
from edge.bench.table import table
from edge.settings import phase_dict
from edge.tune.tuner import Tuning

HEADING = ["phase", "threads", "CPUs", "tokens/s: median (lowest to highest)", "runs", "result"]
_SAME = "All of a phase's candidates gave the same logits."
_UNCOMPARED = "The model ran on llama.cpp, whose logits were not compared."

PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>edge-tune: {model}</title>
<style>
  :root {{ color-scheme: light dark; font-family: system-ui, sans-serif }}
  body {{ max-width: 50rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }}
  table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
  th, td {{ padding: .4rem .8rem; border-bottom: 1px solid #8886; text-align: left }}
  .chosen {{ font-weight: bold; background: #2a72 }}
</style>
<h1>edge-tune: {model}</h1>
<table>
<tr>{heading}</tr>
{rows}
</table>
<p>Each phase gets the fewest threads that keep up with the fastest candidate, to within noise.
{logits}</p>
<p>Saved in <code>{profile}</code></p>
</html>
"""


def as_dict(tuning: Tuning) -> dict[str, Any]:
    return {
        "model": tuning.model,
        "engine": tuning.engine,
        "profile": str(tuning.profile),
        **{name: phase_dict(race.winner()) for name, race in tuning.races.items()},
        "measurements": {
            name: [
                phase_dict(phase) | {"runs": len(speeds), "tokens_per_second": asdict(Spread.of(speeds))}
                for phase, speeds in race.speeds.items()
            ]
            for name, race in tuning.races.items()
        },
    }


def as_text(tuning: Tuning) -> str:
    title = f"{tuning.model}, on the {tuning.engine} engine"
    return f"{title}\n\n{table(HEADING, _rows(tuning))}\n\nSaved in {tuning.profile}"


def as_html(tuning: Tuning) -> str:
    return PAGE.format(
        model=escape(tuning.model),
        logits=_SAME if tuning.engine == "native" else _UNCOMPARED,
        profile=escape(str(tuning.profile)),
        heading=_cells("th", HEADING),
        rows="\n".join(f'<tr class="{row[-1]}">{_cells("td", row)}</tr>' for row in _rows(tuning)),
    )


def _cells(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _rows(tuning: Tuning) -> list[list[str]]:
    return [
        [
            name,
            str(phase.threads),
            ",".join(map(str, phase.cpus)),
            f"{Spread.of(speeds):.1f}",
            str(len(speeds)),
            "chosen" if phase == race.winner() else "",
        ]
        for name, race in tuning.races.items()
        for phase, speeds in race.speeds.items()
    ]

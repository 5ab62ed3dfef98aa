"""Small SVG charts, which need no script and no file beside the page."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

WIDTH, HEIGHT = 440, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 16, 10, 36


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    style: str  # a CSS class in html_report.py
    line: bool = True
    dots: bool = True


def chart(title: str, across: str, series: Sequence[Series], right: float = 0, from_zero: bool = True) -> str:
    """`across` names the horizontal axis, which runs from 0 to `right` at least."""
    series = [each for each in series if each.points]
    xs, ys = zip(*(point for each in series for point in each.points), strict=True)
    right = max(right, *xs) or 1
    y_ticks = ticks(0 if from_zero else min(ys), max(ys))

    def x_at(x: float) -> float:
        return round(_LEFT + (WIDTH - _LEFT - _RIGHT) * x / right, 1)

    def y_at(y: float) -> float:
        return round(_TOP + (HEIGHT - _TOP - _BOTTOM) * (y_ticks[-1] - y) / (y_ticks[-1] - y_ticks[0]), 1)

    parts = [
        f'<path class="grid" d="M{_LEFT} {y_at(y)}H{WIDTH - _RIGHT}"/>'
        f'<text x="{_LEFT - 6}" y="{y_at(y) + 4}" text-anchor="end">{y:,g}</text>'
        for y in y_ticks
    ]
    parts += [
        f'<text x="{x_at(x)}" y="{HEIGHT - _BOTTOM + 16}" text-anchor="middle">{x:,g}</text>'
        for x in ticks(0, right)
        if x <= right
    ]
    parts.append(f'<text x="{x_at(right / 2)}" y="{HEIGHT - 3}" text-anchor="middle">{escape(across)}</text>')
    for each in series:
        points = [f"{x_at(x)} {y_at(y)}" for x, y in each.points]
        if each.line:
            parts.append(f'<path class="line {each.style}" d="M{"L".join(points)}"/>')
        if each.dots:
            parts.append(f'<path class="dots {each.style}" d="M{"h0M".join(points)}h0"/>')
    legend = "".join(f'<span class="key {each.style}">{escape(each.name)}</span>' for each in series)
    return (
        f"<figure><figcaption><b>{escape(title)}</b>{legend}</figcaption>"
        f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(title)}">'
        f"{''.join(parts)}</svg></figure>"
    )


def ticks(low: float, high: float) -> list[float]:
    """Three to six round numbers that span the range."""
    rough = ((high - low) or abs(high) or 1) / 4
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [round(step * count, 9) for count in range(first, max(math.ceil(high / step), first + 1) + 1)]

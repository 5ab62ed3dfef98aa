"""MQTT's topic filters, in which `+` stands for one level and a final `#` for any number, even none."""

from collections.abc import Sequence
from itertools import zip_longest

MAX_TOPIC = 1024  # characters
MAX_LEVELS = 129  # Mosquitto hangs up on a topic of over 200

_WILDCARDS = ("+", "#")


def is_filter(text: str) -> bool:
    """Topics that start with `$` are the broker's own, so they don't count."""
    levels = text.split("/")
    return (
        0 < len(text) <= MAX_TOPIC
        and len(levels) <= MAX_LEVELS
        and text.isprintable()
        and not text.startswith("$")
        and "#" not in levels[:-1]
        and all(level in _WILDCARDS or not set(level) & set(_WILDCARDS) for level in levels)
    )


def wildcards(pattern: str) -> list[str]:
    return [level for level in pattern.split("/") if level in _WILDCARDS]


def match(pattern: str, topic: str) -> list[list[str]] | None:
    """The levels of `topic` that each wildcard stands for, or None if it doesn't match."""
    wanted, levels = pattern.split("/"), topic.split("/")
    matched: list[list[str]] = []
    for at, level in enumerate(wanted):
        if level == "#":
            return [*matched, levels[at:]]
        if at == len(levels) or level not in ("+", levels[at]):
            return None
        if level == "+":
            matched.append([levels[at]])
    return matched if len(levels) == len(wanted) else None


def filled(pattern: str, matched: Sequence[list[str]]) -> str:
    """`pattern`, with its wildcards replaced in order by what `match` gave."""
    parts = iter(matched)
    groups = (next(parts) if level in _WILDCARDS else [level] for level in pattern.split("/"))
    return "/".join(level for group in groups for level in group)


def overlap(first: str, second: str) -> bool:
    """Whether some topic matches both."""
    for pair in zip_longest(first.split("/"), second.split("/")):
        if "#" in pair:
            return True
        if None in pair or (pair[0] != pair[1] and "+" not in pair):
            return False
    return True
